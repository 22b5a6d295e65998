"""One period's summaries, added up by link and by path."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from hopsteer_proto.inquiry import SharedLoss
from hopsteer_proto.nic_links import nic_link, whole_path
from hopsteer_telemetry import PROBE_QP, DropReport, HopSummary, Link, Path, QpKey, QpSummary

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


class Delivery(NamedTuple):
    """Requests that crossed `links` in one stretch of time, and how many were lost.

    If it `is_shared`, each packet crossed only some of the links, and nothing says which.
    """

    links: Path
    queue_pairs: tuple[QpKey, ...]
    first_ns: int
    last_ns: int
    delivered: int
    lost: int
    gaps: int
    # Whether a sender's NAK counter gave the loss, and not the receiver's PSNs.
    from_naks: bool = False
    is_shared: bool = False
    queues_unseen: bool = False
    # The link whose full queue accounts for the loss.
    overflowed: Link | None = None

    @property
    def sent(self) -> int:
        """A sender's counter has the lost packets in it already."""
        return self.delivered + (0 if self.from_naks else self.lost)

    @property
    def is_probes(self) -> bool:
        return self.queue_pairs[0].dest_qp == PROBE_QP


class Sighting(NamedTuple):
    qp: QpKey
    udp_sport: int
    # With the sender's own link.
    path: Path
    first_ns: int
    last_ns: int


class Period:
    def __init__(self, *, queue_bytes: int, lossless: bool) -> None:
        self.links: dict[Link, LinkLoad] = {}
        self.deliveries: list[Delivery] = []
        self.sightings: list[Sighting] = []
        # Sightings from before the period, which were not picked at the time.
        self.recalled: list[Sighting] = []
        # Where it lacks some QPs' rows, this gives a link's QPs and their rate in all.
        self.background: Callable[[Link], tuple[int, float]] | None = None
        self.first_ns: int | None = None
        self.last_ns = 0
        self._covered_ns: Counter[QpKey] = Counter()
        self._queue_bytes = queue_bytes
        self._lossless = lossless
        self._paths: dict[tuple[QpKey, int | None], Path] | None = None

    def add(self, summary: QpSummary) -> None:
        if summary.echoed:
            summary = summary.as_forward(summary.peer_qp or 0, summary.udp_sport)
        path = whole_path(summary.qp.src, summary.path)
        if not path:
            return
        self._cover(summary.first_ns, summary.last_ns)
        if summary.samples:  # a sender's counters name a path without having seen it
            self._add_load(summary, path)
            self.sightings.append(
                Sighting(summary.qp, summary.udp_sport, path, summary.first_ns, summary.last_ns)
            )
        if summary.lost is not None:
            self._add_delivery(summary, path, summary.lost)

    def recall(self, summary: QpSummary) -> None:
        if path := whole_path(summary.qp.src, summary.path):
            self.recalled.append(
                Sighting(summary.qp, summary.udp_sport, path, summary.first_ns, summary.last_ns)
            )
            if summary.lost == 0:
                self._add_delivery(summary, path, 0)

    @property
    def is_partial(self) -> bool:
        return self.background is not None

    def fill_out(self, background: Callable[[Link], tuple[int, float]]) -> None:
        self.background = background
        for link, load in self.links.items():
            load.sharers = background(link)[0]

    def _cover(self, first_ns: int, last_ns: int) -> None:
        self.first_ns = first_ns if self.first_ns is None else min(self.first_ns, first_ns)
        self.last_ns = max(self.last_ns, last_ns)

    def add_sample(self, load: LinkLoad, summary: QpSummary) -> None:
        """The summary's one hop is the switch that feeds the load's link."""
        if summary.samples:
            self._cover(summary.first_ns, summary.last_ns)
            load.add_traffic(summary, summary.rate_bps or 0.0)
            load.add_hop(summary, summary.hops[0], summary.rate_bps or 0.0, self._queue_bytes)

    def add_buffer_drop(self, load: LinkLoad, drop: DropReport) -> None:
        self._cover(drop.first_ns, drop.last_ns)
        load.buffer_drops.append(drop)
        load.first_queued_ns = min(load.first_queued_ns or drop.first_ns, drop.first_ns)
        load.queue_began_ns = min(load.queue_began_ns or drop.first_ns, drop.first_ns)
        load.last_queued_ns = max(load.last_queued_ns, drop.last_ns)
        if drop.qp and drop.qp.dest_qp != PROBE_QP:
            load.rates_bps.setdefault(drop.qp, 0.0)
            load.sending_bps.setdefault(drop.qp, math.inf)
            load.hash_inputs.add((drop.qp.src, drop.qp.dst, drop.udp_sport or 0))

    def path_of(self, qp: QpKey, udp_sport: int | None) -> Path:
        """Empty if none was seen. It is for a period that has had all its summaries."""
        if self._paths is None:
            self._paths = {(seen.qp, seen.udp_sport): seen.path for seen in self.sightings}
        return self._paths.get((qp, udp_sport), ())

    def add_shared(self, loss: SharedLoss, now_ns: int) -> None:
        links = {link: None for qp, path in loss.uses for link in whole_path(qp.src, path)}
        end_ns, queue_pairs = now_ns - loss.ago_ns, tuple(use.qp for use in loss.uses)
        counts = (loss.packets, loss.naks, loss.naks)
        self.deliveries.append(
            Delivery(
                tuple(links),
                queue_pairs,
                end_ns - loss.span_ns,
                end_ns,
                *counts,
                from_naks=True,
                is_shared=True,
            )
        )

    def lasting_bps(self, link: Link) -> float:
        """Unlike a load's `traffic_bps`, it does not add up QPs that were on the link in turn."""
        load = self.links.get(link)
        if self.background and not (load and load.is_one_hop):
            return self.background(link)[1]
        if load is None or load.is_one_hop:  # one switch cannot tell where else its QPs have been
            return load.traffic_bps if load else 0
        return sum(bits * 1e9 / self._covered_ns[qp] for qp, bits in load.carried_bits.items() if bits)

    def _add_load(self, summary: QpSummary, path: Path) -> None:
        self._covered_ns[summary.qp] += summary.last_ns - summary.first_ns
        rate_bps = summary.rate_bps or 0.0
        for index, link in enumerate(path):
            load = self.links.get(link)
            if load is None:
                load = self.links[link] = _new_load(summary, path, index)
            load.add_traffic(summary, rate_bps)
            if index and load.add_hop(summary, summary.hops[index - 1], rate_bps, self._queue_bytes):
                load.feeds.update(path[index + 1 : index + 2])

    def _add_delivery(self, summary: QpSummary, path: Path, lost: int) -> None:
        hop = summary.overflowing_hop(self._queue_bytes) if lost and not self._lossless else None
        overflowed = None if hop is None else path[hop + 1]
        if overflowed in self.links:
            self.links[overflowed].overflow_lost += lost
            self.links[overflowed].overflow_gaps += summary.gaps
        self.deliveries.append(
            Delivery(
                path,
                (summary.qp,),
                summary.first_ns,
                summary.last_ns,
                summary.requests,
                lost,
                summary.gaps,
                from_naks=not summary.packets and bool(summary.requests),
                queues_unseen=lost > 0
                and summary.samples > 0
                and summary.hops[0].max_backlog_bytes(0) is None,
                overflowed=overflowed,
            )
        )


def _new_load(summary: QpSummary, path: Path, index: int) -> LinkLoad:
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
