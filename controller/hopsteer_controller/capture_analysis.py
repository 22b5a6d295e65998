"""Replays a capture through the controller's diagnosis, and totals each QP."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis.diagnoser import DEFAULT_QUEUE_BYTES, Diagnoser
from hopsteer_proto.records import Finding
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Decoder, DecoderOptions, FrameBatch, Path, QpKey, QpSummary, merge_summaries

if TYPE_CHECKING:
    from hopsteer_controller.link_names import LinkNames

COUNTED_FIELDS = ("packets", "reordered", "retransmitted", "acks", "naks", "cnps", "ecn_marked")
_MAX_PATHS_PER_QP = 64
# Judging a summary costs as much as decoding about 500 frames. So that a long, thin capture takes
# time in step with its size, periods stretch past a second once the free summaries are spent.
_FREE_SUMMARIES = 1000
_FRAMES_PER_SUMMARY = 10_000


@dataclass(slots=True)
class QpTotals:
    """One QP over the whole capture. `latest_path` covers only the packets that took that path."""

    qp: QpKey
    udp_sport: int
    counts: Counter[str] = field(default_factory=Counter)
    lost: int | None = None
    peer_qp: int | None = None
    latest_path: QpSummary | None = None
    paths: dict[tuple[bool, Path], QpSummary] = field(default_factory=dict)

    def add(self, summary: QpSummary) -> None:
        for name in COUNTED_FIELDS:
            self.counts[name] += getattr(summary, name)
        if summary.lost is not None:
            self.lost = (self.lost or 0) + summary.lost
        self.peer_qp = summary.peer_qp
        if summary.current:
            self.udp_sport = summary.udp_sport
        if summary.hops:
            self._add_path(summary)

    def _add_path(self, summary: QpSummary) -> None:
        key = (summary.echoed, summary.path)
        known = self.paths.pop(key, None)
        merged = self.paths[key] = merge_summaries(known, summary) if known else summary
        if summary.current or self.latest_path is None or self.latest_path is known:
            self.latest_path = merged
        if len(self.paths) > _MAX_PATHS_PER_QP:
            del self.paths[next(iter(self.paths))]


@dataclass(frozen=True, kw_only=True)
class CaptureReport:
    queue_pairs: list[QpTotals]
    findings: list[Finding]
    frames: int
    first_ns: int | None
    last_ns: int | None
    skipped: dict[str, int]
    notes: dict[str, int]
    pause_frames: int
    pauses_by_priority: dict[int, int]


class CaptureAnalysis:
    def __init__(
        self,
        options: DecoderOptions,
        *,
        queue_bytes: int = DEFAULT_QUEUE_BYTES,
        names: "LinkNames | None" = None,
    ) -> None:
        self._decoder = Decoder(options, urgent_queue_bytes=queue_bytes)
        self._diagnoser = Diagnoser(queue_bytes=queue_bytes, names=names)
        self._totals: dict[QpKey, QpTotals] = {}
        self._summaries = 0
        self._first_ns: int | None = None
        self._last_ns = self._period_end_ns = 0

    def add(self, batch: FrameBatch) -> None:
        count, at = len(batch), 0
        earliest_ns, latest_ns = batch.time_range_ns()
        if self._first_ns is None:
            self._first_ns, self._period_end_ns = earliest_ns, batch.time_ns(0) + SECOND_NS
        self._first_ns, self._last_ns = min(self._first_ns, earliest_ns), max(self._last_ns, latest_ns)
        while (at := self._decoder.decode(batch, start=at, until_ns=self._period_end_ns)) < count:
            if self._summaries <= _FREE_SUMMARIES + self._decoder.frames // _FRAMES_PER_SUMMARY:
                self._close_period()
                self._period_end_ns = batch.time_ns(at) + SECOND_NS
            else:
                self._decoder.decode(batch, start=at)
                break

    def finish(self) -> CaptureReport:
        self._close_period()
        for totals in self._totals.values():
            self._lend_echoed_path(totals)
        return CaptureReport(
            queue_pairs=[self._totals[qp] for qp in sorted(self._totals)],
            findings=self._diagnoser.findings(),
            frames=self._decoder.frames,
            first_ns=self._first_ns,
            last_ns=None if self._first_ns is None else self._last_ns,
            skipped=self._decoder.skipped,
            notes=self._decoder.notes,
            pause_frames=self._decoder.pause_frames,
            pauses_by_priority=self._decoder.pauses_by_priority,
        )

    def _close_period(self) -> None:
        summaries = sorted(self._decoder.drain(), key=lambda summary: (summary.current, summary.last_ns))
        # The sweep for idle paths below visits every QP, so it counts as work too.
        self._summaries += 1 + len(summaries) + self._decoder.queue_pair_count // 100
        for summary in summaries:
            if summary.qp not in self._totals:
                self._totals[summary.qp] = QpTotals(summary.qp, summary.udp_sport)
            self._totals[summary.qp].add(summary)
        self._diagnoser.observe(summaries)
        self._diagnoser.close_period(self._period_end_ns)
        self._decoder.forget_idle(paths_before_ns=self._period_end_ns - 2 * SECOND_NS)

    def _lend_echoed_path(self, responder: QpTotals) -> None:
        """In a capture made at the sender, only the ACKs show the path that the requests took."""
        echo = responder.latest_path
        if echo is None or not echo.echoed or responder.peer_qp is None:
            return
        requester = self._totals.get(QpKey(responder.qp.dst, responder.qp.src, responder.peer_qp))
        if requester is not None and requester.latest_path is None:
            requester.latest_path = echo.as_forward(responder.peer_qp, requester.udp_sport)
