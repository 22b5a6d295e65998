"""The controller's part that writes to InfluxDB. It only ever queues lines, so control never waits."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from itertools import count, islice
from random import Random
from typing import TYPE_CHECKING

from hopsteer_controller.gauges.records import Rollup
from hopsteer_controller.outputs.influx import happenings
from hopsteer_controller.outputs.influx.backlog import LANES, Lane
from hopsteer_controller.outputs.influx.details import Details
from hopsteer_controller.outputs.influx.schema import Row
from hopsteer_controller.outputs.influx.summary import Summary
from hopsteer_proto.events import Event, EventKind
from hopsteer_proto.insight import InfluxStatus
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.units import MS_NS

if TYPE_CHECKING:
    from hopsteer_controller.outputs.influx.sender import Sender
    from hopsteer_controller.server.state import State

log = logging.getLogger(__name__)

_ROWS_PER_TURN, _EVENTS_PER_TURN = 64, 16
# A roll-up may hold at least this many seconds' points. If roll-ups come faster than that allows, some go by.
_LEAST_BUDGET_S = 5
# Moves, and incidents of congestion, may each add this share to the rate. A plan's moves come all at once.
_ROUTINE_SHARE, _ROUTINE_BURST_S = 0.25, 20
_LAST_WORDS_S = 2
_REST_AFTER_BUG_S = 5


class InfluxOutput:
    """`shed` counts the points that were given up, by reason."""

    def __init__(self, state: "State") -> None:
        self.shed: Counter[str] = Counter()
        self._state, self._settings = state, state.settings.influxdb
        self._sender: Sender | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._period_closed = asyncio.Event()
        self._events = state.events.subscribe([EventKind.INCIDENT, EventKind.ISOLATION, EventKind.BREAKER])
        self._last_rollup = self._last_move = 0
        self._serials = count()
        per_s = self._settings.points_per_s
        self._summary = Summary(state)
        self._details = Details(
            budget=round(per_s * max(_LEAST_BUDGET_S, state.settings.gauges.interval_s)),
            new_jobs_per_day=self._settings.new_jobs_per_day,
            shed=self.shed,
            rng=Random(),
        )
        self._rations = {
            lane: TokenBucket(per_s=per_s * _ROUTINE_SHARE, burst=per_s * _ROUTINE_SHARE * _ROUTINE_BURST_S)
            for lane in ("moves", "incidents")
        }

    @property
    def status(self) -> InfluxStatus | None:
        return self._sender.status if self._sender else None

    async def start(self) -> None:
        if self._settings.url:
            from hopsteer_controller.outputs.influx.sender import Sender

            # Prometheus sees no increase in a counter that first appears above zero.
            self.shed.update(dict.fromkeys((*LANES, "faulty_links", "new_jobs", "refused"), 0))
            self._sender = Sender(self._settings, self.shed)
            self._sender.may_act = self._state.tenure.is_held
            jobs = (self._sender.run, self._follow_events, self._follow_rollups)
            self._tasks = [asyncio.create_task(_persist(job)) for job in jobs]

    async def on_period(self, now_ns: int) -> None:
        self._period_closed.set()

    async def stop(self) -> None:
        if not self._sender:
            return
        sending, *following = self._tasks
        for task in following:
            task.cancel()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WORDS_S):
                    await self._queue_events()
                    if (rollup := self._state.gauges.latest) and rollup.number > self._last_rollup:
                        await self._queue_rollup(rollup)
                    await self._sender.flush()
        finally:
            sending.cancel()
            await asyncio.wait(self._tasks)
        if unsent := self._sender.status.queued:
            log.warning("InfluxDB %s: %d points were not written", self._settings.url, unsent)

    async def _follow_rollups(self) -> None:
        while True:
            rollup = await self._state.gauges.after(self._last_rollup)
            started_s = time.monotonic()
            points = await self._queue_rollup(rollup)
            await asyncio.sleep(started_s + points / self._settings.points_per_s - time.monotonic())

    async def _follow_events(self) -> None:
        while True:
            await self._period_closed.wait()
            self._period_closed.clear()
            await self._queue_events()

    async def _queue_rollup(self, rollup: Rollup) -> int:
        """Returns the points to wait for. With both kinds added up, a full budget would miss roll-ups."""
        assert self._sender
        own = vars(self._sender.status) | {"shed": self.shed.total(), "left_out": self._details.left_out}
        points = await self._queue_rows("summaries", self._summary.rows(rollup, own), rollup.fleet.time_ns)
        await self._queue_rows("details", self._details.rows(rollup), rollup.fleet.time_ns)
        self._last_rollup = rollup.number
        return max(points, self._details.spent)

    async def _queue_rows(self, lane: Lane, rows: Iterator[Row], time_ns: int) -> int:
        points = 0
        while batch := list(islice(rows, _ROWS_PER_TURN)):
            self._queue(lane, batch, time_ns)
            points += len(batch)
            await asyncio.sleep(0)
        return points

    async def _queue_events(self) -> None:
        for number, event in enumerate(iter(self._events.take, None), start=1):
            self._take_event(event)
            if number % _EVENTS_PER_TURN == 0:
                await asyncio.sleep(0)
        for gain in self._state.gauges.moves_after(self._last_move):
            self.shed["moves"] += gain.number - self._last_move - 1
            self._last_move = gain.number
            if self._is_within_ration("moves"):
                self._queue_event("moves", happenings.move_row(gain, self._state), gain.move.time_ns)
            if gain.number % _EVENTS_PER_TURN == 0:
                await asyncio.sleep(0)

    def _take_event(self, event: Event) -> None:
        state, time_ns = self._state, event.time_ns
        if event.gap:
            self.shed["incidents" if event.gap.kind is EventKind.INCIDENT else "isolations"] += (
                event.gap.missed or 1
            )
        elif event.isolation:
            self._queue_event("isolations", happenings.isolation_row(event.isolation, state), time_ns)
        elif event.breaker:
            self._queue_event("isolations", happenings.breaker_row(event.breaker), time_ns)
        elif event.incident and (event.incident.cause.is_fault or self._is_within_ration("incidents")):
            self._queue_event(
                "incidents", happenings.incident_row(event.incident, event.step, state), time_ns
            )

    def _is_within_ration(self, lane: Lane) -> bool:
        is_within = self._rations[lane].take(self._state.clock_ns())
        self.shed[lane] += not is_within
        return is_within

    def _queue_event(self, lane: Lane, row: Row, time_ns: int) -> None:
        """Two events with the same tags and time would be one row, so a serial fills the last six digits."""
        unique_ns = time_ns - time_ns % MS_NS + next(self._serials) % MS_NS
        self._queue(lane, [(row[0], {**row[1], "count": 1})], unique_ns)

    def _queue(self, lane: Lane, rows: list[Row], time_ns: int) -> None:
        assert self._sender
        cluster = self._settings.cluster
        lines = (table.line({**values, "cluster": cluster}, time_ns) for table, values in rows)
        self._sender.add(lane, "".join(lines))


async def _persist(job: Callable[[], Awaitable[None]]) -> None:
    """One bad record must not end the output. A job that keeps failing is logged ever more rarely."""
    for failures in count(1):
        try:
            await job()
        except Exception:
            if failures.bit_count() == 1:
                log.exception("the InfluxDB output failed, which makes %d times", failures)
            await asyncio.sleep(_REST_AFTER_BUG_S)
