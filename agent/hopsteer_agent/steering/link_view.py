"""What this host has learned of each link, from all of its QPs and probes together."""

from dataclasses import dataclass

from hopsteer_proto.nic_links import whole_path
from hopsteer_proto.plans import CLEARING_EXPECTED_LOSSES, packets_before_trial
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import HopSummary, Link, Path

MAX_LINKS = 65_536

_QUEUE_SMOOTHING_NS = 20 * MS_NS
# Short, because a stale load sends a QP to a link that another has just taken.
RATE_SMOOTHING_NS = 10 * MS_NS
_RATE_LIFETIME_NS = 400 * MS_NS
_LEAST_WEIGHT_NS = 2 * MS_NS
_RISE = 1.02


@dataclass(slots=True, eq=False)
class LinkRecord:
    link: Link
    seen_ns: int = 0
    backlog_bytes: float | None = None
    # The queue's height since it last grew, and when that was.
    peak_backlog_bytes: float = 0.0
    peaked_ns: int = 0
    congested_ns: int | None = None
    speed_bps: int | None = None
    # Other hosts' traffic, from the link's byte counter. It is kept apart from this host's, whose every
    # move can then count at once.
    foreign_bps: float | None = None
    rated_ns: int = 0
    rated_for_ns: int = 0
    own_bps: float = 0.0
    own_queue_pairs: int = 0
    suspected_loss_ratio: float = 0.0
    # A switch has placed the loss here, so it is not suspected merely for lying on a lossy path.
    is_reported: bool = False
    clean_run: int = 0
    # The loss-free run that proves it sound, and how often it has been given traffic short of that.
    proving_run: float = 0.0
    trials: int = 0
    resting_until_ns: int = 0

    def observe(self, hop: HopSummary, own_bps: float, now_ns: int, queue_bytes: int) -> None:
        """`own_bps` is this host's traffic on the link while the samples were taken."""
        backlog = hop.mean_backlog_bytes(own_bps)
        if backlog is not None:
            # The weight grows with the time since the last sample, so rare samples are not smoothed away.
            if self.backlog_bytes and (elapsed_ns := now_ns - self.seen_ns) < _QUEUE_SMOOTHING_NS:
                weight = max(elapsed_ns, _LEAST_WEIGHT_NS) / _QUEUE_SMOOTHING_NS
                backlog = self.backlog_bytes + weight * (backlog - self.backlog_bytes)
            if backlog > (self.backlog_bytes or 0.0) * _RISE:
                self.peak_backlog_bytes, self.peaked_ns = backlog, now_ns
            self.peak_backlog_bytes, self.backlog_bytes = max(backlog, self.peak_backlog_bytes), backlog
            if backlog >= queue_bytes:
                self.congested_ns = now_ns
        self.seen_ns = now_ns
        if hop.speed_bps:
            self.speed_bps = hop.speed_bps
            if hop.throughput_bps is not None:
                self._observe_rate(hop.throughput_bps - own_bps, now_ns)
            elif now_ns - self.rated_ns > _RATE_LIFETIME_NS:
                self.foreign_bps = None

    def _observe_rate(self, foreign_bps: float, now_ns: int) -> None:
        elapsed_ns, self.rated_ns = max(now_ns - self.rated_ns, _LEAST_WEIGHT_NS), now_ns
        if self.foreign_bps is None or elapsed_ns > _RATE_LIFETIME_NS:
            self.foreign_bps, self.rated_for_ns = foreign_bps, 0
        else:
            # The first figure counts as much as the second, and so on until the window is full.
            self.rated_for_ns = min(self.rated_for_ns + elapsed_ns, RATE_SMOOTHING_NS)
            self.foreign_bps += (
                elapsed_ns / (self.rated_for_ns + elapsed_ns) * (foreign_bps - self.foreign_bps)
            )

    @property
    def throughput_bps(self) -> float | None:
        return None if self.foreign_bps is None else max(0.0, self.foreign_bps) + self.own_bps

    def congested_within(self, span_ns: int, now_ns: int) -> bool:
        return self.congested_ns is not None and now_ns - self.congested_ns <= span_ns

    @property
    def _clearing_run(self) -> float:
        return min(self.proving_run, packets_before_trial(self.trials))

    @property
    def is_recovering(self) -> bool:
        """Whether a suspect's clean run has grown longer than its loss would usually allow."""
        return (
            bool(self.suspected_loss_ratio) and self.clean_run * CLEARING_EXPECTED_LOSSES > self._clearing_run
        )

    def suspect(self, loss_ratio: float) -> None:
        self.suspected_loss_ratio, self.clean_run = loss_ratio, 0
        self.proving_run = CLEARING_EXPECTED_LOSSES / loss_ratio

    def note_delivery(self, packets: int, *, lost: int) -> None:
        """Time alone never clears a suspect: its samples stop when the QPs leave, and that is no repair."""
        self.clean_run = 0 if lost > 0 else self.clean_run + packets
        if self.clean_run >= self.proving_run:
            self.suspected_loss_ratio, self.proving_run, self.trials = 0.0, 0.0, 0
        elif self.suspected_loss_ratio and self.clean_run >= self._clearing_run:
            self.suspected_loss_ratio, self.trials = 0.0, self.trials + 1
        self.is_reported &= bool(self.suspected_loss_ratio)


Links = tuple[LinkRecord, ...]


class LinkView:
    def __init__(self) -> None:
        self.records: LruTable[Link, LinkRecord] = LruTable(MAX_LINKS)
        # By the controller's advice.
        self.avoided: frozenset[Link] = frozenset()

    def avoided_on(self, src: str, path: Path) -> frozenset[Link]:
        return self.avoided.intersection(whole_path(src, path)) if self.avoided else self.avoided

    def along(self, path: Path) -> tuple[LinkRecord, ...]:
        return tuple(self.records.touch(link, LinkRecord) for link in path)
