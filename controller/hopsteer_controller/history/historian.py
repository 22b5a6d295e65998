"""The controller's part that keeps history. It only ever queues writes, so the store cannot stall control."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from hopsteer_controller.history import allocations, chronicle, incidents, moves
from hopsteer_controller.history.listing import checked_census
from hopsteer_controller.history.roster import Roster, silence_after, silence_of
from hopsteer_controller.history.shelf import AnyShelf, Archive, Shelf
from hopsteer_controller.history.writer import BATCH_RECORDS
from hopsteer_controller.slices import run_in_turns
from hopsteer_controller.store.interface import StoreError, time_key
from hopsteer_proto.records import Drops, Health, LinkChange
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

log = logging.getLogger(__name__)

SCHEDULERS = "schedulers"
_CHANGES = "link_changes"
# The most valued first.
_TABLES = (
    SCHEDULERS,
    *incidents.TABLES[:2],
    incidents.DETAIL_TABLES[incidents.FAULTS],
    chronicle.JOBS,
    allocations.TABLES[0],
    _CHANGES,
    incidents.CONGESTION,
    chronicle.CHAPTERS,
    moves.TABLES[0],
    chronicle.FOOTPRINTS,
    incidents.DETAIL_TABLES[incidents.CONGESTION],
    allocations.TABLES[1],
    moves.TABLES[1],
)
# Congestion has its incidents, and links fall silent whenever a job pauses.
_NOTEWORTHY = (Health.DEGRADED, Health.FAILED)
_MAX_BATCHES_PER_S = 4
_TRIM_EVERY_NS = 60 * SECOND_NS
_SLOW_PERIODS = 5
_STOP_WITHIN_S = 3


class Historian:
    def __init__(self, state: "State") -> None:
        self._state, self._settings = state, state.settings.history
        self.started_ns = state.clock_ns()
        self._slow_ns = _SLOW_PERIODS * state.settings.period_ms * MS_NS
        sample_ns, capacity = round(self._settings.sample_s * SECOND_NS), self._settings.keep_records
        self.archive = archive = Archive(state.store, _TABLES)
        self.allocations = allocations.Allocations(archive, capacity=capacity)
        self.roster = Roster(
            host_at=state.subjects.host_at, silence_of=self._silence_of, patience_ns=self._slow_ns
        )
        self.chronicle = chronicle.Chronicle(
            archive, self.roster, sample_ns=sample_ns, capacity=capacity, now_ns=self.started_ns
        )
        self.incidents = incidents.IncidentLog(
            archive,
            self.roster,
            state.subjects,
            state.diagnoser.queue_pairs_hit,
            sample_ns=sample_ns,
            capacity=capacity,
        )
        self.moves = moves.MoveHistory(archive, state.names, capacity=capacity)
        self.changes = Shelf(archive, _CHANGES, LinkChange, capacity)
        self._agents: dict[str, str] = {}
        self._unlocated: Counter[tuple[str, str]] = Counter()
        self._congested: dict[Link, None] = {}
        self._surveyed_ns = self._trimmed_ns = 0
        self._fault_ids: set[int] = set()
        self._writing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self.chronicle.load()
        shelves: list[AnyShelf] = [self.changes, *self.moves.shelves, *self.allocations.shelves]
        for shelf in shelves:
            await shelf.load()
        self._state.diagnoser.restore(await self.incidents.load(), self._state.clock_ns())

    async def on_period(self, now_ns: int) -> None:
        pace = self._state.pace
        self.roster.census_interval_ns = pace.census_interval_ns * pace.is_slowed
        self.roster.forget_silent(now_ns)
        diagnoser, earlier = self._state.diagnoser, self._fault_ids
        self._fault_ids = {f.id for f in diagnoser.findings() if f.active and f.cause.is_fault}
        if now_ns - self._surveyed_ns >= self._slow_ns:
            self._survey(diagnoser.drops(), now_ns)
        elif self._fault_ids - earlier:  # so that an incident is stored with its drops from the first
            self.incidents.note_drops(diagnoser.drops())
        self.incidents.note_queues(
            diagnoser.link_statuses(self._congested if self._fault_ids else (), now_ns)
        )
        self.incidents.advance(diagnoser.findings(), now_ns)
        sampling = self.chronicle.advance(lambda: self._agents, self._unlocated, now_ns)
        await run_in_turns(sampling, is_awaited=True)
        if self._writing is None or self._writing.done():
            last, self._writing = self._writing, asyncio.create_task(self._write(now_ns))
            if last:
                last.result()  # so that a bug is logged as this part's

    async def stop(self) -> None:
        self.incidents.write_all(self._state.clock_ns())
        self.chronicle.write_all(self._state.clock_ns())
        self.allocations.write_all()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_WITHIN_S):
                await (self._writing or asyncio.sleep(0))
                while len(self.archive.writer) and await self.archive.writer.flush(self._state.clock_ns()):
                    pass
        if unwritten := len(self.archive.writer):
            log.error("%d records of history could not be written", unwritten)

    def take_census(
        self, agent: str, census: pb.Census, speaks_for: Callable[[str], bool], now_ns: int
    ) -> int:
        """Returns how many of its items were of other hosts' NICs. Raises MalformedReportError."""
        listing, foreign = checked_census(census, speaks_for, self.roster.numbers)
        host = self._state.devices.host_of(agent)
        self._agents[host] = agent
        self.allocations.label(host, listing, self._state.subjects.host_at, now_ns)
        self.roster.take(host, listing, now_ns)
        return foreign

    def note_changes(self, changes: Iterable[LinkChange]) -> None:
        for change in changes:
            if change.health is Health.CONGESTED:
                self._congested[change.link] = None
            else:
                self._congested.pop(change.link, None)
            if change.health in _NOTEWORTHY or change.before in _NOTEWORTHY:
                self.changes.put(f"{change.link}/{change.time_ns}", change.time_ns, change)

    def jobs_on(self, *, links: Iterable[Link] = (), hosts: Iterable[str] = ()) -> list[str]:
        hosts = list(hosts)
        labels = set(self.roster.jobs_on(list(links), hosts))
        held = (record for record in self.allocations.jobs_on(hosts) if labels.isdisjoint(record.aliases))
        return sorted(labels.union(record.job for record in held))

    def job_names(self) -> set[str]:
        allocated = (name for record in self.allocations for name in (record.job, *record.aliases))
        return {*filter(None, self.roster.jobs), *(life.job for life in self.chronicle.lives), *allocated}

    def agent_of(self, host: str) -> str:
        return self._agents.get(host, host)

    def kept_since_ns(self, now_ns: int) -> int:
        return max(0, now_ns - round(self._settings.keep_days * 86_400 * SECOND_NS))

    @property
    def shed(self) -> dict[str, int]:
        return {
            **{f"unwritten_{table}": count for table, count in self.archive.writer.shed.items()},
            **{f"unreadable_{table}": count for table, count in self.archive.unreadable.items()},
            "census_queue_pairs": self.roster.shed,
            "census_links": self.roster.numbers.shed,
            "footprints": self.chronicle.shed_footprints,
            "incidents": self.incidents.shed,
        }

    def _silence_of(self, host: str, now_ns: int) -> str | None:
        if (member := self._state.fleet.get(self._agents.get(host, host))) is None:
            return silence_of(None)
        return silence_after(now_ns - member.heard_ns, is_connected=member.streams > 0)

    def _survey(self, drops: list[Drops], now_ns: int) -> None:
        self._agents = self._state.devices.agents()
        self.incidents.note_drops(drops)
        self._unlocated = Counter()
        for record in drops:
            # Loss that is one survey old may yet be located, and is counted only if it goes on.
            if record.finding_id is None and record.first_ns < self._surveyed_ns <= record.last_ns:
                self._unlocated["job", self.roster.job_of(record.qp) or ""] += record.lost
                for address in record.qp[:2]:
                    self._unlocated["host", self._state.subjects.host_at(address) or ""] += record.lost
        self._surveyed_ns = now_ns

    async def _write(self, now_ns: int) -> None:
        writer = self.archive.writer
        while (
            await writer.flush(self._state.clock_ns())
            and len(writer) >= BATCH_RECORDS
            and not self._is_trim_due(self._state.clock_ns())
        ):
            await asyncio.sleep(1 / _MAX_BATCHES_PER_S)
        if self._is_trim_due(now_ns):
            self._trimmed_ns = now_ns
            with suppress(StoreError):  # the store shows it in `status`, and the next trim makes up for it
                await self._trim(self.kept_since_ns(now_ns))

    def _is_trim_due(self, now_ns: int) -> bool:
        return now_ns - self._trimmed_ns >= _TRIM_EVERY_NS

    async def _trim(self, before_ns: int) -> None:
        shelves: list[AnyShelf] = [self.chronicle.lives, self.changes, *self.moves.shelves]
        for shelf in (*shelves, *self.allocations.shelves):
            await shelf.trim(before_ns)
        for shelf in self.incidents.ended:
            await shelf.trim(before_ns, incidents.DETAIL_TABLES[shelf.table])
        before = time_key(max(0, before_ns - chronicle.CHAPTER_NS))
        for table in (chronicle.CHAPTERS, chronicle.FOOTPRINTS):
            await self._state.store.trim(table, before=before, keep=self._settings.keep_chapters)
