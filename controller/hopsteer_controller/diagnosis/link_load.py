"""What crossed one link in a period, and where the link lies."""

import math
from collections import Counter
from dataclasses import dataclass, field

from hopsteer_proto.nic_links import nic_link
from hopsteer_telemetry import DropReport, HopSummary, Link, Path, QpKey, QpSummary

# Links that ECMP chooses among: up out of one switch, or down into one.
Group = tuple[str, object]
# What feeds a link, and what it leads to: a switch's ID and port, or a NIC's address.
Ends = tuple[tuple[int | str, int | None], tuple[int | str, int | None]]

# An idle switch holds a packet for about a microsecond, so only a longer wait gives a link's rate.
_TIMEABLE_DELAY_NS = 10_000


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
    """What crossed one link. `group` is `None` for a link to or from a host, which has no alternative."""

    far_end: str | None
    group: Group | None
    # The other direction of its cable.
    reverse: Link | None = None
    ends: Ends | None = None
    first_ns: int | None = None
    last_ns: int = 0
    samples: int = 0
    queued_samples: int | None = None
    # The longest that any one QP met a queue here, and the ends of the first and last summaries that met one.
    queued_ns: float = 0.0
    first_queued_ns: int = 0
    last_queued_ns: int = 0
    # An estimate, from the share of each summary that met the queue.
    queue_began_ns: int = 0
    speed_bps: int | None = None
    max_queue_bytes: int | None = None
    max_delay_ns: int | None = None
    queue_bytes: _Mean = field(default_factory=_Mean)
    delay_ns: _Mean = field(default_factory=_Mean)
    throughput_bps: _Mean = field(default_factory=_Mean)
    # A queue's depth over its delay is the rate at which the link drained it.
    drain_bps: _Mean = field(default_factory=_Mean)
    # The fastest that one QP crossed it with no queue and no loss.
    proven_bps: float = 0.0
    carried_bits: Counter[QpKey] = field(default_factory=Counter)
    rates_bps: dict[QpKey, float] = field(default_factory=dict)
    # Each QP's rate with its pauses left out. It is infinite where the samples do not show it.
    sending_bps: dict[QpKey, float] = field(default_factory=dict)
    hash_inputs: set[tuple[str, str, int]] = field(default_factory=set)
    # Where the QPs that queued here went next.
    feeds: set[Link] = field(default_factory=set)
    overflow_lost: int = 0
    overflow_gaps: int = 0
    # What the switch says it dropped here for want of buffer.
    buffer_drops: list[DropReport] = field(default_factory=list)
    # Whether all that is known comes from the switch before it, so that no packet was seen to cross it.
    is_one_hop: bool = False
    # Whether `group` rests on nothing but the addresses in such reports.
    is_place_guessed: bool = False
    # All its QPs, where the period is partial and `rates_bps` has only some.
    sharers: int = 0

    def add_traffic(self, summary: QpSummary, rate_bps: float) -> None:
        self.samples += summary.samples
        self.first_ns = summary.first_ns if self.first_ns is None else min(self.first_ns, summary.first_ns)
        self.last_ns = max(self.last_ns, summary.last_ns)
        # A QP that only acknowledges puts no load on the link.
        if not summary.is_probe and (
            summary.requests or summary.acks < summary.packets or not summary.packets
        ):
            self.rates_bps[summary.qp] = rate_bps or self.rates_bps.get(summary.qp, 0.0)
            self.carried_bits[summary.qp] += round(rate_bps * (summary.last_ns - summary.first_ns) / 1e9)
            if summary.sending_bps or summary.qp not in self.sending_bps:
                self.sending_bps[summary.qp] = summary.sending_bps or math.inf
            self.hash_inputs.add((summary.qp.src, summary.qp.dst, summary.udp_sport))

    def add_hop(self, summary: QpSummary, hop: HopSummary, rate_bps: float, queue_bytes: int) -> bool:
        """Returns whether the summary met a queue here."""
        self.queue_bytes.add(hop.mean_queue_bytes, summary.samples)
        self.delay_ns.add(hop.mean_delay_ns, summary.samples)
        self.throughput_bps.add(hop.throughput_bps, summary.samples)
        if summary.last_ns >= self.last_ns:
            self.speed_bps = hop.speed_bps
        if hop.queued_samples is not None:
            self.queued_samples = (self.queued_samples or 0) + hop.queued_samples
            # A probe is one moment, however long ago the last one was.
            span_ns = 0 if summary.is_probe else summary.last_ns - summary.first_ns
            self.queued_ns = max(self.queued_ns, span_ns * hop.queued_samples / summary.samples)
        if hop.max_queue_bytes is not None:
            self.max_queue_bytes = max(hop.max_queue_bytes, self.max_queue_bytes or 0)
        if hop.max_delay_ns is not None:
            self.max_delay_ns = max(hop.max_delay_ns, self.max_delay_ns or 0)
        if (hop.max_backlog_bytes(rate_bps) or 0) < queue_bytes:
            if not summary.lost and summary.samples > 100:
                self.proven_bps = max(self.proven_bps, rate_bps)
            return False
        self.first_queued_ns = min(self.first_queued_ns or summary.last_ns, summary.last_ns)
        self.last_queued_ns = max(self.last_queued_ns, summary.last_ns)
        share = min(1.0, (hop.queued_samples or summary.samples) / summary.samples)
        began_ns = summary.last_ns - (
            0 if summary.is_probe else round(share * (summary.last_ns - summary.first_ns))
        )
        self.queue_began_ns = min(self.queue_began_ns or began_ns, began_ns)
        if hop.mean_queue_bytes and hop.mean_delay_ns and hop.mean_delay_ns >= _TIMEABLE_DELAY_NS:
            self.drain_bps.add(8e9 * hop.mean_queue_bytes / hop.mean_delay_ns, summary.samples)
        return True

    @property
    def traffic_bps(self) -> float:
        return self.throughput_bps.value or sum(self.rates_bps.values())

    @property
    def backlog_bytes(self) -> float:
        """The mean queue. Where only delay is known, all the traffic seen on the link waits that long."""
        whole = HopSummary(
            mean_queue_bytes=self.queue_bytes.value,
            mean_delay_ns=self.delay_ns.value,
            speed_bps=self.speed_bps,
        )
        return whole.mean_backlog_bytes(sum(self.rates_bps.values())) or 0.0


def new_load(summary: QpSummary, path: Path, index: int) -> LinkLoad:
    link, last, dst = path[index], len(path) - 1, summary.qp.dst
    source = link.switch_id if index else summary.qp.src
    if index == last and summary.path_complete:
        if link.switch_id is None:
            return LinkLoad(dst, None)
        return LinkLoad(
            dst, None, nic_link(dst, link.switch_id), ((link.switch_id, link.egress_port), (dst, None))
        )
    next_switch = path[index + 1].switch_id if index < last else None
    far_end, reverse, ends = None, None, None
    if next_switch is not None:
        far_end, ingress_port = f"switch {next_switch}", summary.hops[index].ingress_port
        reverse = None if ingress_port is None else Link(next_switch, ingress_port)
        ends = None if source is None else ((source, link.egress_port), (next_switch, ingress_port))
    if not index:
        return LinkLoad(far_end, None, reverse, ends)
    if link.switch_id is None:
        return LinkLoad(None, ("unnamed", (index, dst)))
    going_up = 2 * index <= last or not summary.path_complete or next_switch is None
    return LinkLoad(far_end, ("out of", link.switch_id) if going_up else ("into", next_switch), reverse, ends)
