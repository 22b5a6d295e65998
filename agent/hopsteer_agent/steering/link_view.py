"""What this host has learned of each link, from all of its QPs and probes together."""

from dataclasses import dataclass

from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import HopSummary, Link, Path

MAX_LINKS = 65_536

_SMOOTHING_NS = 20 * MS_NS
# HPCC holds a busy link at 95% with no queue, so a nearly full link counts as contended once
# other traffic has this much of it.
_FULL_SHARE = 0.9
_RIVAL_SHARE = 0.3
# A suspect is cleared by a loss-free run in which its old rate would have lost this many packets.
_CLEARING_EXPECTED_LOSSES = 14


@dataclass(slots=True, eq=False)
class LinkRecord:
    link: Link
    seen_ns: int | None = None
    backlog_bytes: float | None = None
    peak_backlog_bytes: float = 0.0
    congested_ns: int | None = None
    speed_bps: int | None = None
    throughput_bps: float | None = None
    own_bps: float = 0.0
    own_queue_pairs: int = 0
    suspected_loss_ratio: float = 0.0
    clean_run: int = 0
    resting_until_ns: int = 0

    def observe(self, hop: HopSummary, traffic_bps: float, now_ns: int, queue_bytes: int) -> None:
        # The weight grows with the time since the last sample, so rare samples are not smoothed away.
        weight = 1.0 if self.seen_ns is None else min(1.0, max(0.1, (now_ns - self.seen_ns) / _SMOOTHING_NS))
        self.seen_ns = now_ns
        backlog = hop.mean_backlog_bytes(max(traffic_bps, self.own_bps))
        if backlog is not None:
            if self.backlog_bytes is not None:
                backlog = self.backlog_bytes + weight * (backlog - self.backlog_bytes)
            self.backlog_bytes = backlog
            if backlog >= queue_bytes:
                self.congested_ns = now_ns
                self.peak_backlog_bytes = max(backlog, self.peak_backlog_bytes)
            else:
                self.peak_backlog_bytes = 0.0
        if hop.speed_bps:
            self.speed_bps = hop.speed_bps
            if hop.throughput_bps is not None:
                known_bps = hop.throughput_bps if self.throughput_bps is None else self.throughput_bps
                self.throughput_bps = known_bps + weight * (hop.throughput_bps - known_bps)
            elif weight == 1.0:
                self.throughput_bps = None  # the last figure is too old to stand in

    def contention(self, qp_bps: float, *, carries_qp: bool, queue_bytes: int) -> float:
        """How badly a QP of this rate fares here, or would. From 1 up, that is trouble."""
        queueing = (self.backlog_bytes or 0.0) / queue_bytes
        if not (self.speed_bps and self.throughput_bps and qp_bps):
            return queueing
        rivals_bps = self.throughput_bps - (qp_bps if carries_qp else 0.0)
        if rivals_bps + qp_bps < _FULL_SHARE * self.speed_bps:
            return queueing
        return max(queueing, rivals_bps / (_RIVAL_SHARE * self.speed_bps))

    def congested_within(self, span_ns: int, now_ns: int) -> bool:
        return self.congested_ns is not None and now_ns - self.congested_ns <= span_ns

    @property
    def is_recovering(self) -> bool:
        """Whether a suspect's clean run has grown longer than its rate of loss would usually allow."""
        return self.clean_run * self.suspected_loss_ratio > 1

    def suspect(self, loss_ratio: float) -> None:
        self.suspected_loss_ratio, self.clean_run = loss_ratio, 0

    def note_delivery(self, packets: int, *, lost: int) -> None:
        """Time alone never clears a suspect: its samples stop when the QPs leave, and that is no repair."""
        self.clean_run = 0 if lost > 0 else self.clean_run + packets
        if self.clean_run * self.suspected_loss_ratio >= _CLEARING_EXPECTED_LOSSES:
            self.suspected_loss_ratio = 0.0


class LinkView:
    def __init__(self) -> None:
        self.records: LruTable[Link, LinkRecord] = LruTable(MAX_LINKS)

    def along(self, path: Path) -> tuple[LinkRecord, ...]:
        return tuple(self.records.touch(link, LinkRecord) for link in path)
