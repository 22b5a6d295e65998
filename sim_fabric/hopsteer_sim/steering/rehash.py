"""Blind rehashing, after PLB (SIGCOMM 2022): a QP that stays congested takes a random new port.

PLB counts ECN marks. DCQCN all but stops them, and the other controls have none, so the sign of
congestion here is one that any sender has: a rate well under its share of its own NIC.
"""

from functools import partial

import numpy as np

from hopsteer_runtime.units import MS_NS
from hopsteer_sim.engines._ecmp import PORTS
from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World

_SLOW_SHARE = 0.7
_SLOW_TICKS = 3


class _Watch:
    def __init__(self, world: World, job: Job) -> None:
        self.job = job
        self._world = world
        self._line_gbps = world.fabric.link_gbps[world.fabric.first_links_from(job.src)]
        self._nics = np.unique(job.src, return_inverse=True)[1]
        self._busy_ns, self._bytes, self._slow_ticks = np.zeros((3, len(job.slots)), dtype=np.int64)

    def slow_slots(self) -> list[int]:
        rows, now_ns = self._world.engine.queue_pairs(self.job.slots), self._world.engine.now_ns
        busy_ns = rows["busy_ns"] + np.where(
            rows["finish_ns"] < 0, np.maximum(0, now_ns - rows["start_ns"]), 0
        )
        lately_ns, lately_bytes = busy_ns - self._busy_ns, rows["delivered_bytes"] - self._bytes
        self._busy_ns, self._bytes = busy_ns, rows["delivered_bytes"]
        sharers = np.bincount(self._nics, lately_ns > 0)[self._nics]
        is_slow = 8 * lately_bytes * sharers < _SLOW_SHARE * self._line_gbps * lately_ns
        self._slow_ticks = np.where(lately_ns > 0, (self._slow_ticks + 1) * is_slow, self._slow_ticks)
        due = self._slow_ticks >= _SLOW_TICKS
        self._slow_ticks[due] = 0
        slots: list[int] = self.job.slots[due].tolist()
        return slots


class Rehash(Steerer):
    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world
        self._rng = world.random("rehash")
        self._watches: dict[Job, _Watch] = {}
        world.timeline.every(world.scenario.control.tick_ms * MS_NS, self._tick)

    def job_started(self, job: Job) -> None:
        if job.settings.steerable:
            self._watches[job] = _Watch(self._world, job)

    def job_ended(self, job: Job) -> None:
        self._watches.pop(job, None)

    def _tick(self) -> None:
        # If every slow QP left, none would get the link to itself. PLB's senders are out of step instead.
        slots = [
            s for watch in self._watches.values() for s in watch.slow_slots() if self._rng.random() < 0.5
        ]
        if slots and self._world.timeline.cluster_ns >= self._world.scenario.control.steer_from_ms * MS_NS:
            latency_ns = self._world.scenario.control.move_latency_ms * MS_NS
            self._world.timeline.after(latency_ns, partial(self._move, slots))

    def _move(self, slots: list[int]) -> None:
        for slot in slots:
            self._world.engine.set_ports(slot, self._rng.choice(PORTS))
            self.moves_ns.append(self._world.timeline.cluster_ns)
