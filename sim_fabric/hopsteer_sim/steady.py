"""Skips intervals in which the flow engine would only repeat itself.

Agents and the controller never see a skip: their clock stands still through it.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, cycle

import numpy as np

from hopsteer_runtime.units import SECOND_NS
from hopsteer_sim.engines.flow._flow_engine import FlowEngine
from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.timeline import NEVER_NS
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World

# Longer than any wait in the agent that `is_settled` does not cover.
_QUIET_NS = 4 * SECOND_NS
_LEAST_STEPS = 8
_PHASES = 16
_TOLERANCE = 0.005


class SteadySkipper:
    def __init__(
        self,
        world: World,
        jobs: Sequence[Job],
        steerer: Steerer,
        time_left_ns: Callable[[], int],
        *,
        sprays: bool,
    ) -> None:
        assert isinstance(world.engine, FlowEngine)
        self._engine = world.engine
        self._timeline = world.timeline
        self._sprays = sprays
        # Background flows never repeat themselves.
        self._may_repeat = len(jobs) == len(world.scenario.workload)
        self._next_look_ns = 0
        self._jobs = jobs
        self._steerer = steerer
        self._time_left_ns = time_left_ns
        self._story: object = None
        self._quiet_since_ns = 0
        self._steps_before: dict[Job, int] = {}
        self._owed_ns = dict.fromkeys(jobs, 0)
        world.timeline.every(SECOND_NS // 2, self._check)

    def _check(self) -> None:
        timeline, running = self._timeline, [job for job in self._jobs if job.is_running]
        story = (len(self._steerer.moves_ns), timeline.scripted_events, running)
        if story != self._story or not self._steerer.is_settled():
            self._story, self._quiet_since_ns, self._next_look_ns = story, timeline.now_ns, 0
            self._steps_before = {job: len(job.steps_ns) for job in running}
        if timeline.now_ns - self._quiet_since_ns < _QUIET_NS:
            return
        most_ns = min(timeline.until_scripted_ns, self._time_left_ns())
        if timeline.now_ns - self._engine.changed_ns >= _QUIET_NS:
            self._skip_stillness(running, min(most_ns, self._engine.until_change_ns()))
        if not (self._may_repeat and running) or timeline.now_ns < self._next_look_ns:
            return
        # A look takes time in step with the quiet so far, so looks grow rarer.
        self._next_look_ns = timeline.now_ns + (timeline.now_ns - self._quiet_since_ns) // 8
        if all(map(self._repeats_itself, running)) and self._phases_are_known(running):
            self._skip_steps(running, min(timeline.until_scripted_ns, self._time_left_ns()))

    def _skip_stillness(self, running: list[Job], span_ns: int) -> None:
        """No rate has changed for a while, so none will before the next start or finish."""
        if 0 < span_ns < NEVER_NS // 2:
            self._engine.skip(span_ns)
            self._timeline.skipped_ns += span_ns
            for job in running:
                job.step_start_ns -= span_ns

    def _quiet_steps_ns(self, job: Job) -> Sequence[int]:
        # The first may have begun before the quiet did.
        return job.steps_ns[self._steps_before[job] + 1 :]

    def _repeats_itself(self, job: Job) -> bool:
        steps_ns = self._quiet_steps_ns(job)
        half = len(steps_ns) // 2
        earlier_ns, later_ns = sum(steps_ns[:half]), sum(steps_ns[len(steps_ns) - half :])
        return len(steps_ns) >= _LEAST_STEPS and abs(earlier_ns - later_ns) <= _TOLERANCE * later_ns

    def _phases_are_known(self, running: list[Job]) -> bool:
        """Two jobs that share a link may have missed each other so far, and be drifting toward a meeting."""
        links = {job: self._links_of(job) for job in running} if len(running) > 1 else {}
        return all(
            (not self._sprays and links[one].isdisjoint(links[other])) or self._have_met_every_way(one, other)
            for one, other in combinations(running, 2)
        )

    def _links_of(self, job: Job) -> set[int]:
        rows = self._engine.queue_pairs(job.slots)[["src", "dst", "udp_sport", "number"]].tolist()
        return {link for row in rows for link in self._engine.ecmp.path(*row)}

    def _have_met_every_way(self, one: Job, other: Job) -> bool:
        """Whether the steps to be replayed begin at every phase of the other job's, or are locked to them."""
        starts_ns, marks_ns = (
            job.step_start_ns - np.cumsum([0, *reversed(self._quiet_steps_ns(job))])[::-1]
            for job in (one, other)
        )
        starts_ns = starts_ns[len(starts_ns) // 2 :]
        starts_ns = starts_ns[(starts_ns >= marks_ns[0]) & (starts_ns < marks_ns[-1])]
        steps = np.searchsorted(marks_ns, starts_ns, "right") - 1
        offsets_ns = starts_ns - marks_ns[steps]
        phases = _PHASES * offsets_ns // np.diff(marks_ns)[steps]
        return (
            len(set(phases.tolist())) == _PHASES or 2 * len(set(offsets_ns.tolist())) <= len(offsets_ns) > 0
        )

    def _skip_steps(self, running: list[Job], most_ns: int) -> None:
        """Replays each job's latest step times. What is left of a step is owed to the next skip."""
        replayed = {job: (steps := self._quiet_steps_ns(job))[len(steps) // 2 :] for job in running}
        for job, steps_ns in replayed.items():
            mean_ns = sum(steps_ns) // len(steps_ns)
            most_ns = min(most_ns, (job.steps_left - 2) * mean_ns - self._owed_ns[job])
        if most_ns < _QUIET_NS:
            return
        for job, steps_ns in replayed.items():
            self._owed_ns[job] += most_ns
            for step_ns in cycle(steps_ns):
                if step_ns > self._owed_ns[job] or job.steps_left == 1:
                    break
                job.steps_ns.append(step_ns)
                self._owed_ns[job] -= step_ns
        # Ending on one of the first job's steps keeps a lone job's times exact.
        spare_ns = self._owed_ns[running[0]]
        self._timeline.skipped_ns += most_ns - spare_ns
        for job in running:
            self._owed_ns[job] -= spare_ns
        self._story = None
