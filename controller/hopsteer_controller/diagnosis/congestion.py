"""Finds links with a standing or overflowing queue, and says why they have one."""

import math
from collections import Counter, deque
from collections.abc import Collection, Container, Sequence

from hopsteer_controller.diagnosis import wording
from hopsteer_controller.diagnosis.cases import Case, Casebook
from hopsteer_controller.diagnosis.episodes import Episode
from hopsteer_controller.diagnosis.health import Signal, Trouble
from hopsteer_controller.diagnosis.link_load import Group, LinkLoad
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.period import Period
from hopsteer_controller.diagnosis.queue_cases import QueueCases
from hopsteer_controller.diagnosis.rationing import is_outrun, rationed_links
from hopsteer_proto.records import Cause
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link

_ONSET_ERROR_NS = 250 * MS_NS
_WATCHED_NS = 3 * SECOND_NS
_MIN_SAMPLES = 3
_MIN_OVERFLOW_GAPS = 3
_MAX_ENDED = 1000
_FULL_SHARE = 0.3
_MOSTLY_QUEUED = 0.75
# A link this busy has no room for another QP, even with no queue.
_BUSY_SHARE = 0.8
# PFC pauses a link that drains this much slower than the congested one after it.
_PAUSED_SHARE = 0.8
# A deep queue counts even when calm minutes around it dilute its mean, if it lasted this long.
_DEEP_FACTOR = 4
_LEAST_QUEUED_NS = 50 * MS_NS
_LEAST_QUEUED_SHARE = 0.05


def _full_throughout(loads: dict[Link, LinkLoad]) -> frozenset[Link]:
    """Where a QP has moved between congested links, they may have been full in turn and not together."""
    uses = Counter(qp for load in loads.values() for qp in load.rates_bps)
    if max(uses.values(), default=1) == 1:
        return frozenset(loads)
    least_bytes = _FULL_SHARE * max(load.backlog_bytes for load in loads.values())
    return frozenset(
        link
        for link, load in loads.items()
        if (
            load.backlog_bytes >= least_bytes
            if load.queued_samples is None
            else load.queued_samples >= _MOSTLY_QUEUED * load.samples
        )
    )


