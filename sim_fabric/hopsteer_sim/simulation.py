"""One run of a scenario, with one way of steering and one seed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Network
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.engines.flow._flow_engine import FlowEngine
from hopsteer_sim.faults import Faults
from hopsteer_sim.recording import Captures
from hopsteer_sim.results import Ending, RunResult, WorkloadResult
from hopsteer_sim.scenario.scenario import Scenario, TopologyFile
from hopsteer_sim.scenario.workloads import AnyJob, BackgroundFlows
from hopsteer_sim.stalls import StallWatch, find_cut
from hopsteer_sim.steady import SteadySkipper
from hopsteer_sim.steering import MODES
from hopsteer_sim.steering.hopper import Hopper
from hopsteer_sim.steering.ideal import Ideal
from hopsteer_sim.steering.rehash import Rehash
from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.timeline import NEVER_NS
from hopsteer_sim.workloads.background import Background
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World
from hopsteer_topology.fabric import Ints

if TYPE_CHECKING:
    from hopsteer_sim.steering.agents import Agents, Reports
    from hopsteer_sim.steering.controller import InProcessController

# Picoseconds must fit in 63 bits, and a double must still hold whole nanoseconds.
_LONGEST_RUN_NS = 100 * 86_400 * SECOND_NS
_LONGEST_INQUIRY_NS, _LONGEST_DOUBT_NS = 30 * SECOND_NS, 8 * SECOND_NS


class Simulation:
    """`records` readies one host's capture for `run` to write.

    `reports` takes the place of the controller that `full` would run in this process.
    `outside` takes the place of the agents, and of their captures. It is given the NICs that have traffic.
    `network` gives the NICs other addresses than the fabric's.
    """

    def __init__(
        self,
        scenario: Scenario,
        *,
        steering: str = "ecmp",
        seed: int = 1,
        records: bool = False,
        pcap_host: str | None = None,
        reports: "Reports | None" = None,
        outside: Callable[[World, Ints], Steerer] | None = None,
        network: IPv4Network | None = None,
    ) -> None:
        if steering not in MODES:
            raise ValueError(f"steering is {steering!r}; it must be one of {', '.join(MODES)}")
        if not scenario.workload:
            raise BadInputError("workload: the scenario needs one")
        has_agents = steering in ("local", "full")
        self.world = world = World(
            scenario,
            seed=seed,
            sprays=steering == "spray",
            has_agents=has_agents,
            has_pcap=records or outside is not None,
            network=network,
        )
        self._steering, self._seed = steering, seed
        self._end_ns = round(scenario.duration_ms * MS_NS) if scenario.duration_ms else None
        self.faults = Faults(world, lambda: self.steerer.fabric_changed())
        self._workloads = [self._add_workload(index) for index in range(len(scenario.workload))]
        self.jobs = [workload for workload in self._workloads if isinstance(workload, Job)]
        self._captures = Captures(world)
        self._agents: Agents | None = None
        self.controller: InProcessController | None = None
        if outside:
            self.steerer = outside(world, self._busy_nics())
        else:
            self.steerer = self._make_agents(reports) if has_agents else self._make_rival()
        if records:
            self._record(pcap_host)
        elif scenario.skip_steady and isinstance(world.engine, FlowEngine):
            SteadySkipper(world, self.jobs, self.steerer, self._time_left_ns, sprays=steering == "spray")
        self._jobs_left = len(self.jobs)
        self._stalls = StallWatch(
            world, self.jobs, self.faults, can_move=has_agents or steering in ("rehash", "hopper", "spray")
        )

    def _add_workload(self, index: int) -> Job | Background:
        workloads = self.world.scenario.workload
        settings, place = workloads[index], f"workload.{index}" if len(workloads) > 1 else "workload"
        if isinstance(settings, BackgroundFlows):
            return Background(self.world, settings, index, place)
        job = Job(self.world, settings, index, place)
        if isinstance(self.world.scenario.fabric, TopologyFile) and (
            cut := find_cut(self.world, job, can_move=True)
        ):
            raise BadInputError(f"{place}: {cut}")
        self.world.timeline.script(settings.start_ms * MS_NS, partial(self._start, job))
        return job

    def start_job(self, settings: AnyJob) -> Job:
        """Adds one in mid-run. Under steering, its hosts must be among those of the scenario's workloads."""
        job = Job(self.world, settings, len(self._workloads), "job")
        self._workloads.append(job)
        self.jobs.append(job)
        self._jobs_left += 1
        self._start(job)
        return job

    def restart_job(self, ended: Job, settings: AnyJob) -> Job:
        """Its QPs are new. Their ports are drawn as at first, since a seed fixes the NICs' choices."""
        self.world.engine.disconnect(ended.slots)
        job = Job(self.world, settings, ended.index, "job")
        self._workloads[job.index] = self.jobs[self.jobs.index(ended)] = job
        self._jobs_left += 1
        self._start(job)
        return job

    def _make_rival(self) -> Steerer:
        rival = {"rehash": Rehash, "hopper": Hopper, "ideal": Ideal}.get(self._steering)
        return rival(self.world) if rival else Steerer()

    def _make_agents(self, reports: "Reports | None") -> Steerer:
        # The other modes start faster without the agent's and the controller's modules.
        from hopsteer_sim.steering.agents import Agents
        from hopsteer_sim.steering.controller import InProcessController

        if reports is None and self._steering == "full":
            reports = self.controller = InProcessController(self.world)
        self._agents = Agents(self.world, self._busy_nics(), self._captures.take, reports)
        return self._agents

    def _busy_nics(self) -> Ints:
        nics = [(w.src, w.dst) if isinstance(w, Job) else w.nics for w in self._workloads]
        return np.unique(np.concatenate(nics, axis=None))

    def _record(self, host_name: str | None) -> None:
        first = self._workloads[0]
        default = self.world.fabric.device_name(first.dst[0] if isinstance(first, Job) else first.nics[0, 0])
        self._captures.choose_host(host_name or default)
        if self._agents is None:
            self.world.timeline.every(10 * MS_NS, self._captures.flush)

    def _start(self, job: Job) -> None:
        self.steerer.job_started(job)
        job.start_step(self.world.engine.now_ns)

    def _time_left_ns(self) -> int:
        return self._end_ns - self.world.timeline.cluster_ns if self._end_ns else NEVER_NS

    def progress(self) -> float:
        """From 0 to 1, by time or by bytes, whichever will end the run."""
        by_time = self.world.timeline.cluster_ns / self._end_ns if self._end_ns else 0.0
        shares = []
        for job in self.jobs:
            rows = self.world.engine.queue_pairs(job.slots)
            step_share = float(rows["delivered_bytes"].sum() / job.sizes_bytes.sum() % 1)
            shares.append((len(job.steps_ns) + step_share) / job.settings.iterations)
        return min(1.0, max(by_time, min(shares, default=0.0)))

    def run(self, on_pause: Callable[[], None] = lambda: None, *, pcap: BinaryIO | None = None) -> RunResult:
        """`on_pause` is called often, between stretches of the engine's work."""
        if pcap is not None:
            self._captures.write_to(pcap)
        self.world.timeline.fire_due()
        while (ending := self._ending()) is None:
            self.advance()
            on_pause()
        if self._agents:
            self._agents.finish()
        self._captures.flush()
        result = self._result(ending)
        if not self.controller:
            return result
        self.controller.catch_up()
        # A capture and background flows would go on too, at a cost that nobody asked for.
        if pcap is None and len(self.jobs) == len(self._workloads) and ending == "finished":
            self._let_controller_finish(self.controller, on_pause)
        return replace(
            result, findings=self.controller.diagnoser.findings(), isolated=self.controller.isolation.ever
        )

    def _let_controller_finish(self, controller: "InProcessController", on_pause: Callable[[], None]) -> None:
        """Agents outlive their jobs, and go on probing for a controller that has asked them to."""
        engine = self.world.engine
        end_ns = engine.now_ns + _LONGEST_INQUIRY_NS
        while controller.is_undecided(doubts_for_ns=_LONGEST_DOUBT_NS) and engine.now_ns < end_ns:
            look_ns = engine.now_ns + 100 * MS_NS
            while engine.now_ns < look_ns:
                if self._time_left_ns() <= 0:
                    controller.catch_up()
                    return
                self.advance()
            on_pause()

    def advance(self) -> None:
        """Runs the engine up to the next timer or the end of a step, and deals with that."""
        engine, timeline = self.world.engine, self.world.timeline
        engine.run_until(min(timeline.next_ns, engine.now_ns + self._time_left_ns()))
        for index in engine.take_finished_groups():
            job = self._workloads[index]
            assert isinstance(job, Job)
            job.end_step()
            if job.steps_left:
                self.steerer.step_ended(job)
            else:
                self._jobs_left -= 1
                self.steerer.job_ended(job)
        timeline.fire_due()

    def _ending(self) -> Ending | None:
        if self.jobs and not self._jobs_left:
            return "finished"
        if self._time_left_ns() <= 0 or self.world.engine.now_ns >= _LONGEST_RUN_NS:
            return "duration"
        return "stalled" if self._stalls.reason else None

    def _result(self, ending: Ending) -> RunResult:
        world = self.world
        links, nic_count = world.engine.links, world.fabric.nic_count
        shares = 8 * links["sent_bytes"] / world.fabric.link_gbps / max(1, world.engine.now_ns)
        between_switches = np.minimum(world.fabric.link_sources, world.fabric.link_targets) >= nic_count
        counters = ("data_packets", "lost_packets", "overflow_packets", "naks", "timeouts", "pauses")
        resent = sum(int(world.engine.queue_pairs(job.slots)["resent_packets"].sum()) for job in self.jobs)
        return RunResult(
            engine=world.scenario.engine,
            steering=self._steering,
            seed=self._seed,
            ending=ending,
            stalled_because=self._stalls.reason,
            cluster_ns=world.timeline.cluster_ns,
            skipped_ns=world.timeline.skipped_ns,
            workloads=[_summarise(workload) for workload in self._workloads],
            moves_ns=list(self.steerer.moves_ns),
            planned_moves=self.steerer.planned_moves,
            proved_optimal=self.steerer.proved_optimal,
            findings=[],
            counters={name: int(links[name].sum()) for name in counters} | {"resent_packets": resent},
            busiest_link_share=float(shares.max()),
            mean_link_share=float(shares[between_switches].mean()) if between_switches.any() else 0.0,
        )


def _summarise(workload: Job | Background) -> WorkloadResult:
    if isinstance(workload, Background):
        workload.collect()
        return WorkloadResult(
            name=workload.name,
            kind="background",
            flows=workload.finished,
            mean_fct_ns=workload.total_fct_ns / workload.finished if workload.finished else None,
            max_fct_ns=workload.longest_fct_ns if workload.finished else None,
        )
    times_ns = workload.completion_times_ns
    return WorkloadResult(
        name=workload.name,
        kind=workload.settings.kind,
        flows=len(times_ns),
        mean_fct_ns=float(times_ns.mean()) if len(times_ns) else None,
        max_fct_ns=int(times_ns.max()) if len(times_ns) else None,
        steps_ns=workload.steps_ns,
        compute_ns=round(workload.settings.compute_ms * MS_NS),
        bus_bytes=workload.bus_bytes,
    )
