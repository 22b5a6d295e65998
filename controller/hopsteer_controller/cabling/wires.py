"""The survey's cables as they are built. It has one for each address, and a NIC may have several."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hopsteer_controller.cabling.cables import Cable, End
from hopsteer_telemetry import Link


class Wire(NamedTuple):
    """`near` is the end nearer the hosts. If it is a NIC, `host` is its host, where that is known."""

    near: End
    far: End
    host: str | None
    # Whether `far` is further from the hosts, and not merely as far.
    is_upward: bool
    cables: list[Cable]

    @property
    def ends(self) -> tuple[End, End]:
        return self.near, self.far

    @property
    def addresses(self) -> list[str]:
        return [str(cable.ends[0].device) for cable in self.cables] if self.near.is_nic else []

    @property
    def speed_bps(self) -> int | None:
        """The faster way's, since the slower is a fault."""
        return max((bps for cable in self.cables for bps in cable.speeds_bps if bps), default=None)

    def links(self) -> list[tuple[Link, int]]:
        """Telemetry's names for it, each with 0 for the way out of `near` or 1 for the way back."""
        nears = [cable.ends[0] for cable in self.cables] if self.near.is_nic else [self.near]
        return [way for near in nears for way in ((near.link_to(self.far), 0), (self.far.link_to(near), 1))]


def wires_of(cables: Sequence[Cable], hosts: Mapping[str, str]) -> list[Wire]:
    """`hosts` has each known address's. The NICs' wires come first, and the order owes nothing to time."""
    if portless := {(c.ends[0].device, c.ends[1].device) for c in cables if c.ends[1].port is None}:
        ported = portless.intersection(
            (c.ends[0][0], c.ends[1][0]) for c in cables if c.ends[1].port is not None
        )
        cables = [
            c for c in cables if c.ends[1].port is not None or (c.ends[0][0], c.ends[1][0]) not in ported
        ]
    wires = _nic_wires((cable for cable in cables if cable.ends[0].is_nic), hosts)
    trunks = [cable for cable in cables if not cable.ends[0].is_nic and cable.contested_ns is None]
    heights = _heights({wire.far.device for wire in wires}, trunks)
    for cable in sorted(trunks, key=lambda cable: (*_order(cable.ends[0]), *_order(cable.ends[1]))):
        near, far = cable.ends
        rise = heights.get(far.device, 0) - heights.get(near.device, 0)
        wires.append(Wire(*((far, near) if rise < 0 else (near, far)), None, rise != 0, [cable]))
    return wires


def _order(end: End) -> tuple[int | str, int]:
    return end.device, end.port or 0


def _nic_wires(cables: Iterable[Cable], hosts: Mapping[str, str]) -> list[Wire]:
    """An address that is nobody's, such as a pod's, joins those of the host on its port."""

    def order(cable: Cable) -> tuple[object, ...]:
        address = cable.ends[0].device
        return *_order(cable.ends[1]), address not in hosts, address

    wires: dict[tuple[End, str | None], Wire] = {}
    on_port: dict[End, str | None] = {}
    for cable in sorted(cables, key=order):
        nic, port = cable.ends
        host = hosts.get(str(nic.device))
        key = str(nic.device) if port.port is None else host or on_port.get(port)
        on_port.setdefault(port, host)
        wires.setdefault((port, key), Wire(nic, port, host, True, [])).cables.append(cable)
    return list(wires.values())


def _heights(leaves: set[int | str], trunks: Iterable[Cable]) -> dict[int | str, int]:
    neighbours = defaultdict(set)
    for cable in trunks:
        (one, _), (other, _) = cable.ends
        neighbours[one].add(other)
        neighbours[other].add(one)
    heights: dict[int | str, int] = {}
    tier, height = leaves, 1
    while tier:
        heights |= dict.fromkeys(tier, height)
        tier = {other for switch in tier for other in neighbours[switch] if other not in heights}
        height += 1
    return heights
