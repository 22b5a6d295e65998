"""Joins the kernel's QPs to those that steering knows, and says why the others cannot be steered.

The kernel tells a QP's device and its peer's QP number, but no address. Peers number their QPs alike, so a
QP that telemetry showed gets an owner only if all the kernel's QPs that it could be have the same one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hopsteer_agent.host.devices import Port
from hopsteer_agent.host.jobs import Owner
from hopsteer_agent.host.queue_pairs import KernelQp
from hopsteer_agent.steering.qp_table import NOT_REGISTERED
from hopsteer_telemetry import QpKey

# Every port has these, for its own management.
_MANAGEMENT = ("SMI", "GSI")


class Found(NamedTuple):
    """What is alike in some QPs of which steering knows nothing."""

    port: str
    pid: int | None
    command: str | None
    owner: Owner
    reason: str


class Discovery(NamedTuple):
    """`owners` are those of the QPs that steering knows."""

    found: Counter[Found]
    owners: dict[QpKey, Owner]


def join(
    listed: Iterable[KernelQp], owners: Mapping[int, Owner], ports: Sequence[Port], known: Iterable[QpKey]
) -> Discovery:
    by_place = {(port.device, port.number): port for port in ports}
    names = {address: port.name for port in ports for address in port.addresses}
    keys: dict[tuple[str | None, int | None], list[QpKey]] = defaultdict(list)
    for key in known:
        keys[names.get(key.src), key.dest_qp].append(key)
    alike: dict[tuple[str, int | None], list[Found]] = defaultdict(list)
    for qp in listed:
        if qp.kind not in _MANAGEMENT:
            port = by_place.get((qp.device, qp.port or 1))
            name = port.name if port else qp.device
            found = Found(name, qp.pid, qp.command, owners.get(qp.pid or 0, Owner()), _reason(qp, port))
            alike[name, qp.remote_qp if qp.is_connected else None].append(found)
    discovery = Discovery(Counter(), {})
    for place, group in alike.items():
        matching = keys.get(place, [])
        discovery.found.update(group[len(matching) :])
        if len({found.owner for found in group}) == 1:
            discovery.owners.update(dict.fromkeys(matching, group[0].owner))
    return discovery


def _reason(qp: KernelQp, port: Port | None) -> str:
    if port and port.link_layer and not port.is_roce:
        return f"{port.link_layer} has no UDP source port"
    if qp.pid is None:
        return "it is the kernel's, or its process has gone"
    if qp.kind not in ("RC", "UC"):
        return f"a QP of type {qp.kind or 'unknown'} has no one path"
    return NOT_REGISTERED if qp.is_connected else "it is not connected"
