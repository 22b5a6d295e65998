"""One period's summaries, added up by link and by path."""

from dataclasses import dataclass, field

from hopsteer_telemetry import HopSummary, Link, Path, QpKey, QpSummary

# Links that ECMP chooses among: up out of one switch, or down into one.
Group = tuple[str, object]


@dataclass(slots=True)
class _Mean:
    total: float = 0.0
    weight: int = 0

    def add(self, value: float | None, weight: int) -> None:
        if value is not None:
            self.total += value * weight
            self.weight += weight

    @property
    def value(self) -> int | None:
        return round(self.total / self.weight) if self.weight else None


@dataclass(slots=True)
class LinkLoad:
    """What crossed one link. `group` is `None` for a link to a host, which has no alternative."""

    far_end: str | None
    group: Group | None
    samples: int = 0
    queued_samples: int | None = None
    # The longest that any one QP met a queue here.
    queued_ns: float = 0.0
    speed_bps: int | None = None
    max_queue_bytes: int | None = None
    max_delay_ns: int | None = None
    queue_bytes: _Mean = field(default_factory=_Mean)
    delay_ns: _Mean = field(default_factory=_Mean)
    throughput_bps: _Mean = field(default_factory=_Mean)
    rates_bps: dict[QpKey, float] = field(default_factory=dict)
    hash_inputs: set[tuple[str, str, int]] = field(default_factory=set)
    overflow_lost: int = 0
    overflow_gaps: int = 0

    def add(self, summary: QpSummary, hop: HopSummary, rate_bps: float) -> None:
        self.samples += summary.samples
        self.queue_bytes.add(hop.mean_queue_bytes, summary.samples)
        self.delay_ns.add(hop.mean_delay_ns, summary.samples)
        self.speed_bps = hop.speed_bps or self.speed_bps
        if hop.queued_samples is not None and summary.samples:
            self.queued_samples = (self.queued_samples or 0) + hop.queued_samples
            span_ns = summary.last_ns - summary.first_ns
            self.queued_ns = max(self.queued_ns, span_ns * hop.queued_samples / summary.samples)
        self.throughput_bps.add(hop.throughput_bps, summary.samples)
        if hop.max_queue_bytes is not None:
            self.max_queue_bytes = max(hop.max_queue_bytes, self.max_queue_bytes or 0)
        if hop.max_delay_ns is not None:
            self.max_delay_ns = max(hop.max_delay_ns, self.max_delay_ns or 0)
        # A QP that only acknowledges puts no load on the link.
        if not summary.is_probe and (
            summary.requests or summary.acks < summary.packets or not summary.packets
        ):
            self.rates_bps[summary.qp] = rate_bps or self.rates_bps.get(summary.qp, 0.0)
            self.hash_inputs.add((summary.qp.src, summary.qp.dst, summary.udp_sport))

    @property
    def backlog_bytes(self) -> float:
        """The mean queue. Where only delay is known, all the traffic seen on the link waits that long."""
        whole = HopSummary(
            mean_queue_bytes=self.queue_bytes.value,
            mean_delay_ns=self.delay_ns.value,
            speed_bps=self.speed_bps,
        )
        return whole.mean_backlog_bytes(sum(self.rates_bps.values())) or 0.0


@dataclass(slots=True)
class PathLoss:
    """Requests that took one path from one sender, leaving out those that met a full queue."""

    delivered: int = 0
    lost: int = 0
    gaps: int = 0
    queue_pairs: set[QpKey] = field(default_factory=set)
    first_loss_ns: int | None = None
    last_loss_ns: int = 0
    queues_unseen: bool = False
    # Whether a sender's NAK counter gave some of the loss, and not the receiver's PSNs.
    from_naks: bool = False
    # Its links that were congested when it last lost.
    congested: frozenset[Link] = frozenset()
    # Of `delivered`, those in the periods before the first loss, and after the last.
    delivered_before: int = 0
    delivered_after: int = 0
    first_ns: int = 0
    last_ns: int = 0


class Period:
    def __init__(self, *, queue_bytes: int) -> None:
        self.links: dict[Link, LinkLoad] = {}
        self.paths: dict[tuple[str, Path], PathLoss] = {}
        self.first_ns: int | None = None
        self.last_ns = 0
        self._queue_bytes = queue_bytes

    def add(self, summary: QpSummary) -> None:
        if summary.echoed:
            summary = summary.as_forward(summary.peer_qp or 0, summary.udp_sport)
        path, rate_bps = summary.path, summary.rate_bps or 0.0
        if not path:
            return
        self.first_ns = summary.first_ns if self.first_ns is None else min(self.first_ns, summary.first_ns)
        self.last_ns = max(self.last_ns, summary.last_ns)
        for index, link in enumerate(path):
            load = self.links.get(link)
            if load is None:
                load = self.links[link] = LinkLoad(*_locate(summary, path, index))
            load.add(summary, summary.hops[index], rate_bps)
        if summary.lost is not None:
            self._add_loss(summary, path, summary.lost)

    def _add_loss(self, summary: QpSummary, path: Path, lost: int) -> None:
        overflowing = summary.overflowing_hop(self._queue_bytes) if lost else None
        if overflowing is not None:
            self.links[path[overflowing]].overflow_lost += lost
            self.links[path[overflowing]].overflow_gaps += summary.gaps
            return
        loss = self.paths.get((summary.qp.src, path))
        if loss is None:
            loss = self.paths[summary.qp.src, path] = PathLoss(first_ns=summary.first_ns)
        loss.first_ns, loss.last_ns = min(loss.first_ns, summary.first_ns), max(loss.last_ns, summary.last_ns)
        loss.delivered += summary.requests
        loss.lost += lost
        loss.gaps += summary.gaps
        if lost > 0:
            loss.first_loss_ns = min(summary.first_ns, loss.first_loss_ns or summary.first_ns)
            loss.last_loss_ns = max(summary.last_ns, loss.last_loss_ns)
            loss.from_naks |= not summary.packets and bool(summary.requests)
            first_hop = summary.hops[0]
            loss.queues_unseen |= summary.samples > 0 and first_hop.max_backlog_bytes(0) is None
            if not summary.is_probe:
                loss.queue_pairs.add(summary.qp)


def _locate(summary: QpSummary, path: Path, index: int) -> tuple[str | None, Group | None]:
    link, last = path[index], len(path) - 1
    if index == last and summary.path_complete:
        return summary.qp.dst, None
    if link.switch_id is None:
        return None, ("unnamed", (index, summary.qp.dst))
    next_switch = path[index + 1].switch_id if index < last else None
    going_up = 2 * index < last or not summary.path_complete or next_switch is None
    far_end = None if next_switch is None else f"switch {next_switch}"
    return far_end, ("out of", link.switch_id) if going_up else ("into", next_switch)
