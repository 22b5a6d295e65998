"""Every link with its health and figures, as queries want them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from hopsteer_controller.cabling.ties import Ties
from hopsteer_controller.diagnosis import wording
from hopsteer_controller.diagnosis.cases import Case
from hopsteer_controller.diagnosis.health import (
    SEEN,
    UNKNOWN_AFTER_NS,
    HealthTable,
    LinkHealth,
    Signal,
    Trouble,
)
from hopsteer_controller.diagnosis.link_table import MAX_LINKS, LinkTable
from hopsteer_controller.diagnosis.period import LinkLoad
from hopsteer_proto.records import Health, LinkChange, LinkStatus
from hopsteer_runtime.units import format_duration
from hopsteer_telemetry import Link

_NEVER_SEEN = "no telemetry has crossed it"
_NOT_TIED = "no telemetry is tied to it"


class LinkBoard:
    def __init__(self, links: LinkTable) -> None:
        self._links = links
        self._healths = HealthTable()
        self._sorted: list[Link] = []
        self._sorted_for = -1
        self._sorted_ties: Ties | None = None
        # The topology's links by their numbers, less those that telemetry spells another way.
        self._unseen: dict[int | None, Link] | None = None

    def advance(
        self,
        seen: Iterable[Link],
        faults: Sequence[Case],
        congested: Mapping[Link, Trouble],
        held_back: Iterable[Link],
        now_ns: int,
    ) -> list[LinkChange]:
        troubles = dict.fromkeys(
            held_back, Trouble(Signal.QUEUE, "paused by a link further on", None)
        ) | dict(congested)
        for case in sorted(faults, key=lambda case: (case.is_dead and case.is_located, case.is_located)):
            # Only one of several suspects is dead, so none of them is called failed.
            signal = Signal.DEAD if case.is_dead and case.is_located else Signal.FAULT
            troubles |= dict.fromkeys(case.suspects, Trouble(signal, wording.health_reason(case), case.id))
        known = (link for link in seen if link in self._links.entries)
        return [
            LinkChange(
                time_ns=now_ns,
                link=link,
                name=self._links.named(link),
                before=before,
                health=(state := self._healths.links[link]).health,
                reason=state.reason,
                finding_id=state.finding_id,
            )
            for link, before in self._healths.advance(known, troubles, now_ns)
        ]

    def mention(self, links: Iterable[Link]) -> None:
        """Lists links that a finding names without blaming them, so that they can be asked about."""
        for link in links:
            if len(self._healths.links) < MAX_LINKS:
                self._healths.links.setdefault(link, LinkHealth())

    def links(self) -> Sequence[Link]:
        """Those that telemetry or a fault has named, and the rest of the topology's."""
        # No link ever leaves the table. Sorting 50,000 for every page of a query would hold up reports.
        names = self._links.names
        ties = names.ties if names else None
        if self._sorted_for != len(self._healths.links) or self._sorted_ties is not ties:
            self._sorted_for, self._sorted_ties = len(self._healths.links), ties
            self._sorted = sorted({*self._healths.links, *self._of_topology()}, key=wording.link_order)
        return self._sorted

    def _of_topology(self) -> list[Link]:
        if not (names := self._links.names):
            return []
        if self._unseen is None:
            self._unseen = dict(enumerate(names.all_links()))
        for link in self._healths.links.keys() - self._sorted:
            self._unseen.pop(names.stated_index_of(link), None)
        covered = names.ties.covered
        return [
            *(link for index, link in self._unseen.items() if index not in covered),
            *names.ties.link_names,
        ]

    def judged(self, start: int) -> list[Link]:
        """Those that have ever had a health, in the order of their first, from this place on."""
        return list(islice(reversed(self._healths.links), len(self._healths.links) - start))[::-1]

    @property
    def seen_lately(self) -> int:
        return self._healths.seen_lately

    def health_of(self, link: Link) -> Health:
        return state.health if (state := self._healths.links.get(link)) else Health.UNKNOWN

    def counts(self, now_ns: int) -> tuple[dict[Health, int], int]:
        """The links of each health, and how many telemetry has crossed lately."""
        counts = {health: self._healths.counts[health] for health in Health if health is not Health.UNKNOWN}
        return {Health.UNKNOWN: len(self.links()) - sum(counts.values())} | counts, self._healths.seen_lately

    def statuses(self, links: Iterable[Link], now_ns: int) -> list[LinkStatus]:
        return [self._status(link, now_ns) for link in links]

    def _status(self, link: Link, now_ns: int) -> LinkStatus:
        entry, state = self._links.entries.get(link), self._healths.links.get(link) or LinkHealth()
        load, age_ns = (entry.load, max(0, now_ns - entry.seen_ns)) if entry else (LinkLoad(None, None), 0)
        health, reason = state.health, state.reason
        if health is Health.HEALTHY and reason == SEEN:
            reason = ""
        if health in (Health.UNKNOWN, Health.HEALTHY, Health.CONGESTED) and (
            entry is None or age_ns > UNKNOWN_AFTER_NS
        ):
            never = _NOT_TIED if self._links.names and self._links.names.is_on_paper(link) else _NEVER_SEEN
            health, reason = Health.UNKNOWN, f"no telemetry for {format_duration(age_ns)}" if entry else never
        return LinkStatus(
            link=link,
            name=self._links.named(link),
            far_end=load.far_end,
            health=health,
            reason=reason,
            age_ns=age_ns,
            queue_pairs=len(load.rates_bps),
            traffic_bps=load.traffic_bps or None,
            mean_queue_bytes=load.queue_bytes.value,
            max_queue_bytes=load.max_queue_bytes,
            mean_delay_ns=load.delay_ns.value,
            is_unseen=entry is None,
            since_ns=state.since_ns,
            finding_id=state.finding_id,
            speed_bps=self._links.speed_bps(link),
        )
