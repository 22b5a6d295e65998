"""Two jobs collide and agents repair it. The controller names a lossy link, isolates a host and places a job.

Only the events are staged. Every figure and finding is whatever the run then gives.
"""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hopsteer_proto.isolations import Isolation
from hopsteer_proto.placements import Placement
from hopsteer_proto.records import Cause, Finding
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.demo.live_controller import PERIOD_MS, live_controller
from hopsteer_sim.demo.plot import LONGEST_SEARCH_S, NEW_JOB, Plot
from hopsteer_sim.demo.records import DemoFault
from hopsteer_sim.demo.stage import Stage
from hopsteer_sim.scenario.faults import SilentLoss
from hopsteer_sim.scenario.scenario import Scenario, bundled_scenarios, load_scenario
from hopsteer_sim.simulation import Simulation
from hopsteer_sim.workloads.job import Job

_NEW_JOB_NODES = 8
_STEER_FROM_S = 3
_LOSS_AT_S = 6
# For roll-ups that hold the new job.
_LAST_WRITES_S = 3
# The controller lives by the wall clock. It locates loss by when packets crossed, so from then on the
# simulation must not run ahead of it.
_SPEED_BEFORE_LOSS = 2
_SLICE_NS = 100 * MS_NS

ChapterName = Literal["collision", "repair", "loss", "isolation", "placement"]


class JobSpeed(NamedTuple):
    name: str
    step_ns: float
    bus_bytes_per_s: float


@dataclass(frozen=True, kw_only=True)
class Chapter:
    name: ChapterName
    jobs: list[JobSpeed]
    # Since the chapter began.
    moves_ns: list[int]
    findings: list[Finding]
    planted: SilentLoss | None = None
    isolations: Sequence[Isolation] = ()
    placement: Placement | None = None


def demo_scenario() -> Scenario:
    changes = {"control.steer_from_ms": 1000 * _STEER_FROM_S, "duration_ms": 3_600_000, "skip_steady": False}
    return load_scenario(str(bundled_scenarios()["two-jobs"]), changes)


def tell_story(
    scenario: Scenario, seed: int, changes: Mapping[str, object]
) -> Generator[Chapter, None, None]:
    """`changes` are the controller's settings, by dotted key."""
    with live_controller(scenario, changes) as live:
        simulation = Simulation(scenario, steering="full", seed=seed, reports=live.uplinks)
        stage = Stage(simulation, live.client, on_line=lambda line: None)
        teller, first_job = _Teller(stage), simulation.jobs[0]
        teller.play(_STEER_FROM_S)
        yield teller.end_chapter("collision", Cause.COLLISION, Cause.OVERLOAD)
        teller.play(_LOSS_AT_S - _STEER_FROM_S)
        yield teller.end_chapter("repair")
        plot = Plot(stage, first_job)
        yield teller.follow_loss("loss", plot.spoil_uplink(), plot.loss_is_located)
        yield teller.follow_loss("isolation", plot.spoil_host_link(), plot.host_is_isolated)
        teller.end_jobs()
        placement = live.client.place(_NEW_JOB_NODES, free=simulation.world.fabric.hosts)
        stage.jobs.start(first_job.settings, name=NEW_JOB, hosts=",".join(placement.nodes))
        teller.play(0.4)
        yield replace(teller.end_chapter("placement"), placement=placement)
        if "influxdb.url" in changes:
            teller.play(_LAST_WRITES_S)


class _Teller:
    """Paces the simulation, and gathers what happens into chapters."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._timeline = stage.simulation.world.timeline
        self._told: set[int] = set()
        self._begin_chapter()

    def _begin_chapter(self) -> None:
        self._began_ns = self._timeline.cluster_ns
        self._moves_ns: list[int] = []

    def play(self, span_s: float, until: Callable[[], bool] | None = None) -> None:
        for _ in range(round(span_s * SECOND_NS / _SLICE_NS)):
            if until:
                self._stage.look()
                if until():
                    return
            started_s = time.monotonic()
            self._moves_ns += self._stage.play(_SLICE_NS)
            speed = _SPEED_BEFORE_LOSS if self._stage.now_s < _LOSS_AT_S - 1 else 1
            time.sleep(max(0, started_s + _SLICE_NS / SECOND_NS / speed - time.monotonic()))

    def follow_loss(self, name: ChapterName, fault: DemoFault, is_over: Callable[[], bool]) -> Chapter:
        keys = {"kind": "silent_loss", "from": fault.source, "to": fault.target, "rate": fault.loss_rate}
        planted = SilentLoss.model_validate(keys | {"at_ms": self._began_ns / MS_NS})
        self.play(2)
        self.play(LONGEST_SEARCH_S, until=is_over)
        return replace(self.end_chapter(name, Cause.SILENT_LOSS), planted=planted)

    def end_jobs(self) -> None:
        jobs = self._stage.jobs
        for job in jobs.running:
            jobs.end(job)
        while jobs.are_changing:
            self._stage.play(_SLICE_NS // 10)
        self._begin_chapter()

    def end_chapter(self, name: ChapterName, *causes: Cause) -> Chapter:
        stage = self._stage
        if causes:
            time.sleep(2 * PERIOD_MS / 1000)  # for the last reports to arrive and be judged
        stage.look()
        findings = [f for f in stage.findings if f.cause in causes and f.id not in self._told]
        self._told.update(finding.id for finding in findings)
        chapter = Chapter(
            name=name,
            jobs=[_speed(job) for job in stage.jobs.running],
            moves_ns=[time_ns - self._began_ns for time_ns in self._moves_ns],
            findings=findings,
            isolations=stage.isolations,
        )
        self._begin_chapter()
        return chapter


def _speed(job: Job) -> JobSpeed:
    steps_ns = job.steps_ns[-3:]
    step_ns = sum(steps_ns) / len(steps_ns)
    return JobSpeed(
        job.name, step_ns, (job.bus_bytes or 0) * 1e9 / (step_ns - job.settings.compute_ms * MS_NS)
    )
