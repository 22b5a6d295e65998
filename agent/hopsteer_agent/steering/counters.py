"""Loss from a NIC's own counters, for telemetry that is sampled and so shows none.

A NAK means a gap on the way out. A timeout may as well mean a lost ACK, so it blames no path.
"""

from typing import NamedTuple

from hopsteer_agent.steering.path_map import Route
from hopsteer_agent.steering.qp_table import QpEntry
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import HopSummary, QpKey, QpSummary

# Clean packets are evidence too, but no news, so they are counted in larger lots.
_QUIET_INTERVAL_NS = 250 * MS_NS


class NicCounters(NamedTuple):
    """Running totals for one QP, or for every QP that is sent from one address."""

    sender: QpKey | str
    packets: int
    naks: int
    timeouts: int
    # The rest are known only for a whole NIC: pause frames received, and time spent pausing the switch.
    pauses: int | None = None
    pausing_ns: int | None = None
    speed_bps: float | None = None


class Use(NamedTuple):
    """Where a QP was at some time."""

    qp: QpKey
    udp_sport: int
    route: Route


class Change(NamedTuple):
    """The NAKs came with the last `latest_packets` of `packets`, after `latest_ns`."""

    since_ns: int
    packets: int
    naks: int
    timeouts: int
    latest_ns: int = 0
    latest_packets: int = 0

    def split(self, now_ns: int) -> list[tuple["Change", int]]:
        """The clean part and then the rest, each with its end."""
        if not self.naks or self.latest_ns <= self.since_ns or self.latest_packets >= self.packets:
            return [(self, now_ns)]
        clean = Change(self.since_ns, self.packets - self.latest_packets, 0, 0)
        return [(clean, self.latest_ns), (Change(self.latest_ns, self.latest_packets, self.naks, 0), now_ns)]

    def since(self, start_ns: int, now_ns: int) -> "Change":
        """Leaves out the packets that an even rate would have sent before `start_ns`."""
        if start_ns <= self.since_ns:
            return self
        packets = self.packets * (now_ns - start_ns) // (now_ns - self.since_ns)
        return self._replace(since_ns=start_ns, packets=packets)


class CounterWatch:
    def __init__(self) -> None:
        self._last: dict[QpKey | str, tuple[int, NicCounters]] = {}
        self._latest: dict[QpKey | str, tuple[int, int]] = {}

    def change(self, counters: NicCounters, now_ns: int) -> Change | None:
        """What has been counted since the last change, if that is worth a look. A reset is no change."""
        since_ns, last = self._last.setdefault(counters.sender, (now_ns, counters))
        latest_ns, latest_packets = self._latest.get(counters.sender, (now_ns, counters.packets))
        self._latest[counters.sender] = (now_ns, counters.packets)
        naks, timeouts = counters.naks - last.naks, counters.timeouts - last.timeouts
        if not (naks or timeouts) and now_ns - since_ns < _QUIET_INTERVAL_NS:
            return None
        self._last[counters.sender] = (now_ns, counters)
        counts = (counters.packets - last.packets, naks, timeouts)
        if min(counts) < 0 or not any(counts):
            return None
        return Change(since_ns, *counts, latest_ns, max(0, counters.packets - latest_packets))

    def forget(self, sender: QpKey | str) -> None:
        self._last.pop(sender, None)
        self._latest.pop(sender, None)


def starved_route(senders: list[QpEntry]) -> Route | None:
    """Of several routes behind one counter, the one whose QPs send far slower than all the others."""
    fastest_bps: dict[Route, float] = {}
    for entry in senders:
        if entry.route is not None and entry.sending_bps:
            fastest_bps[entry.route] = max(entry.sending_bps, fastest_bps.get(entry.route, 0.0))
    ranked = sorted(fastest_bps, key=fastest_bps.__getitem__)
    return ranked[0] if len(ranked) > 1 and 2 * fastest_bps[ranked[0]] < fastest_bps[ranked[1]] else None


def attribute(change: Change, senders: list[QpEntry], now_ns: int) -> list[tuple[Route, QpSummary]]:
    """Restates a change as summaries of paths. One counter cannot say which of several paths lost."""
    if change.naks and len({entry.route for entry in senders}) > 1:
        return []
    total_bps = sum(entry.rate_bps for entry in senders)
    summaries: list[tuple[Route, QpSummary]] = []
    for entry in senders:
        if (route := entry.route) is not None and total_bps:
            packets = round(change.packets * entry.rate_bps / total_bps)
            share = Change(change.since_ns, packets, 0 if summaries else change.naks, 0)
            summaries.append((route, as_summary(Use(entry.qp, entry.udp_sport, route), share, now_ns)))
    return summaries


def as_summary(use: Use, change: Change, end_ns: int) -> QpSummary:
    return QpSummary(
        use.qp,
        use.udp_sport,
        change.since_ns,
        end_ns,
        requests=change.packets,
        lost=change.naks,
        gaps=change.naks,
        path_id=use.route.path_id,
        path_complete=use.route.ends_at_host,
        hops=tuple([HopSummary(link.switch_id, None, link.egress_port) for link in use.route.path]),
    )
