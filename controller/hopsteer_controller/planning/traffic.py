"""Each QP's rate and path, as the receivers report them."""

from array import array
from collections.abc import Container, Iterable
from dataclasses import dataclass

import numpy as np

from hopsteer_controller.planning.capacity import Capacities, TooManyLinksError
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import PROBE_QP, Link, QpKey, QpSummary

MAX_FLOWS = 1 << 20

_HALF_LIFE_NS = SECOND_NS
# A brief flow's path says nothing of where the next will go.
_LASTING_NS = 200 * MS_NS
_ENDED_AFTER_NS = 2500 * MS_NS


@dataclass(slots=True)
class Flow:
    """The sums fade only while it sends, so a QP keeps its demand through a long computation."""

    links: list[int]
    serial: int
    # The end of the last period that it was heard in, or `None` if it has been heard since.
    heard_ns: int | None = None
    bits: float = 0.0
    span_ns: float = 0.0
    sending_bps: float = 0.0
    latest_bps: float = 0.0
    is_queued: bool = False
    was_offered: bool = False

    @property
    def mean_bps(self) -> float:
        return self.bits * 1e9 / self.span_ns

    @property
    def is_lasting(self) -> bool:
        return self.span_ns >= _LASTING_NS


class _Crossings:
    """The rates at which flows crossed links in one period: all there is to go on where no speed is given."""

    def __init__(self) -> None:
        self._links, self._hops, self._serials = array("q"), array("q"), array("q")
        self._mean_bps, self._sending_bps = array("d"), array("d")
        self._queued: set[int] = set()

    def add(
        self, serial: int, links: list[int], queued: int | None, mean_bps: float, sending_bps: float
    ) -> None:
        self._links.extend(links)
        self._hops.append(len(links))
        self._serials.append(serial)
        self._mean_bps.append(mean_bps)
        self._sending_bps.append(sending_bps)
        if queued is not None:
            self._queued.add(queued)

    def tell(self, capacities: Capacities, now_ns: int) -> None:
        link_count = len(capacities.links)
        links, rows = np.array(self._links), np.repeat(np.arange(len(self._hops)), self._hops)
        # A flow is reported several times a period. On each link, its last report counts.
        _, last = np.unique((np.array(self._serials)[rows] * link_count + links)[::-1], return_index=True)
        links, rows = links[::-1][last], rows[::-1][last]
        sending_bps = np.array(self._sending_bps)[rows]
        carried_bps = np.bincount(links, np.array(self._mean_bps)[rows], link_count).astype(np.float64)
        np.maximum.at(carried_bps, links, sending_bps)
        queued = np.fromiter(self._queued, np.int64)
        queued_bps = np.bincount(links, sending_bps, link_count)[queued].astype(np.float64)
        capacities.note_traffic(carried_bps, queued, queued_bps, now_ns)


class Traffic:
    def __init__(self, capacities: Capacities, *, queue_bytes: int) -> None:
        self.flows: dict[QpKey, Flow] = {}
        self.shed = 0
        self._capacities = capacities
        self._queue_bytes = queue_bytes
        self._crossings = _Crossings()
        self._next_serial = 0

    def add(self, summaries: Iterable[QpSummary]) -> None:
        for summary in summaries:
            if summary.hops and summary.hops[0].switch_id is not None and not summary.echoed:
                try:
                    self._add(summary)
                except TooManyLinksError:
                    self.shed += 1

    def close_period(self, offered: Container[QpKey], now_ns: int) -> None:
        crossings, self._crossings = self._crossings, _Crossings()
        crossings.tell(self._capacities, now_ns)
        ended = []
        for qp, flow in self.flows.items():
            flow.was_offered |= (is_offered := qp in offered)
            if flow.heard_ns is None:
                flow.heard_ns = now_ns
            # A QP that falls silent as its agent stops offering it has ended. Any other may only be pausing.
            elif not is_offered and (
                flow.was_offered or not flow.is_lasting or now_ns - flow.heard_ns > _ENDED_AFTER_NS
            ):
                ended.append(qp)
        for qp in ended:
            del self.flows[qp]

    def _add(self, summary: QpSummary) -> None:
        qp, has_speeds = summary.qp, True
        for hop in summary.hops:
            if hop.speed_bps and hop.egress_port is not None:
                self._capacities.note_speed(Link(hop.switch_id, hop.egress_port), hop.speed_bps)
            else:
                has_speeds = False
        rate_bps = None if qp.dest_qp == PROBE_QP else summary.rate_bps
        if not rate_bps:
            return
        flow = self.flows.get(qp)
        if flow is None and len(self.flows) >= MAX_FLOWS:
            self.shed += 1
            return
        links = self._capacities.numbers(summary.path)
        if flow is None:
            flow = self.flows[qp] = Flow(links, self._next_serial)
            self._next_serial += 1
        span_ns, sending_bps = summary.last_ns - summary.first_ns, summary.sending_bps or rate_bps
        fade = 0.5 ** (span_ns / _HALF_LIFE_NS)
        flow.bits, flow.span_ns = flow.bits * fade + rate_bps * span_ns / 1e9, flow.span_ns * fade + span_ns
        flow.sending_bps += span_ns / flow.span_ns * (sending_bps - flow.sending_bps)
        # Pauses back a queue up, so only the last one shows a link that is short of capacity.
        last_queued = None
        for link, hop in zip(links, summary.hops, strict=False):
            if (hop.mean_backlog_bytes(rate_bps) or 0) >= self._queue_bytes:
                last_queued = link
        flow.heard_ns, flow.is_queued = None, last_queued is not None
        if not has_speeds and span_ns >= _LASTING_NS // 10:
            # The rate counts lost packets too, so an overrun link would seem just fast enough.
            carried_bps = rate_bps * (1 - min(1.0, max(0, summary.lost or 0) / summary.psn_advance))
            if links != flow.links or not summary.current:
                # A QP that has just moved may not have met the others on either path.
                carried_bps = 0.0
                self._crossings.add(flow.serial, flow.links, None, carried_bps, sending_bps)
            self._crossings.add(flow.serial, links, last_queued, carried_bps, sending_bps)
        if summary.current:
            flow.links, flow.latest_bps = links, rate_bps
