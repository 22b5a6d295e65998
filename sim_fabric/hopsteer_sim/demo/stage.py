"""What the story and the viewer can both do to the simulation, and what is then told of it."""

import time
from collections import deque
from collections.abc import Callable

from hopsteer_proto.client import Client
from hopsteer_proto.isolations import Isolation
from hopsteer_proto.records import Finding, Rule, RuleKind
from hopsteer_runtime.units import SECOND_NS, count_of, format_duration
from hopsteer_sim.demo.endless_jobs import EndlessJobs
from hopsteer_sim.demo.narrator import Narrator
from hopsteer_sim.demo.planted_faults import PlantedFaults
from hopsteer_sim.demo.records import DemoJob, DemoLine, Voice
from hopsteer_sim.simulation import Simulation

_PACE_LOOKS = 10
_SLOW_PACE = 0.8
_FREEZE = Rule(RuleKind.FREEZE, reason="steering is switched off in the demo")


class Stage:
    """`findings`, `isolations` and `steering_is_on` are the controller's, as of the last `look`."""

    def __init__(self, simulation: Simulation, client: Client, on_line: Callable[[DemoLine], None]) -> None:
        self.simulation = simulation
        self.client = client
        self.narrator = Narrator(on_line)
        self.jobs = EndlessJobs(simulation)
        self.faults = PlantedFaults(simulation, self.jobs.link_users)
        self.findings: list[Finding] = []
        self.isolations: list[Isolation] = []
        self.steering_is_on = True
        self._must_reconnect = False
        self._untold_moves = 0
        # The wall clock and the simulation's, at the last few looks.
        self._clocks_s: deque[tuple[float, float]] = deque(maxlen=_PACE_LOOKS)

    @property
    def pace(self) -> float | None:
        """Simulated seconds in a second."""
        if len(self._clocks_s) < 2:
            return None
        (first_wall_s, first_s), *_, (wall_s, last_s) = self._clocks_s
        return round((last_s - first_s) / (wall_s - first_wall_s), 2)

    @property
    def now_s(self) -> float:
        return self.simulation.world.timeline.cluster_ns / SECOND_NS

    def play(self, span_ns: int) -> list[int]:
        """Returns the times of the moves that agents made."""
        timeline, steerer = self.simulation.world.timeline, self.simulation.steerer
        end_ns = timeline.cluster_ns + span_ns
        timeline.after(span_ns, lambda: None)  # the engine runs on to the next timer
        while timeline.cluster_ns < end_ns:
            self.simulation.advance()
        self.jobs.tend()
        moves_ns = steerer.moves_ns.copy()
        steerer.moves_ns.clear()
        self._untold_moves += len(moves_ns)
        return moves_ns

    def switch_steering(self, *, is_on: bool) -> None:
        self.client.change_rules(add=[] if is_on else [_FREEZE], remove=[_FREEZE] if is_on else [])
        self.steering_is_on = is_on
        # A freeze leaves QPs on the good paths that they have, so by itself it would cost nothing.
        self._must_reconnect = not is_on and bool(self.jobs.running)

    def look(self) -> bool:
        """Catches up with the controller. Returns whether a person has frozen or isolated anything."""
        self._clocks_s.append((time.monotonic(), self.now_s))
        rules, was_on = self.client.rules(), self.steering_is_on
        self.steering_is_on = not any(
            (rule.kind, rule.host, rule.job) == (RuleKind.FREEZE, "*", "*") for rule in rules.rules
        )
        if was_on != self.steering_is_on:
            news = (
                "The fleet is frozen. QPs keep the paths that they have."
                if was_on
                else "The freeze is lifted."
            )
            self.narrator.say(Voice.CONTROLLER, news)
        # Any sooner, an agent that had yet to hear of the freeze would steer the new QPs.
        if self._must_reconnect and not rules.unacknowledged:
            self._must_reconnect = False
            for job in self.jobs.running:
                self.jobs.end(job, self.jobs.restart)
        self.findings, self.isolations = self.client.findings(), self.client.isolations()
        self.narrator.tell_findings(self.findings)
        self.narrator.tell_isolations(self.isolations)
        return was_on != self.steering_is_on or not all(each.is_automatic for each in self.isolations)

    def measure_jobs(self) -> tuple[DemoJob, ...]:
        return tuple(map(self.jobs.measure, self.jobs.running))

    def tell_speeds(self) -> None:
        speeds = [
            f"{job.name} {job.speed:.0%} ({format_duration(job.step_ns)} a step)"
            for job in self.measure_jobs()
            if job.speed is not None
        ]
        moves, self._untold_moves, pace = self._untold_moves, 0, self.pace
        sentences = [
            f"Agents made {count_of(moves, 'move')}." if moves else "",
            f"Share of full speed: {', '.join(speeds)}." if speeds else "No job has finished a step yet.",
            f"The simulation runs at {pace:.0%} of real time." if pace and pace < _SLOW_PACE else "",
        ]
        self.narrator.say(Voice.JOBS, " ".join(filter(None, sentences)))
