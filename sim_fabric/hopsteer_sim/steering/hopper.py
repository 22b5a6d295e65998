"""After Hopper (arXiv 2506.08132): a QP whose round trip is long probes two ports, and takes a better one.

Hopper decides once a round trip, and moves at once. Here a move takes as long as an agent's, so both the
length of a round and the chance of probing in it are settings.
"""

from functools import partial

import numpy as np

from hopsteer_runtime.units import MS_NS
from hopsteer_sim.engines._ecmp import PORTS
from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World
from hopsteer_topology.fabric import Floats, Ints

_PROBES = 2


class _Watch:
    def __init__(self, world: World, job: Job) -> None:
        self.job = job
        self.base_ns = world.engine.round_trips_ns(job.slots, idle=True)
        self.smoothed_ns = np.zeros(len(job.slots))
        self.is_moving = np.zeros(len(job.slots), dtype=np.bool_)


class Hopper(Steerer):
    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world
        self._settings = world.scenario.rivals
        self._timeout_ns = world.scenario.transport.timeout_ms * MS_NS
        self._rng = np.random.default_rng(world.random("hopper").getrandbits(64))
        self._watches: dict[Job, _Watch] = {}
        world.timeline.every(self._settings.hopper_round_ms * MS_NS, self._end_round)

    def job_started(self, job: Job) -> None:
        if job.settings.steerable:
            self._watches[job] = _Watch(self._world, job)

    def job_ended(self, job: Job) -> None:
        self._watches.pop(job, None)

    def _end_round(self) -> None:
        engine, settings = self._world.engine, self._settings
        may_steer = self._world.timeline.cluster_ns >= self._world.scenario.control.steer_from_ms * MS_NS
        for job, watch in self._watches.items():
            rows = engine.queue_pairs(job.slots)
            is_sending = (rows["finish_ns"] < 0) & (rows["start_ns"] <= engine.now_ns)
            indices = np.flatnonzero(is_sending & ~watch.is_moving)
            # A sender learns of a dead path by its timeout.
            samples_ns = np.minimum(engine.round_trips_ns(job.slots[indices]), self._timeout_ns)
            watch.base_ns[indices] = np.minimum(watch.base_ns[indices], samples_ns)
            before_ns = np.maximum(watch.smoothed_ns[indices], watch.base_ns[indices])
            watch.smoothed_ns[indices] = before_ns + settings.hopper_smoothing * (samples_ns - before_ns)
            is_due = watch.smoothed_ns[indices] > settings.hopper_slow_multiple * watch.base_ns[indices]
            is_due &= self._rng.random(len(indices)) < settings.hopper_chance
            if may_steer and is_due.any():
                self._probe(watch, indices[is_due], samples_ns[is_due])

    def _probe(self, watch: _Watch, indices: Ints, samples_ns: Floats) -> None:
        ports = self._rng.integers(PORTS.start, PORTS.stop, (len(indices), _PROBES))
        slots = np.repeat(watch.job.slots[indices], _PROBES)
        answers_ns = self._world.engine.round_trips_ns(slots, ports.ravel()).reshape(ports.shape)
        best_ns = answers_ns.min(axis=1)
        latency_ns = self._world.scenario.control.move_latency_ms * MS_NS
        for at in np.flatnonzero(best_ns < self._settings.hopper_better_share * samples_ns):
            # The better probe is the first back, and the QP's own packet takes longer still.
            known_ns = samples_ns[at]
            # On a dead path there is nothing to overtake.
            hold_ns = samples_ns[at] - best_ns[at] if samples_ns[at] < self._timeout_ns else 0
            watch.is_moving[indices[at]] = True
            move = partial(self._move, watch, indices[at], ports[at, answers_ns[at].argmin()])
            self._world.timeline.after(known_ns + hold_ns + latency_ns, move)

    def _move(self, watch: _Watch, index: int, port: int) -> None:
        if watch.job in self._watches:
            self._world.engine.set_ports(watch.job.slots[index], port)
            watch.is_moving[index], watch.smoothed_ns[index] = False, 0
            self.moves_ns.append(self._world.timeline.cluster_ns)
