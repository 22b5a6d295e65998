"""What happens once a period: the diagnosis closes, and each part of the controller has its turn."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from hopsteer_controller.events import incident_steps
from hopsteer_controller.server.state import State
from hopsteer_controller.slices import run_in_turns
from hopsteer_proto.events import IncidentStep
from hopsteer_proto.records import LinkChange

log = logging.getLogger(__name__)

_WARNED_OF = (IncidentStep.OPENED, IncidentStep.SHARPENED)


class Periods:
    def __init__(self, state: State) -> None:
        self._state = state
        self._findings = {finding.id: finding for finding in state.diagnoser.findings()}
        self._shed = dict(state.diagnoser.shed)
        self._failures: Counter[str] = Counter()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._state.settings.period_ms / 1000)
            if self._state.tenure.is_held():
                await self.close(self._state.clock_ns())

    async def close(self, now_ns: int) -> None:
        state, began_ns = self._state, time.monotonic_ns()
        changes: list[LinkChange] = []
        with self._alone("the diagnosis"):
            await run_in_turns(state.diagnoser.closing(now_ns, changes), is_awaited=True)
        with self._alone("publishing events"):
            self._publish(changes)
        with self._alone("recording link changes"):
            state.history.note_changes(changes)
        for part in state.parts:
            with self._alone(type(part).__name__):
                await part.on_period(now_ns)
        with self._alone("planning"):
            if state.planning:
                avoided = [*state.diagnoser.links_to_avoid(), *state.isolation.isolated_links()]
                state.planning.start_round(list(dict.fromkeys(avoided)), now_ns)
        with self._alone("advising agents"):
            state.inquiry.advise(state.isolation.isolated_links(), now_ns)
        state.gauges.note_period_time(time.monotonic_ns() - began_ns)

    def _publish(self, changes: list[LinkChange]) -> None:
        diagnoser, events = self._state.diagnoser, self._state.events
        # Incidents go first, since link changes refer to them.
        before, self._findings = self._findings, {finding.id: finding for finding in diagnoser.findings()}
        for finding, step in incident_steps(before, self._findings.values()):
            events.publish(finding, step)
            if step in _WARNED_OF:
                log.warning("%s", finding.description)
        for change in changes:
            events.publish(change)
        if diagnoser.shed != self._shed:
            self._shed = dict(diagnoser.shed)
            log.warning("tables are full; shed so far: %s", self._shed)

    @contextmanager
    def _alone(self, step: str) -> Iterator[None]:
        """A step that fails stops no other. One that keeps failing is logged ever more rarely."""
        try:
            yield
        except Exception:
            self._failures[step] += 1
            if self._failures[step].bit_count() == 1:
                log.exception("%s failed, which makes %d periods", step, self._failures[step])
