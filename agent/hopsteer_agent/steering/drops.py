"""Loss where switches export the telemetry. A gap there may be a lost export, so only a report is a drop."""

from typing import NamedTuple

from hopsteer_agent.steering.link_view import Links
from hopsteer_agent.steering.path_map import PathMap, Route
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link, QpKey, QpSummary

_MAX_REMEMBERED = 16_384
# A NIC's timeouts double, so those of a dead path come this far apart.
_TIMEOUT_BEARS_OUT_NS = 5 * SECOND_NS


class DropNotice(NamedTuple):
    """What a sender needs of a switch's drop report. `kind` is a `DropKind`'s value."""

    qp: QpKey
    udp_sport: int
    packets: int
    kind: str
    switch_id: int | None = None
    egress_port: int | None = None


class DropWatch:
    def __init__(self, loss_ratio: float) -> None:
        self._loss_ratio = loss_ratio
        self._dropping: LruTable[Route, bool] = LruTable(_MAX_REMEMBERED)
        self._timed_out_ns: LruTable[str, int] = LruTable(_MAX_REMEMBERED)

    def count(self, route: Route, notice: DropNotice, now_ns: int) -> None:
        links = _links_at_fault(route, notice)
        if notice.kind == "buffer":
            # That is congestion, which the queue's own rules judge. It explains the NAKs that will follow.
            for record in links:
                record.congested_ns = now_ns
        elif links:
            self._dropping.touch(route, lambda _: True)
            route.count(packets=0, lost=notice.packets, gaps=notice.packets, now_ns=now_ns)
            for record in links if route.loss_ratio >= self._loss_ratio else ():
                record.suspect(route.loss_ratio)
                record.is_reported |= len(links) < len(route.links)

    def note_delivery(self, route: Route, summary: QpSummary, now_ns: int) -> None:
        """Takes a summary whose loss is unknown."""
        if route in self._dropping:
            route.count(packets=summary.psn_advance, lost=0, gaps=0, now_ns=now_ns)
        if summary.is_probe:
            # A missing probe proves no loss, but neither can its run clear a suspect.
            for record in route.links:
                if record.proving_run:
                    record.note_delivery(summary.requests, lost=summary.psn_advance - summary.requests)

    def note_timeout(self, address: str, now_ns: int) -> None:
        self._timed_out_ns.touch(address, lambda _: now_ns)
        self._timed_out_ns[address] = now_ns

    def trusts_silence(self, paths: PathMap, now_ns: int) -> bool:
        """Exports are sampled and can be lost, so there unanswered probes need the NIC's timeouts too."""
        timed_out_ns = self._timed_out_ns.get(paths.src)
        return not paths.answers_go_missing or (
            timed_out_ns is not None and now_ns - timed_out_ns <= _TIMEOUT_BEARS_OUT_NS
        )


def _links_at_fault(route: Route, notice: DropNotice) -> Links:
    """All of them, if the switch that reported is not known to be on the route."""
    switches = [link.switch_id for link in route.path]
    if notice.switch_id is None or notice.switch_id not in switches:
        return route.links
    at = switches.index(notice.switch_id)
    way_in, way_out = route.links[max(0, at - 1) : at], route.links[at : at + 1]
    if notice.kind == "corrupt":
        return way_in
    is_on_egress = notice.kind == "buffer" or route.path[at] == Link(notice.switch_id, notice.egress_port)
    return way_out if is_on_egress else way_in + way_out
