"""Every link with its health and figures, as queries want them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hopsteer_controller.diagnosis import wording
from hopsteer_controller.diagnosis.cases import Case
from hopsteer_controller.diagnosis.health import SEEN, HealthTable, LinkHealth, Signal, Trouble
from hopsteer_controller.diagnosis.link_facts import far_end_of
from hopsteer_controller.diagnosis.link_list import LinkList
from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.triage._board import JUDGED, Board
from hopsteer_controller.triage.kinds import HEALTHS, Figures
from hopsteer_proto.records import Health, LinkChange, LinkStatus
from hopsteer_runtime.units import format_duration
from hopsteer_telemetry import Link

_NEVER_SEEN = "no telemetry has crossed it"
_NOT_TIED = "no telemetry is tied to it"
_NO_FAULT = (Health.UNKNOWN, Health.HEALTHY, Health.CONGESTED)
_MAX_SURVEYED = 2048
_NO_FIGURES = Figures()


class NicSurvey(NamedTuple):
    has_healthy_link: Callable[[str], bool]
    # At the ends of the links that are worse than unknown.
    troubled_addresses: set[str]
    troubled_devices: set[str]


class LinkBoard:
    def __init__(self, links: LinkTable) -> None:
        self._links, self._columns = links, links.columns
        self.board = Board(links.columns)
        self.healths = HealthTable(links.columns, self.board)
        self.health_of = self.board.health_of
        self.listing = LinkList(links, self.board)

    def advance(
        self,
        faults: Sequence[Case],
        congested: Mapping[Link, Trouble],
        held_back: Iterable[Link],
        now_ns: int,
        *,
        tells_of_calm: bool,
    ) -> list[LinkChange]:
        troubles = dict.fromkeys(
            held_back, Trouble(Signal.QUEUE, "paused by a link further on", None)
        ) | dict(congested)
        for case in sorted(faults, key=lambda case: (case.is_dead and case.is_located, case.is_located)):
            # Only one of several suspects is dead, so none of them is called failed.
            signal = Signal.DEAD if case.is_dead and case.is_located else Signal.FAULT
            troubles |= dict.fromkeys(case.suspects, Trouble(signal, wording.health_reason(case), case.id))
        changes = [
            LinkChange(
                time_ns=now_ns,
                link=(link := self._columns.links[row]),
                name=self._links.named(link),
                before=before,
                health=(state := self.healths.state_at(row)).health,
                reason=state.reason,
                finding_id=state.finding_id,
            )
            for row, before in self.healths.advance(troubles, now_ns, tells_of_calm=tells_of_calm)
        ]
        self.listing.catch_up()
        return changes

    def mention(self, links: Iterable[Link]) -> None:
        """Lists links that a finding names without blaming them, so that they can be asked about."""
        for row in map(self._columns.row_for, links):
            if row >= 0:
                self.board.set_listed(row, JUDGED, True)

    def judged(self, start: int) -> list[Link]:
        """Those that have ever had a health, in the order of their first, from this place on."""
        return [self._columns.links[row] for row in self.board.judged[start:]]

    def survey_nics(self) -> NicSurvey | None:
        """`None` for a fleet small enough to be looked at link by link, or with too much trouble."""
        if not self._links.is_partial:
            return None
        healthy, rows = self.board.nic_summary()
        if len(rows) > _MAX_SURVEYED:
            return None
        troubled, number_of = [self._columns.links[row] for row in rows], self._columns.address_number
        return NicSurvey(
            lambda address: 0 <= (number := number_of(address)) < len(healthy) and bool(healthy[number]),
            {address for address in map(self._links.nic_on, troubled) if address},
            {end for name in map(self._links.named, troubled) if name for end in name[:2]},
        )

    def counts(self, now_ns: int) -> tuple[dict[Health, int], int]:
        """The links of each health, and how many telemetry has crossed lately."""
        known = self.board.counts()[1:]
        return dict(
            zip(HEALTHS, [self.listing.count() - sum(known), *known], strict=True)
        ), self.board.seen_lately

    def statuses(self, links: Iterable[Link], now_ns: int) -> list[LinkStatus]:
        return [self._status(link, now_ns) for link in links]

    def _status(self, link: Link, now_ns: int) -> LinkStatus:
        row, entry, names = self._columns.row_of(link), self._links.entries.get(link), self._links.names
        figures = self._columns.figures(row) if row >= 0 else _NO_FIGURES
        state = self.healths.state_at(row) if row >= 0 else LinkHealth()
        seen_ns = entry.seen_ns if entry else figures.seen_ns
        health, reason, age_ns = state.health, state.reason, max(0, now_ns - seen_ns) if seen_ns else 0
        if health is Health.HEALTHY and reason == SEEN:
            reason = ""
        if health in _NO_FAULT and not seen_ns:
            health, reason = Health.UNKNOWN, _NOT_TIED if names and names.is_on_paper(link) else _NEVER_SEEN
        elif health in _NO_FAULT and age_ns > self.healths.unknown_after_ns:
            health, reason = Health.UNKNOWN, f"no telemetry for {format_duration(age_ns)}"
        shown = _figures_of(entry.load) if entry else figures if seen_ns else _NO_FIGURES
        name = (
            names.name_at(figures.stated) if names and figures.stated is not None else self._links.named(link)
        )
        built_bps = names.speed_bps(link) if names and figures.stated is None else figures.built_bps
        return LinkStatus(
            link=link,
            name=name,
            far_end=entry.load.far_end if entry else far_end_of(shown),
            health=health,
            reason=reason,
            age_ns=age_ns,
            queue_pairs=shown.queue_pairs,
            traffic_bps=shown.throughput_bps or shown.rate_bps or None,
            mean_queue_bytes=shown.mean_queue_bytes,
            max_queue_bytes=shown.max_queue_bytes,
            mean_delay_ns=shown.mean_delay_ns,
            is_unseen=not seen_ns,
            since_ns=state.since_ns,
            finding_id=state.finding_id,
            speed_bps=shown.speed_bps or built_bps or None,
        )


def _figures_of(load: LinkLoad) -> Figures:
    return _NO_FIGURES._replace(
        queue_pairs=len(load.rates_bps),
        rate_bps=load.traffic_bps,
        speed_bps=load.speed_bps,
        mean_queue_bytes=load.queue_bytes.value,
        max_queue_bytes=load.max_queue_bytes,
        mean_delay_ns=load.delay_ns.value,
    )
