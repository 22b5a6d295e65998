"""The demo's jobs: they never run out, remember only their last steps, and can be restarted."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.demo.records import DemoJob
from hopsteer_sim.scenario.workloads import AnyJob
from hopsteer_sim.simulation import Simulation
from hopsteer_sim.workloads.job import Job
from hopsteer_topology.hostlist import compress_hostlist

_ENDLESS = {"iterations": 1 << 62}
_KEPT_STEPS = 64


class EndlessJobs:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._world = simulation.world
        self._sequels: dict[Job, Callable[[Job], None]] = {}
        for job in simulation.jobs:
            job.settings = job.settings.model_copy(update=_ENDLESS)

    @property
    def running(self) -> list[Job]:
        return [job for job in self._simulation.jobs if job.is_running]

    @property
    def are_changing(self) -> bool:
        return bool(self._sequels)

    def hosts_of(self, job: Job) -> list[str]:
        """In rank order."""
        nics = dict.fromkeys([*job.src.tolist(), *job.dst.tolist()])
        return list(dict.fromkeys(map(self._world.fabric.device_name, nics)))

    def paths_of(self, job: Job) -> list[Sequence[int]]:
        rows = self._world.engine.queue_pairs(job.slots)[["src", "dst", "udp_sport", "number"]].tolist()
        return [self._world.engine.ecmp.path(*row) for row in rows]

    def link_users(self) -> Counter[int]:
        """How many QPs send their data over each link now."""
        return Counter(link for job in self.running for path in self.paths_of(job) for link in path)

    def end(self, job: Job, sequel: Callable[[Job], None] = lambda job: None) -> None:
        """The job finishes its step. `sequel` may then restart it."""
        job.stop_after_step()
        self._sequels.setdefault(job, sequel)

    def start(self, settings: AnyJob, **changes: object) -> None:
        self._simulation.start_job(settings.model_copy(update=_ENDLESS | changes))

    def restart(self, ended: Job, **changes: object) -> None:
        self._simulation.restart_job(ended, ended.settings.model_copy(update=_ENDLESS | changes))

    def tend(self) -> None:
        for job in [job for job in self._sequels if not job.is_running]:
            self._sequels.pop(job)(job)
        for job in self._simulation.jobs:
            job.forget_steps(keep=_KEPT_STEPS)

    def measure(self, job: Job) -> DemoJob:
        compute_ns, step_ns = job.settings.compute_ms * MS_NS, self._recent_step_ns(job)
        return DemoJob(
            name=job.name,
            hosts=compress_hostlist(
                sorted(self.hosts_of(job), key=self._world.fabric.host_indexes.__getitem__)
            ),
            step_ns=step_ns,
            bus_bytes_per_s=step_ns and job.bus_bytes and job.bus_bytes * SECOND_NS / (step_ns - compute_ns),
            speed=step_ns and (compute_ns + self._wire_ns(job)) / step_ns,
        )

    def _recent_step_ns(self, job: Job) -> int | None:
        """A job that hangs finishes no step, so the one under way counts once it is the longer."""
        so_far_ns = self._world.engine.now_ns - job.step_start_ns
        if not job.steps_ns:
            return so_far_ns if so_far_ns > SECOND_NS + job.settings.compute_ms * MS_NS else None
        totals_ns = np.cumsum(job.steps_ns[::-1])
        count = max(1, int(np.searchsorted(totals_ns, SECOND_NS)))
        return max(int(totals_ns[count - 1]) // count, so_far_ns)

    def _wire_ns(self, job: Job) -> float:
        """How long its busiest NIC needs for a step's payload."""
        fabric = self._world.fabric
        gbps = np.bincount(fabric.link_sources, fabric.link_gbps)
        loads_bytes = (np.bincount(nics, job.sizes_bytes) for nics in (job.src, job.dst))
        return max(float((8 * load[load > 0] / gbps[np.flatnonzero(load)]).max()) for load in loads_bytes)
