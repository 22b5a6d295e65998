"""Two jobs collide, agents repair it, a link turns lossy, and the controller names it.

Only the events are staged. Every figure and finding is whatever the run then gives.
"""

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hopsteer_proto.client import Client
from hopsteer_proto.records import Cause, Finding
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.demo.live_controller import PERIOD_MS, live_controller
from hopsteer_sim.scenario.faults import SilentLoss
from hopsteer_sim.scenario.scenario import Scenario, bundled_scenarios, load_scenario
from hopsteer_sim.simulation import Simulation
from hopsteer_sim.workloads.job import Job

LOSS_RATE = 0.1

_STEER_FROM_S = 3
_LOSS_AT_S = 6
_LONGEST_SEARCH_S = 20
# The controller lives by the wall clock, so the simulation must not run far ahead of it.
_SPEED = 2


class JobSpeed(NamedTuple):
    name: str
    step_ns: float
    bus_bytes_per_s: float


@dataclass(frozen=True, kw_only=True)
class Chapter:
    name: Literal["collision", "repair", "loss"]
    jobs: list[JobSpeed]
    # Since the chapter began.
    moves_ns: list[int]
    findings: list[Finding]
    planted: SilentLoss | None = None


def demo_scenario() -> Scenario:
    changes = {"control.steer_from_ms": 1000 * _STEER_FROM_S, "duration_ms": 3_600_000, "skip_steady": False}
    return load_scenario(str(bundled_scenarios()["two-jobs"]), changes)


def tell_story(scenario: Scenario, seed: int, *, command: Sequence[str]) -> Generator[Chapter, None, None]:
    """`command` starts hopsteer."""
    with live_controller(scenario.build_fabric(), command) as (uplinks, client):
        stage = _Stage(Simulation(scenario, steering="full", seed=seed, reports=uplinks), client)
        stage.play_until(_STEER_FROM_S)
        yield stage.chapter("collision", since_s=0, causes=(Cause.COLLISION, Cause.OVERLOAD))
        stage.play_until(_LOSS_AT_S)
        yield stage.chapter("repair", since_s=_STEER_FROM_S, causes=())
        fault = stage.plant_loss()
        stage.play_until(_LOSS_AT_S + 2)
        stage.play_until(_LOSS_AT_S + _LONGEST_SEARCH_S, is_over=stage.loss_is_located)
        yield stage.chapter("loss", since_s=_LOSS_AT_S, causes=(Cause.SILENT_LOSS,), planted=fault)


class _Stage:
    def __init__(self, simulation: Simulation, client: Client) -> None:
        self._simulation = simulation
        self._timeline = simulation.world.timeline
        self._client = client

    def play_until(self, end_s: int, is_over: Callable[[], bool] = lambda: False) -> None:
        while self._timeline.cluster_ns < end_s * SECOND_NS and not is_over():
            started_s, pause_ns = time.monotonic(), self._timeline.cluster_ns + 100 * MS_NS
            while self._timeline.cluster_ns < min(pause_ns, end_s * SECOND_NS):
                self._simulation.advance()
            time.sleep(max(0, started_s + 0.1 / _SPEED - time.monotonic()))

    def plant_loss(self) -> SilentLoss:
        """On the uplink that the first QP is using now."""
        world = self._simulation.world
        row = world.engine.queue_pairs(self._simulation.jobs[0].slots[:1])[0]
        uplink = world.engine.ecmp.path(row["src"], row["dst"], row["udp_sport"], row["number"])[1]
        ends = dict(zip(("from", "to"), world.fabric.link_ends(uplink), strict=True))
        fault = SilentLoss.model_validate(
            ends | {"kind": "silent_loss", "rate": LOSS_RATE, "at_ms": 1000 * _LOSS_AT_S}
        )
        self._simulation.faults.add(fault)
        return fault

    def loss_is_located(self) -> bool:
        return any(f.cause is Cause.SILENT_LOSS and len(f.link_names) == 1 for f in self._client.findings())

    def chapter(
        self,
        name: Literal["collision", "repair", "loss"],
        *,
        since_s: int,
        causes: Sequence[Cause],
        planted: SilentLoss | None = None,
    ) -> Chapter:
        time.sleep(2 * PERIOD_MS / 1000)  # for the last reports to arrive and be judged
        since_ns = since_s * SECOND_NS
        return Chapter(
            name=name,
            jobs=[_speed(job) for job in self._simulation.jobs],
            moves_ns=[
                time_ns - since_ns for time_ns in self._simulation.steerer.moves_ns if time_ns >= since_ns
            ],
            findings=[finding for finding in self._client.findings() if finding.cause in causes],
            planted=planted,
        )


def _speed(job: Job) -> JobSpeed:
    steps_ns = job.steps_ns[-3:]
    step_ns = sum(steps_ns) / len(steps_ns)
    return JobSpeed(
        job.name, step_ns, (job.bus_bytes or 0) * 1e9 / (step_ns - job.settings.compute_ms * MS_NS)
    )
