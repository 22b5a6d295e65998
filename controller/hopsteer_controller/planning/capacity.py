"""A number for each link that the planner has met, and what the link can carry."""

from collections.abc import Iterable
from math import inf

import numpy as np

from hopsteer_controller.diagnosis.link_table import MAX_LINKS
from hopsteer_controller.link_names import LinkNames
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link, Path
from hopsteer_topology.fabric import Floats, Ints

# A lossy link is taken only to escape one that is overloaded this many times.
_DEGRADED_SLOWDOWN = 16
# Rates under congestion control wander, so only a gap this wide shows that a link is slower than its peers.
_SLOW_SHARE = 0.5
_MEMORY_NS = 60 * SECOND_NS


class TooManyLinksError(Exception):
    """The table is full."""


class Capacities:
    """A speed comes from telemetry, or else from the topology, or else from other links of its kind."""

    def __init__(self, names: LinkNames | None) -> None:
        self.links: list[Link] = []
        self._names = names
        self._numbers: dict[Link, int] = {}
        self._speeds_bps: list[float] = []
        self._stamped: set[int] = set()
        self._to_host: list[bool] = []
        self._most_carried_bps = {False: 1.0, True: 1.0}
        self._noted_ns = 0
        self._slow: dict[int, tuple[float, int]] = {}
        self._twins: dict[int, int] = {}

    def number(self, link: Link) -> int:
        number = self._numbers.get(link)
        if number is None:
            if len(self.links) >= MAX_LINKS:
                raise TooManyLinksError
            number = self._numbers[link] = len(self.links)
            self.links.append(link)
            self._speeds_bps.append((self._names and self._names.speed_bps(link)) or 0.0)
            self._to_host.append(False)
        return number

    def numbers(self, path: Path) -> list[int]:
        try:
            numbers = list(map(self._numbers.__getitem__, path))
        except KeyError:
            numbers = [self.number(link) for link in path]
        self._to_host[numbers[-1]] = True
        return numbers

    def nic_port(self, src: str, path: Path) -> int:
        """No hop stamps the link out of a NIC. It is taken to be as fast as the one into the peer."""
        number = self.number(Link(None, None, f"{src} to switch {path[0].switch_id}"))
        self._twins[number] = self.number(path[-1])
        return number

    def note_speed(self, link: Link, speed_bps: int) -> None:
        number = self.number(link)
        self._speeds_bps[number] = speed_bps
        self._stamped.add(number)

    def note_speeds(self, speeds_bps: Floats) -> None:
        """By number, as far as they go. NaN is none."""
        known = np.array(self._speeds_bps[: len(speeds_bps)])
        for number in np.flatnonzero((speeds_bps > 0) & (speeds_bps != known)).tolist():
            self._speeds_bps[number] = float(speeds_bps[number])
            self._stamped.add(number)

    def note_traffic(self, carried_bps: Floats, queued: Ints, queued_bps: Floats, now_ns: int) -> None:
        """`carried_bps` covers every link. The `queued` links carried `queued_bps`, which is all they can."""
        # The most seen fades, so that one wild figure does not stand for ever.
        fade, self._noted_ns = 0.5 ** ((now_ns - self._noted_ns) / _MEMORY_NS), now_ns
        to_host = np.array(self._to_host, dtype=np.bool_)
        self._most_carried_bps = {
            kind: float(carried_bps[to_host == kind].max(initial=max(1.0, bps * fade)))
            for kind, bps in self._most_carried_bps.items()
        }
        self._slow = {
            number: (bps, until_ns)
            for number, (bps, until_ns) in self._slow.items()
            if now_ns < until_ns and carried_bps[number] * _SLOW_SHARE < bps
        }
        for number, bps in zip(queued.tolist(), queued_bps.tolist(), strict=True):
            # A topology says how a link was built, and it may since have come up at a lower speed.
            expected_bps = min(self._most_carried_bps[self._to_host[number]], self._speeds_bps[number] or inf)
            if number not in self._stamped and 0 < bps < _SLOW_SHARE * expected_bps:
                self._slow[number] = (bps, now_ns + _MEMORY_NS)

    def in_bps(self) -> Floats:
        capacities, to_host = np.array(self._speeds_bps), np.array(self._to_host, dtype=np.bool_)
        is_known = capacities > 0
        for kind, carried_bps in self._most_carried_bps.items():
            # Where hops give speeds, traffic is not measured, and a link that nothing uses has given none.
            peers_bps = capacities[is_known & (to_host == kind)]
            usual_bps = float(np.median(peers_bps)) if len(peers_bps) else 0.0
            capacities[~is_known & (to_host == kind)] = max(carried_bps, usual_bps)
        for number, (bps, _) in self._slow.items():
            capacities[number] = bps
        capacities[list(self._twins)] = capacities[list(self._twins.values())]
        return capacities

    def slowdowns(self, degraded: Iterable[Link]) -> Floats:
        factors = np.ones(len(self.links))
        factors[[self._numbers[link] for link in degraded if link in self._numbers]] = _DEGRADED_SLOWDOWN
        return factors