class CongestionTracker:
    """A link that congests again within `remember_ns` continues its episode. `None` means always."""

    def __init__(
        self, links: LinkTable, casebook: Casebook, *, queue_bytes: int, remember_ns: int | None
    ) -> None:
        self._links = links
        self._casebook = casebook
        self._queue_bytes = queue_bytes
        self._remember_ns, self._is_live = remember_ns, remember_ns is not None
        self._cases = QueueCases(links, is_live=self._is_live)
        self._episodes: dict[Link, Episode] = {}
        self._ended: deque[Case] = deque(maxlen=_MAX_ENDED)
        # An overload's queues wander over its links, and it stays one incident for as long as it lasts.
        self._overloaded: set[Link] = set()

    def find(self, period: Period, paused: Container[Link]) -> tuple[set[Link], set[Link]]:
        """The period's congested links, and those of them that only PFC from further on holds back."""
        loads = {link: load for link, load in period.links.items() if self._is_congested(load, period)}
        if self._is_live:
            loads |= rationed_links(period, self._links, queued=loads)
        shares = {link: self._drain_share(link, load, period) for link, load in loads.items()}
        held_back = {link for link in loads if link in paused}
        # Pauses spread upstream one link at a time.
        while spread := {
            link
            for link, share in shares.items()
            if share and link not in held_back and not loads[link].buffer_drops
            for fed in loads[link].feeds
            if share < _PAUSED_SHARE * (1 if fed in held_back else min(1, shares.get(fed) or 0))
        }:
            held_back |= spread
        return set(loads), held_back

    def _drain_share(self, link: Link, load: LinkLoad, period: Period) -> float | None:
        speed_bps, drain_bps = self._links.speed_bps(link), load.drain_bps.value or load.traffic_bps
        if self._is_live:
            drain_bps = min(drain_bps, period.lasting_bps(link) or drain_bps)
        return drain_bps / speed_bps if speed_bps else None

    def judge(self, period: Period, congested: set[Link], faults: Sequence[Case], now_ns: int) -> None:
        if self._remember_ns is not None:
            over = [
                link
                for link, episode in self._episodes.items()
                if (
                    now_ns - episode.judged_ns > self._remember_ns
                    or (link in congested and episode.is_superseded_by(period.links[link]))
                )
                and link not in self._overloaded
            ]
            self._ended += self._cases.gather([self._episodes.pop(link) for link in over], faults, now_ns)[0]
        faulty = {link for case in faults if case.active for link in case.suspects}
        groups: dict[Group | None, dict[Link, LinkLoad]] = {}
        for link, load in period.links.items() if congested else ():
            if link in congested:
                groups.setdefault(load.group, {})[link] = load
        fresh = congested - self._episodes.keys()
        for group, loads in groups.items():
            full = (
                _full_throughout(loads) | self._without_room(group, loads, period, faulty)
                if group
                else frozenset()
            )
            parallel = {*loads, *self._links.alternatives(next(iter(loads)), group)} if group else ()
            used = (period.links[link] for link in parallel if link in period.links)
            senders = len({qp.src for load in used for qp in load.rates_bps})
            if period.background:  # it cannot tell which QPs have one sender
                senders = max(senders, sum(period.background(link)[0] for link in parallel))
            if (
                self._is_live
                and full
                and is_outrun(period, self._links, parallel, full=full, congested=loads)
            ):
                full = frozenset(parallel)
            for link, load in loads.items():
                if link in fresh:
                    times_ns = self._onset_ns(load, period)
                    self._episodes[link] = Episode(self._casebook.new_id(now_ns), link, group, *times_ns)
                    self._episodes[link].is_place_guessed = load.is_place_guessed
                episode = self._episodes[link]
                episode.add(load, full)
                episode.group_senders = max(episode.group_senders, senders)
                episode.last_ns, episode.judged_ns = load.last_queued_ns or period.last_ns, now_ns
        for sighting in period.sightings if fresh else ():
            for link in fresh.intersection(sighting.path):
                self._episodes[link].first_paths[sighting.qp] = sighting.path

    def _onset_ns(self, load: LinkLoad, period: Period) -> tuple[int, int]:
        """When the queue probably began, and by when it surely had."""
        certain_ns = load.first_queued_ns or period.last_ns
        if not self._is_live:
            return period.first_ns or 0, certain_ns
        began_ns = load.queue_began_ns or load.last_ns
        return began_ns, min(certain_ns, began_ns + _ONSET_ERROR_NS)

    def _without_room(
        self, group: Group, congested: Collection[Link], period: Period, faulty: set[Link]
    ) -> set[Link]:
        """The parallel links that have no queue, and yet could take no more."""
        calm = self._links.alternatives(next(iter(congested)), group).difference(congested)
        return (calm & faulty) | {
            link
            for link in calm
            if period.lasting_bps(link) >= _BUSY_SHARE * (self._links.speed_bps(link) or math.inf)
        }

    def _is_congested(self, load: LinkLoad, period: Period) -> bool:
        span_ns = min(period.last_ns - (period.first_ns or 0), 20 * SECOND_NS)
        # A plan's moves land one by one, and QPs meet for a moment on the way.
        is_passing = self._is_live and 0 < load.queued_ns < min(
            _LEAST_QUEUED_NS, _LEAST_QUEUED_SHARE * span_ns
        )
        if load.samples >= _MIN_SAMPLES and load.backlog_bytes >= self._queue_bytes and not is_passing:
            return True
        if load.buffer_drops or min(load.overflow_gaps, load.overflow_lost) >= _MIN_OVERFLOW_GAPS:
            return True
        return (
            (load.queued_samples or 0) >= _MIN_SAMPLES
            and (load.max_queue_bytes or 0) >= _DEEP_FACTOR * self._queue_bytes
            and load.queued_ns >= max(_LEAST_QUEUED_NS, _LEAST_QUEUED_SHARE * span_ns)
        )

    def watched(self, now_ns: int) -> list[Link]:
        """Those whose queue may only be ending."""
        return [link for link, episode in self._episodes.items() if now_ns - episode.judged_ns < _WATCHED_NS]

    def cases(self, faults: Sequence[Case], now_ns: int) -> tuple[list[Case], dict[Link, Trouble]]:
        """Its cases, and the reason for each queue. A queue that a fault made is no case of its own."""
        cases, owners = self._cases.gather(self._episodes.values(), faults, now_ns, are_all=True)
        self._overloaded = {
            link
            for link, case in owners.items()
            if case.cause is Cause.OVERLOAD and case.active and self._episodes[link].group
        }
        troubles = {
            link: Trouble(Signal.QUEUE, wording.queue_reason(case), case.id)
            for link, case in owners.items()
            if self._episodes[link].judged_ns == now_ns
        }
        return [*cases, *self._ended], troubles
