"""What `hopsteer doctor` can say of live moves on a port without trying one."""

import ctypes
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hopsteer_agent.host.devices import Port
from hopsteer_agent.host.verdict import Verdict
from hopsteer_agent.verbs_shim import HOW_TO_BUILD, NOT_BUILT, is_built

_TO_TRY = "Start a job with `hopsteer run`, make it a canary, and ask again after a move."
_PROVIDER_FOLDERS = ("local/lib", "lib64/libibverbs", "lib/libibverbs", "lib/*/libibverbs")


class _Vendor(NamedTuple):
    call: str
    library: str
    provider: str
    remedy: str


_VENDORS = {
    "mlx5": _Vendor("mlx5dv_modify_qp_udp_sport", "libmlx5.so.1", "libmlx5", "rdma-core 33 or newer"),
    "bnxt_re": _Vendor(
        "bnxt_re_dv_modify_qp_udp_sport",
        "libbnxt_re.so",
        "libbnxt_re",
        "Broadcom's own driver and libbnxt_re",
    ),
}


def steering_verdict(port: Port) -> Verdict:
    """Never "yes": only a move that is seen on the wire shows that the firmware obeys."""
    if not is_built():
        return Verdict("no", NOT_BUILT, f"To steer, {HOW_TO_BUILD}.")
    if port.driver == "rxe":
        return Verdict("untested", "soft-RoCE QPs are drained, relabelled and resumed", _TO_TRY)
    if port.driver is None:
        return Verdict("untested", "the driver is unknown; only mlx5, bnxt_re and rxe can move a live QP")
    if (vendor := _VENDORS.get(port.driver)) is None:
        return Verdict(
            "no", f"{port.driver} has no call to move a live QP; a new one can be given a flow label"
        )
    has_call = _has_call(vendor)
    if has_call:
        return Verdict("untested", f"the library has {vendor.call}, but the firmware may refuse it", _TO_TRY)
    remedy = f"Jobs need {vendor.remedy}. One in a container uses its image's."
    if has_call is None:
        return Verdict("untested", f"there is no {vendor.provider} here to look for {vendor.call} in", remedy)
    return Verdict("no", f"this host's {vendor.provider} lacks {vendor.call}", remedy)


def _has_call(vendor: _Vendor) -> bool | None:
    patterns = (f"{folder}/{vendor.provider}-rdmav*.so" for folder in _PROVIDER_FOLDERS)
    for name in (vendor.library, *(str(path) for pattern in patterns for path in Path("/usr").glob(pattern))):
        with suppress(OSError):
            return hasattr(ctypes.CDLL(name), vendor.call)
    return None
