"""What each route delivered and lost, and when. A route is the links that a count covers."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

from hopsteer_controller.diagnosis.period import Delivery
from hopsteer_telemetry import Link, Path, QpKey

MAX_ROUTES = 500_000

_MAX_STRETCHES = 256
_MAX_QUEUE_PAIRS = 4096


@dataclass(slots=True)
class Stretch:
    """Its packets are taken to be spread evenly over its time, so probes and data are kept apart."""

    first_ns: int
    last_ns: int
    delivered: int
    lost: int
    gaps: int
    is_probes: bool
    # When the period that brought it was closed.
    added_ns: int
    # In a slowed fleet a report is sent as soon as it has loss, which then lies at its end.
    ends_at_loss: bool = False

    @property
    def events(self) -> int:
        """Loss comes in bursts, so a gap is one event however wide."""
        return max(0, min(self.gaps, self.lost))

    def delivered_between(self, start_ns: float, end_ns: float) -> float:
        overlap_ns, span_ns = (
            min(self.last_ns, end_ns) - max(self.first_ns, start_ns),
            self.last_ns - self.first_ns,
        )
        return self.delivered * (max(0.0, overlap_ns / span_ns) if span_ns > 0 else overlap_ns >= 0)


@dataclass(slots=True)
class RouteLog:
    is_shared: bool
    stretches: list[Stretch] = field(default_factory=list)
    events: int = 0
    # The rest describe its loss.
    queue_pairs: set[QpKey] = field(default_factory=set)
    from_naks: bool = False
    queues_unseen: bool = False
    # Its links that were congested when it last lost.
    congested: frozenset[Link] = frozenset()

    def take_back(self, packets: int) -> None:
        """Packets that were counted lost have turned up."""
        for stretch in reversed(self.stretches):
            taken = min(packets, max(0, stretch.lost))
            stretch.lost, packets = stretch.lost - taken, packets - taken

    def coarsen(self) -> None:
        """Merges neighbours in the most numerous kind. Those before the first loss are a kind apart."""
        onset_ns = min((stretch.first_ns for stretch in self.stretches if stretch.gaps), default=math.inf)
        kinds: defaultdict[tuple[bool, bool], list[Stretch]] = defaultdict(list)
        for stretch in self.stretches:
            kinds[stretch.is_probes, stretch.first_ns < onset_ns].append(stretch)
        alike = max(kinds.values(), key=len)
        for one, other in zip(alike[::2], alike[1::2], strict=False):
            one.first_ns, one.last_ns = min(one.first_ns, other.first_ns), max(one.last_ns, other.last_ns)
            one.delivered, one.added_ns = one.delivered + other.delivered, other.added_ns
            one.lost, one.gaps = one.lost + other.lost, one.gaps + other.gaps
        del alike[1::2]
        self.stretches = sorted(chain(*kinds.values()), key=lambda stretch: stretch.added_ns)

    def recount(self) -> None:
        self.events = sum(stretch.events for stretch in self.stretches if stretch.gaps)


class LossEvidence:
    def __init__(self) -> None:
        self.routes: dict[Path, RouteLog] = {}
        # The links of the routes that had loss, as of the last `forget`.
        self.lossy_links: dict[Link, None] = {}
        self.shed = 0

    def add(
        self, delivery: Delivery, congested: frozenset[Link], now_ns: int, *, is_slowed: bool = False
    ) -> None:
        log = self.routes.get(delivery.links)
        if log is None:
            if len(self.routes) >= MAX_ROUTES:
                self.shed += 1
                return
            log = self.routes[delivery.links] = RouteLog(delivery.is_shared)
        if len(log.stretches) >= _MAX_STRETCHES:
            log.coarsen()
        counts = (delivery.delivered, max(0, delivery.lost), delivery.gaps)
        log.stretches.append(
            Stretch(delivery.first_ns, delivery.last_ns, *counts, delivery.is_probes, now_ns, is_slowed)
        )
        if delivery.lost < 0:
            log.take_back(-delivery.lost)
        elif delivery.lost:
            if len(log.queue_pairs) >= _MAX_QUEUE_PAIRS:  # those that have come and gone make way
                log.queue_pairs = set()
            log.queue_pairs.update(delivery.queue_pairs)
            log.from_naks |= delivery.from_naks
            log.queues_unseen, log.congested = delivery.queues_unseen, congested
        if delivery.lost:
            log.recount()

    def forget(self, *, before_ns: int, clean_before_ns: int) -> None:
        """A route that shares no link with a lossy one speaks only to faults that are yet to show."""
        self.lossy_links = {link: None for route, log in self.routes.items() if log.events for link in route}
        suspects = self.lossy_links.keys()
        for route, log in list(self.routes.items()):
            oldest_ns = clean_before_ns if suspects.isdisjoint(route) else before_ns
            if log.stretches[0].added_ns < oldest_ns:
                log.stretches = [stretch for stretch in log.stretches if stretch.added_ns >= oldest_ns]
                if not log.stretches:
                    del self.routes[route]
                elif log.events:
                    log.recount()

    def discard_crossing(self, links: Collection[Link]) -> None:
        """Forgets the loss on these links' routes."""
        unwanted = frozenset(links)
        self.routes = {
            route: log for route, log in self.routes.items() if not log.events or unwanted.isdisjoint(route)
        }
