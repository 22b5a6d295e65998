"""Blind rehashing, after PLB (SIGCOMM 2022): a QP that stays congested takes a random new port.

PLB counts ECN marks. DCQCN all but stops them, and the other controls have none, so the sign of
congestion here is one that any sender has: a rate well under its share of its own NIC.

On a full fabric blind moves seldom clear every collision, and QPs that keep trying keep making worse
ones. So a job first explores, aiming at a link for each QP, and then settles for a lower share.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from hopsteer_runtime.units import MS_NS
from hopsteer_sim.engines._ecmp import PORTS
from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World
from hopsteer_topology.fabric import Floats, Ints


class _Watch:
    def __init__(self, world: World, job: Job) -> None:
        self.job = job
        self._world = world
        self._settings = world.scenario.rivals
        start_ns = max(world.timeline.cluster_ns, world.scenario.control.steer_from_ms * MS_NS)
        self._explore_until_ns = start_ns + self._settings.rehash_explore_ms * MS_NS
        self._line_gbps = world.fabric.link_gbps[world.fabric.first_links_from(job.src)]
        self._nics = np.unique(job.src, return_inverse=True)[1]
        self._port_counts = np.bincount(world.fabric.link_sources)[job.src]
        self._busy_ns, self._bytes, self._slow_rounds = np.zeros((3, len(job.slots)), dtype=np.int64)
        self._shares: Floats = np.ones(len(job.slots))
        self._has_run_well = np.zeros(len(job.slots), dtype=np.bool_)
        self.is_moving = np.zeros(len(job.slots), dtype=np.bool_)

    def end_round(self, rng: np.random.Generator) -> Ints:
        """Returns the indices of the QPs that want a new port."""
        settings = self._settings
        shares, was_busy = self._measure()
        explores = self._world.timeline.cluster_ns < self._explore_until_ns
        is_slow = shares < (settings.rehash_explore_share if explores else settings.rehash_slow_share)
        # DCQCN takes tens of milliseconds to climb back, so a slow QP that is gaining may be alone already.
        is_stuck = is_slow & (shares <= self._shares + settings.rehash_recovery_gain) & ~self.is_moving
        self._shares = np.where(was_busy, shares, self._shares)
        self._has_run_well |= was_busy & ~is_slow
        self._slow_rounds = np.where(was_busy, (self._slow_rounds + 1) * is_stuck, self._slow_rounds)
        due = np.flatnonzero(was_busy & (self._slow_rounds >= settings.rehash_slow_rounds))
        # If every slow QP left, none would get the link to itself. PLB's senders are out of step instead.
        # While exploring, the newcomer to a link leaves, and the QP that had it first seldom does.
        stays = self._has_run_well[due] & explores & (shares[due] > 0)
        chances = np.where(stays, settings.rehash_yield_chance, settings.rehash_chance)
        return due[rng.random(len(due)) < chances]

    def note_move(self, index: int) -> None:
        self.is_moving[index] = self._has_run_well[index] = False
        self._slow_rounds[index] = 0

    def _measure(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Each QP's rate while it was busy in this round, over its share of its NIC; and whether it was."""
        rows, now_ns = self._world.engine.queue_pairs(self.job.slots), self._world.engine.now_ns
        busy_ns = rows["busy_ns"] + np.where(
            rows["finish_ns"] < 0, np.maximum(0, now_ns - rows["start_ns"]), 0
        )
        lately_ns, lately_bytes = busy_ns - self._busy_ns, rows["delivered_bytes"] - self._bytes
        self._busy_ns, self._bytes = busy_ns, rows["delivered_bytes"]
        sharers = np.maximum(1, np.bincount(self._nics, lately_ns > 0)[self._nics] / self._port_counts)
        return 8 * lately_bytes * sharers / (self._line_gbps * np.maximum(1, lately_ns)), lately_ns > 0


class Rehash(Steerer):
    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world
        self._rng = np.random.default_rng(world.random("rehash").getrandbits(64))
        self._watches: dict[Job, _Watch] = {}
        # By job, the batches of moves that wait for their QPs to be idle.
        self._waiting: dict[Job, list[list[int]]] = {}
        world.timeline.every(world.scenario.rivals.rehash_round_ms * MS_NS, self._end_round)

    def job_started(self, job: Job) -> None:
        if job.settings.steerable:
            self._watches[job] = _Watch(self._world, job)

    def job_ended(self, job: Job) -> None:
        self._watches.pop(job, None)

    def step_ended(self, job: Job) -> None:
        for indices in self._waiting.pop(job, ()):
            self._move(job, indices)

    def is_settled(self) -> bool:
        return not any(watch.is_moving.any() for watch in self._watches.values())

    def _end_round(self) -> None:
        timeline, control = self._world.timeline, self._world.scenario.control
        for job, watch in self._watches.items():
            indices = watch.end_round(self._rng)
            if len(indices) and timeline.cluster_ns >= control.steer_from_ms * MS_NS:
                watch.is_moving[indices] = True
                timeline.after(
                    control.move_latency_ms * MS_NS, partial(self._await_idle, job, indices.tolist())
                )

    def _await_idle(self, job: Job, indices: list[int]) -> None:
        """A move between messages reorders nothing."""
        self._waiting.setdefault(job, []).append(indices)
        wait_ns = self._world.scenario.rivals.rehash_idle_wait_ms * MS_NS
        self._world.timeline.after(wait_ns, partial(self._move, job, indices))

    def _move(self, job: Job, indices: list[int]) -> None:
        """Empties the batch, since both the step's end and the deadline come for it."""
        while indices and job in self._watches:
            index = indices.pop()
            self._world.engine.set_ports(job.slots[index], int(self._rng.integers(PORTS.start, PORTS.stop)))
            self._watches[job].note_move(index)
            self.moves_ns.append(self._world.timeline.cluster_ns)
