"""The controller's part that makes the roll-ups. It works in slices, within a share of the core."""

import asyncio
import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis.period import Period
from hopsteer_controller.gauges import fleet, members
from hopsteer_controller.gauges.gains import Gains
from hopsteer_controller.gauges.queue_pairs import worst_queue_pairs
from hopsteer_controller.gauges.readings import Readings
from hopsteer_controller.gauges.records import MoveGain, Rollup
from hopsteer_controller.gauges.register import Register
from hopsteer_controller.gauges.series import RecentSeries
from hopsteer_controller.gauges.sheet import LinkList, Sheet
from hopsteer_controller.gauges.sums import Sums
from hopsteer_controller.slices import Steps, run_in_turns
from hopsteer_proto.gauges import OwnFigures
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.units import MS_NS, SECOND_NS

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

# So many seconds of its share may be spent at once.
_BURST_S = 10
_PERIODS_TIMED = 1024
# A large fleet's interval stretches until a roll-up takes this many times less than its share.
_MARGIN, _LONGEST_STRETCH_NS = 1.5, 20 * SECOND_NS


class Gauges:
    """`latest` and `sheet` are replaced together, and never changed."""

    def __init__(self, state: "State") -> None:
        self._state, settings = state, state.settings.gauges
        self.latest: Rollup | None = None
        self.register = Register(state)
        self.sheet = Sheet(self.register)
        self.series = RecentSeries(settings)
        self.gains = Gains(state)
        # Held by whoever reads the sheet in a thread.
        self.drawing = asyncio.Lock()
        self._sums = Sums(self.register)
        self._readings = Readings(state.diagnoser.columns, self.register)
        self._budget_ns = TokenBucket(
            per_s=settings.core_share * SECOND_NS, burst=settings.core_share * SECOND_NS * _BURST_S
        )
        # A roll-up falls on the period's end that is nearest to the interval's.
        self._due_after_ns = settings.interval_s * SECOND_NS - state.settings.period_ms * MS_NS / 2
        self._rolled_ns = self._closed_ns = state.clock_ns()
        self._news: object = None
        self._period_times_ns: deque[int] = deque(maxlen=_PERIODS_TIMED)
        self._skipped_periods = self._spent_ns = self.rollup_ns = self._shed_queue_pairs = 0
        self._made = asyncio.Event()
        self._working: asyncio.Task[None] | None = None

    async def after(self, number: int) -> Rollup:
        """The latest roll-up, once its number is higher than this one. They count from 1."""
        while self.latest is None or self.latest.number <= number:
            await self._made.wait()
        return self.latest

    def moves_after(self, number: int) -> list[MoveGain]:
        """The earliest first. A jump in their numbers is what the caller came too late for."""
        return self.gains.after(number)

    @property
    def shed(self) -> dict[str, int]:
        return {"gauged_queue_pairs": self._shed_queue_pairs, "gauged_moves": self.gains.waiting.shed}

    def note_period_time(self, took_ns: int) -> None:
        self._period_times_ns.append(took_ns)

    async def start(self) -> None:
        self._rolled_ns = self._closed_ns = self._state.clock_ns()

    async def on_period(self, now_ns: int) -> None:
        began_ns, self._closed_ns = self._closed_ns, now_ns
        if (self._working and not self._working.done()) or self._budget_ns.available(now_ns) <= 0:
            self._skipped_periods += 1
            return
        steps = self._take(self._state.diagnoser.last_period, began_ns, now_ns)
        last, self._working = self._working, asyncio.create_task(self._work(steps))
        if last:
            last.result()  # so that a bug is logged as this part's

    async def settle(self) -> None:
        """Waits until the last period has been taken in, for a caller that closes periods itself."""
        if self._working:
            await asyncio.shield(self._working)

    async def stop(self) -> None:
        if self._working:
            self._working.cancel()
            await asyncio.wait([self._working])

    async def _work(self, steps: Steps[None]) -> None:
        before = self.latest
        spent_ns = await run_in_turns(steps)
        self._budget_ns.spend(spent_ns)
        self._spent_ns += spent_ns
        if self.latest is not before:
            self.rollup_ns, self._spent_ns = self._spent_ns, 0

    def _take(self, period: Period, began_ns: int, now_ns: int) -> Steps[None]:
        state, diagnoser = self._state, self._state.diagnoser
        # Whoever isolates a host, or hears of a fault, looks for it on the map at once.
        news = (
            state.isolation.current(),
            {f.id for f in diagnoser.findings() if f.active and f.cause.is_fault},
        )
        yield from self.register.catch_up()
        yield from self._sums.add(period, set(diagnoser.links_to_avoid()), state.history.roster, now_ns)
        yield from self.gains.measure(period, began_ns, now_ns, self.register.places.subject_of)
        # In debt it would skip periods, and with them the rows that tell of trouble.
        affordable_ns = _MARGIN * self.rollup_ns / state.settings.gauges.core_share * period.is_partial
        due_after_ns = max(self._due_after_ns, min(affordable_ns, _LONGEST_STRETCH_NS))
        if news != self._news or now_ns - self._rolled_ns >= due_after_ns:
            span_ns, interval = (self._rolled_ns, now_ns), self._sums
            self._news, self._rolled_ns, self._sums = news, now_ns, Sums(self.register)
            self._shed_queue_pairs += interval.shed
            yield from self._roll(interval, period, span_ns)

    def _roll(self, interval: Sums, last: Period, span_ns: tuple[int, int]) -> Steps[None]:
        state, register, sheet = self._state, self.register, Sheet(self.register)
        isolated, readings = state.isolation.isolated_links(), self._readings if interval.is_partial else None
        yield from sheet.fill(interval, state.diagnoser, isolated, self._readings, span_ns[1])
        running = {name: job for name, job in state.history.roster.jobs.items() if name and job.shares}
        yield from sheet.add_jobs(running)
        agents = yield from fleet.agent_statuses(state)
        by_host = {host: agents[name] for host, name in state.devices.agents().items() if name in agents}
        hosts = yield from members.host_figures(state, register, sheet, by_host, readings)
        switches = yield from members.switch_figures(state, register, sheet, is_partial=interval.is_partial)
        jobs = yield from members.job_figures(state, sheet, interval, self.gains.by_job, readings)
        worst = yield from worst_queue_pairs(state, sheet, interval, last)
        tiers = fleet.tier_loads(sheet)
        yield
        figures = yield from fleet.fleet_figures(
            state,
            register,
            sheet,
            span_ns=span_ns,
            agents=agents,
            hosts=hosts,
            switches=switches,
            worst_queue_pairs=worst,
            moves=self.gains.counts,
            own=self._own_figures,
        )
        rollup = Rollup(
            number=self.latest.number + 1 if self.latest else 1,
            fleet=figures,
            tiers=tiers,
            spreads=fleet.spreads(sheet),
            links=LinkList(sheet, (sheet.healths | sheet.is_isolated).nonzero()[0]),
            switches=switches,
            hosts=hosts,
            jobs=jobs,
            job_links={job.job: LinkList(sheet, sheet.job_rows[job.job]) for job in jobs},
        )
        yield from self.series.add(rollup, sheet)
        self.latest, self.sheet = rollup, sheet
        self._made.set()
        self._made = asyncio.Event()

    def _own_figures(self) -> OwnFigures:
        state, times_ns = self._state, list(self._period_times_ns)
        self._period_times_ns.clear()
        writer = state.history.archive.writer
        return OwnFigures(
            started_ns=state.history.started_ns,
            period_ns=sum(times_ns) // len(times_ns) if times_ns else None,
            max_period_ns=max(times_ns, default=None),
            rollup_ns=self.rollup_ns,
            skipped_periods=self._skipped_periods,
            reports=state.fleet.report_totals(),
            shed=state.shed,
            unwritten=len(writer),
            store_error=writer.trouble(state.clock_ns()) or state.store.failure,
            mqtt=state.mqtt.connection,
            cpu_s=time.process_time(),
            resident_bytes=_resident_bytes(),
        )


def _resident_bytes() -> int | None:
    with suppress(OSError):  # only Linux has the file
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return None
