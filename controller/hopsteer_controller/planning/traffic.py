"""Each QP's rate and path, as the receivers report them."""

from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass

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
    heard_ns: int
    bits: float = 0.0
    span_ns: float = 0.0
    sending_bps: float = 0.0
    is_queued: bool = False

    @property
    def mean_bps(self) -> float:
        return self.bits * 1e9 / self.span_ns

    @property
    def is_lasting(self) -> bool:
        return self.span_ns >= _LASTING_NS


class Traffic:
    def __init__(self, capacities: Capacities, *, queue_bytes: int) -> None:
        self.flows: dict[QpKey, Flow] = {}
        self._capacities = capacities
        self._queue_bytes = queue_bytes

    def add(self, summaries: Iterable[QpSummary], now_ns: int) -> None:
        """Takes one period's."""
        rates: defaultdict[int, dict[QpKey, tuple[float, float]]] = defaultdict(dict)
        queued: set[int] = set()
        for summary in summaries:
            if summary.hops and summary.hops[0].switch_id is not None and not summary.echoed:
                with suppress(TooManyLinksError):
                    self._add(summary, rates, queued, now_ns)
        self._capacities.note_traffic(
            {
                link: max(sum([mean for mean, _ in qps.values()]), *[sending for _, sending in qps.values()])
                for link, qps in rates.items()
            },
            {link: sum(sending for _, sending in rates[link].values()) for link in queued},
            now_ns,
        )

    def forget_ended(self, offered: Container[QpKey], now_ns: int) -> None:
        self.flows = {
            qp: flow
            for qp, flow in self.flows.items()
            if qp in offered or now_ns - flow.heard_ns <= (_ENDED_AFTER_NS if flow.is_lasting else 0)
        }

    def _add(
        self,
        summary: QpSummary,
        rates: defaultdict[int, dict[QpKey, tuple[float, float]]],
        queued: set[int],
        now_ns: int,
    ) -> None:
        qp, has_speeds = summary.qp, True
        for hop in summary.hops:
            if hop.speed_bps and hop.egress_port is not None:
                self._capacities.note_speed(Link(hop.switch_id, hop.egress_port), hop.speed_bps)
            else:
                has_speeds = False
        rate_bps = None if qp.dest_qp == PROBE_QP else summary.rate_bps
        if not rate_bps or (qp not in self.flows and len(self.flows) >= MAX_FLOWS):
            return
        links = self._capacities.numbers(summary.path)
        flow = self.flows.get(qp) or self.flows.setdefault(qp, Flow(links, now_ns))
        span_ns, sending_bps = summary.last_ns - summary.first_ns, summary.sending_bps or rate_bps
        fade = 0.5 ** (span_ns / _HALF_LIFE_NS)
        flow.bits, flow.span_ns = flow.bits * fade + rate_bps * span_ns / 1e9, flow.span_ns * fade + span_ns
        flow.sending_bps += span_ns / flow.span_ns * (sending_bps - flow.sending_bps)
        # Pauses back a queue up, so only the last one shows a link that is short of capacity.
        last_queued = None
        for link, hop in zip(links, summary.hops, strict=False):
            if (hop.mean_backlog_bytes(rate_bps) or 0) >= self._queue_bytes:
                last_queued = link
        flow.heard_ns, flow.is_queued = now_ns, last_queued is not None
        if summary.current:
            flow.links = links
        if not has_speeds and span_ns >= _LASTING_NS // 10:
            queued.update(() if last_queued is None else (last_queued,))
            for link in links:
                # A QP that was on the link for part of the period may not have met the others there.
                rates[link][qp] = (rate_bps if summary.current else 0.0, sending_bps)
