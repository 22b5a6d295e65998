"""The QPs that the kernel knows, from iproute2's `rdma -j resource show qp`."""

import asyncio
import json
import subprocess
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from hopsteer_agent.host.threads import in_thread

MAX_LISTED = 131_072
_ANSWER_WITHIN_S = 10
# However many jobs ask, the tool runs for at most about half of the time.
_LEAST_REST_S = 0.05


class DiscoveryError(Exception):
    """The QPs could not be listed. The message says why, and what to do."""


class KernelQp(NamedTuple):
    """`pid` is that of the thread that made it. The kernel's QPs have none, and datagram QPs no peer."""

    device: str
    port: int | None
    local_qp: int
    remote_qp: int | None
    kind: str | None
    state: str | None
    pid: int | None
    command: str | None
    protection_domain: int | None

    @property
    def is_connected(self) -> bool:
        return self.kind in ("RC", "UC") and self.state in ("RTR", "RTS", "SQD") and bool(self.remote_qp)


class Listing(NamedTuple):
    """By device and QP number. `shed` counts those past the bound."""

    queue_pairs: dict[tuple[str, int], KernelQp]
    shed: int = 0


def parse_listing(text: str) -> Listing:
    try:
        # The hook also lets other threads run while a long list is parsed.
        rows = json.loads(text.removeprefix("\ufeff").strip() or "[]", object_hook=_parse_row, strict=False)
    except (ValueError, RecursionError) as error:
        raise DiscoveryError(f"`rdma` printed something other than JSON: {error}") from None
    if not isinstance(rows, list):
        raise DiscoveryError("`rdma` printed something other than a list of QPs")
    # iproute2 before 5.5 gives each device a list of its own.
    flat = (qp for row in rows for qp in (row if isinstance(row, list) else [row]))
    found = [qp for qp in flat if isinstance(qp, KernelQp)]
    # A QP whose thread has ended loses its pid, but one protection domain has one owner.
    owners: dict[tuple[str, int | None], KernelQp] = {
        (qp.device, qp.protection_domain): qp for qp in found if qp.pid and qp.protection_domain is not None
    }
    listed = {}
    for qp in found[:MAX_LISTED]:
        kin = None if qp.pid else owners.get((qp.device, qp.protection_domain))
        listed[qp.device, qp.local_qp] = qp._replace(pid=kin.pid, command=kin.command) if kin else qp
    return Listing(listed, max(0, len(found) - MAX_LISTED))


def _parse_row(row: dict[str, Any]) -> KernelQp | None:
    def typed(key: str, kind: type) -> Any:
        return value if type(value := row.get(key)) is kind else None

    device, local_qp = typed("ifname", str), typed("lqpn", int)
    if device is None or local_qp is None:
        return None
    return KernelQp(
        device=device,
        port=typed("port", int),
        local_qp=local_qp,
        remote_qp=typed("rqpn", int),
        kind=typed("type", str),
        state=typed("state", str),
        pid=typed("pid", int) or None,
        command=typed("comm", str),
        protection_domain=typed("pdn", int),
    )


def list_queue_pairs(command: str = "rdma") -> Listing:
    """It blocks."""
    try:
        result = subprocess.run(
            [command, "-j", "resource", "show", "qp"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_WITHIN_S,
        )
    except OSError as error:
        raise DiscoveryError(f"cannot run `{command}`: {error.strerror}; install iproute2") from None
    except subprocess.TimeoutExpired:
        raise DiscoveryError(f"`{command}` did not answer within {_ANSWER_WITHIN_S} s") from None
    if result.returncode:
        said = " ".join(result.stderr.decode(errors="replace").split())[:120]
        raise DiscoveryError(f"`{command}` failed: {said or f'status {result.returncode}'}")
    return parse_listing(result.stdout.decode(errors="replace"))


class Lister:
    """Lets any number of callers share the runs of the tool, one at a time."""

    def __init__(self, read: Callable[[], Listing] = list_queue_pairs) -> None:
        self.latest = Listing({})  # the last that was read without error
        self._read = read
        self._turn = asyncio.Lock()
        self._started_ns = -1
        self._free_at_s = 0.0
        self._latest: Listing | DiscoveryError = Listing({})

    async def fresh(self) -> Listing:
        """A listing that was begun after this call. Raises DiscoveryError."""
        asked_ns = time.monotonic_ns()
        async with self._turn:
            if self._started_ns < asked_ns:
                await asyncio.sleep(max(0.0, self._free_at_s - time.monotonic()))
                started_ns = time.monotonic_ns()
                try:
                    self._latest = self.latest = await in_thread(self._read)
                except DiscoveryError as error:
                    self._latest = error
                took_s = (time.monotonic_ns() - started_ns) / 1e9
                self._started_ns, self._free_at_s = started_ns, time.monotonic() + max(took_s, _LEAST_REST_S)
        if isinstance(self._latest, DiscoveryError):
            raise DiscoveryError(*self._latest.args)
        return self._latest
