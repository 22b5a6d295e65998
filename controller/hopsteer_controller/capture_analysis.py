"""Replays a capture through the controller's diagnosis, and totals each QP."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis.diagnoser import DEFAULT_QUEUE_BYTES, Diagnoser
from hopsteer_controller.sampled_path import SampledPath
from hopsteer_proto.records import Finding
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import (
    Decoder,
    DecoderOptions,
    Device,
    DropReport,
    ExportDecoder,
    ExporterStatus,
    FrameBatch,
    Path,
    QpKey,
    QpSummary,
    SampledHop,
    merge_summaries,
)

if TYPE_CHECKING:
    from hopsteer_controller.link_names import LinkNames

COUNTED_FIELDS = ("packets", "reordered", "retransmitted", "acks", "naks", "cnps", "ecn_marked")
_MAX_PATHS_PER_QP = 64
_MAX_DROP_REPORTS = 65_536
# Judging a summary costs as much as decoding about 500 frames. So that a long, thin capture takes
# time in step with its size, periods stretch past a second once the free summaries are spent.
_FREE_SUMMARIES = 1000
_FRAMES_PER_SUMMARY = 10_000


@dataclass(slots=True)
class QpTotals:
    """One QP over the whole capture. `latest_path` covers only the packets that took that path.

    Where no packet showed its whole path, that is made of the hops in `sampled`.
    """

    qp: QpKey
    udp_sport: int
    counts: Counter[str] = field(default_factory=Counter)
    lost: int | None = None
    peer_qp: int | None = None
    latest_path: QpSummary | None = None
    paths: dict[tuple[bool, Path], QpSummary] = field(default_factory=dict)
    sampled: SampledPath | None = None

    def add_sample(self, sample: SampledHop) -> None:
        self.counts.update({name: getattr(sample.summary, name) for name in COUNTED_FIELDS})
        self.sampled = self.sampled or SampledPath()
        self.sampled.add(sample)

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
    # Those with the most packets first.
    drop_reports: Sequence[DropReport] = ()
    exporters: Sequence[ExporterStatus] = ()


def _age(summary: QpSummary) -> tuple[bool, int]:
    return summary.current, summary.last_ns


class CaptureAnalysis:
    def __init__(
        self,
        options: DecoderOptions,
        *,
        queue_bytes: int = DEFAULT_QUEUE_BYTES,
        names: "LinkNames | None" = None,
        devices: Sequence[Device] = (),
    ) -> None:
        self._exports = ExportDecoder(options, devices=devices, urgent_queue_bytes=queue_bytes)
        self._decoder = Decoder(
            options, urgent_queue_bytes=queue_bytes, devices=devices, exports=self._exports
        )
        self._drops: dict[DropReport, DropReport] = {}
        self._unlisted_drops = 0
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
        for totals in self._totals.values():
            if totals.sampled and totals.latest_path is None and (path := totals.sampled.summary()):
                totals.latest_path, totals.udp_sport = path, path.udp_sport
        skipped = Counter(self._decoder.skipped) + Counter(self._exports.skipped)
        return CaptureReport(
            queue_pairs=[self._totals[qp] for qp in sorted(self._totals)],
            findings=self._diagnoser.findings(),
            frames=self._decoder.frames,
            first_ns=self._first_ns,
            last_ns=None if self._first_ns is None else self._last_ns,
            skipped=dict(skipped + Counter(too_many_drop_reports=self._unlisted_drops)),
            notes=dict(Counter(self._decoder.notes) + Counter(self._exports.notes)),
            pause_frames=self._decoder.pause_frames,
            pauses_by_priority=self._decoder.pauses_by_priority,
            drop_reports=sorted(self._drops.values(), key=lambda drop: -drop.packets),
            exporters=self._exports.exporters(),
        )

    def _close_period(self) -> None:
        summaries = sorted(self._decoder.drain() + self._exports.drain(), key=_age)
        samples = sorted(self._exports.drain_samples(), key=lambda sample: _age(sample.summary))
        drops = self._exports.drain_drops()
        # The sweep for idle paths below visits every QP, so it counts as work too.
        swept = self._decoder.queue_pair_count + self._exports.queue_pair_count
        self._summaries += 1 + len(summaries) + len(samples) + len(drops) + swept // 100
        for summary in summaries:
            self._totals_of(summary).add(summary)
        for sample in samples:
            self._totals_of(sample.summary).add_sample(sample)
        for drop in drops:
            self._add_drop(drop)
        self._diagnoser.observe(summaries)
        self._diagnoser.observe_samples(samples)
        self._diagnoser.observe_drops(drops)
        self._diagnoser.close_period(self._period_end_ns)
        for decoder in (self._decoder, self._exports):
            decoder.forget_idle(paths_before_ns=self._period_end_ns - 2 * SECOND_NS)

    def _totals_of(self, summary: QpSummary) -> QpTotals:
        if summary.qp not in self._totals:
            self._totals[summary.qp] = QpTotals(summary.qp, summary.udp_sport)
        return self._totals[summary.qp]

    def _add_drop(self, drop: DropReport) -> None:
        key = drop._replace(first_ns=0, last_ns=0, packets=0)
        if known := self._drops.get(key):
            self._drops[key] = known._replace(last_ns=drop.last_ns, packets=known.packets + drop.packets)
        elif len(self._drops) < _MAX_DROP_REPORTS:
            self._drops[key] = drop
        else:
            self._unlisted_drops += drop.packets

    def _lend_echoed_path(self, responder: QpTotals) -> None:
        """In a capture made at the sender, only the ACKs show the path that the requests took."""
        echo = responder.latest_path
        if echo is None or not echo.echoed or responder.peer_qp is None:
            return
        requester = self._totals.get(QpKey(responder.qp.dst, responder.qp.src, responder.peer_qp))
        if requester is not None and requester.latest_path is None:
            requester.latest_path = echo.as_forward(responder.peer_qp, requester.udp_sport)
