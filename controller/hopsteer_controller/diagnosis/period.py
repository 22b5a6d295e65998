"""One period's summaries, added up by link and by path."""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from hopsteer_controller.diagnosis.link_load import LinkLoad, new_load
from hopsteer_proto.inquiry import SharedLoss
from hopsteer_proto.nic_links import whole_path
from hopsteer_telemetry import PROBE_QP, DropReport, Link, Path, QpKey, QpSummary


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
                load = self.links[link] = new_load(summary, path, index)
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
