"""Watches the fleet's size and the controller's load, and tells agents and collectors their pace."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from hopsteer_controller.pace import Pace
from hopsteer_controller.server.downlinks import Downlinks
from hopsteer_controller.server.garbage import Garbage
from hopsteer_controller.server.turnstile import Turnstile
from hopsteer_controller.server.wakeups import gather_events
from hopsteer_controller.slices import is_giving_way
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.descriptors import raise_descriptor_limit
from hopsteer_runtime.units import MS_NS, SECOND_NS, count_of, format_duration

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

log = logging.getLogger(__name__)

_LOOK_EVERY_NS = 100 * MS_NS
# As long as an agent runs an errand for.
_HURRY_FOR_NS = 10 * SECOND_NS
_MAX_HURRIED = 256
_AWAITED_FOR_NS = 30 * SECOND_NS
_SPARE_DESCRIPTORS = _MANY_STREAMS = 128
_GATHER_S, _GATHER_ABOVE_STREAMS = 0.01, 512


async def watch_load(
    pace: Pace, inlet: Turnstile, count_streams: Callable[[], int], on_look: Callable[[], None] = lambda: None
) -> None:
    """Runs until cancelled. Work waits at the `inlet`, and also for as long as this wakes late."""
    limit, has_warned = raise_descriptor_limit(), False
    with closing(Garbage()) as garbage, ExitStack() as at_the_end:
        at_the_end.callback(gather_events, 0)
        while True:
            if not has_warned and (has_warned := count_streams() + _SPARE_DESCRIPTORS > limit):
                log.warning(
                    "it may open only %d files, and each agent takes one; raise the hard limit", limit
                )
            await _time_a_wait(pace, inlet)
            if pace.is_slowed or count_streams() > _MANY_STREAMS:
                garbage.tend(is_busy=is_giving_way())
            else:
                garbage.close()
            gather_events(_GATHER_S if count_streams() > _GATHER_ABOVE_STREAMS else 0)
            on_look()


async def _time_a_wait(pace: Pace, inlet: Turnstile) -> None:
    due_ns, was_overloaded = time.monotonic_ns() + _LOOK_EVERY_NS, pace.is_overloaded
    await asyncio.sleep(_LOOK_EVERY_NS / SECOND_NS)
    now_ns = time.monotonic_ns()
    pace.note_wait(max(now_ns - due_ns, inlet.longest_wait_ns(now_ns)), now_ns)
    if pace.is_overloaded and not was_overloaded:
        log.warning("overloaded: routine reports and censuses are being shed, and urgent reports kept")
    elif was_overloaded and not pace.is_overloaded:
        log.warning("no longer overloaded; shed so far: %s", dict(pace.shed))


class Pacer:
    """A Welcome may come at any time, and agents of every release take its interval."""

    def __init__(self, state: "State") -> None:
        self.collectors = Downlinks()
        self.inlet = Turnstile()
        self._state = state
        self._base = pb.Welcome()
        self._routine = self._hurried = pb.ControllerMessage(welcome=self._base)
        self._told: tuple[int, int] | None = None
        self._hurried_until_ns: dict[str, int] = {}
        self._awaiting_until_ns = state.clock_ns() + _AWAITED_FOR_NS
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        watching = watch_load(self._state.pace, self.inlet, self._count_direct, self._adjust)
        self._task = asyncio.create_task(watching)

    async def on_period(self, now_ns: int) -> None:
        for name in [name for name, until_ns in self._hurried_until_ns.items() if until_ns <= now_ns]:
            del self._hurried_until_ns[name]
            self._state.downlinks.push(name, self._routine)

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    def introduce(self, base: pb.Welcome) -> None:
        """`base` holds all of a Welcome but the pace."""
        self._base, self._told = base, None
        self._adjust()

    def welcome(self, agent: str = "") -> pb.ControllerMessage:
        return self._hurried if agent in self._hurried_until_ns else self._routine

    def interval_ns(self, agent: str) -> int:
        pace = self._state.pace
        return pace.quickest_ns if agent in self._hurried_until_ns else pace.interval_ns

    def hurry(self, agents: Iterable[str], now_ns: int) -> None:
        """Probes' results are awaited from these, and only the controller knows which rows they are."""
        for name in agents if self._state.pace.is_slowed else ():
            if name not in self._hurried_until_ns:
                if len(self._hurried_until_ns) >= _MAX_HURRIED:
                    continue
                self._state.downlinks.push(name, self._hurried)
            self._hurried_until_ns[name] = now_ns + _HURRY_FOR_NS

    def _count_direct(self) -> int:
        return len(self._state.downlinks) + len(self.collectors) - self._state.shards.agents

    def _adjust(self) -> None:
        state, pace = self._state, self._state.pace
        # Agents that are known from before a restart are about to return.
        awaited = len(state.rulebook.agent_names()) if state.clock_ns() < self._awaiting_until_ns else 0
        count = max(len(state.downlinks), awaited)
        pace.adjust(count, state.clock_ns())
        if self._told == (pace.interval_ns, pace.urgent_gap_ns):
            return
        if self._told:
            agents = count_of(count, "agent")
            log.info("with %s, routine reports come every %s", agents, format_duration(pace.interval_ns))
        self._told = pace.interval_ns, pace.urgent_gap_ns
        self._routine, self._hurried = self._compose(pace.interval_ns), self._compose(pace.quickest_ns)
        state.diagnoser.set_pace(pace.interval_ns if pace.is_slowed else 0)
        for name in state.downlinks:
            state.downlinks.push(name, self.welcome(name))
        for name in self.collectors:
            self.collectors.push(name, self._routine)

    def _compose(self, interval_ns: int) -> pb.ControllerMessage:
        pace, message = self._state.pace, pb.ControllerMessage(welcome=self._base)
        welcome = message.welcome
        welcome.report_interval_ms, welcome.takes_riders = interval_ns // MS_NS, True
        if pace.is_slowed:
            welcome.urgent_gap_ms = pace.urgent_gap_ns // MS_NS
            welcome.urgent_queue_bytes = self._state.settings.queue_bytes
            welcome.census_interval_ms = pace.census_interval_ns // MS_NS
        return message
