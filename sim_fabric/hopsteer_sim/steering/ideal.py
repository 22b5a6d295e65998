"""A ceiling: single paths chosen with the simulator's true state, at once and at no cost.

The search lowers a target for the busiest link until it cannot be met. A QP on a link above the target
takes its least crowded other path and evicts a QP there, which does the same. On two tiers these are
the chains of an edge colouring. It is a search, and proves nothing where it stops short of line rate.
"""

from collections import defaultdict
from dataclasses import dataclass
from random import Random

import numpy as np

from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World
from hopsteer_topology.fabric import Floats, Ints

_MOST_PATHS = 256
_MOST_PATHS_IN_ALL = 1 << 19
_LEAST_EVICTIONS = 500
_EVICTIONS_PER_QP = 30
_SLACK = 1e-6
# A link that loses packets is taken only where there is no other.
_LOSSY_CAPACITY_SHARE = 1e-4


@dataclass(slots=True, eq=False)
class _Choice:
    slot: int
    demand_gbps: float
    ports: list[int]
    ack_port: int
    # A row for each port, without the links that all of them cross.
    paths: Ints
    taken: int = 0


class Ideal(Steerer):
    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world
        self._rng = world.random("ideal")
        self._jobs: dict[Job, None] = {}
        self._is_due = False

    def job_started(self, job: Job) -> None:
        self._jobs[job] = None
        self.fabric_changed()

    def job_ended(self, job: Job) -> None:
        del self._jobs[job]
        self.fabric_changed()

    def fabric_changed(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._world.timeline.after(0, self._assign)

    def _assign(self) -> None:
        self._is_due = False
        links = self._world.engine.links
        capacities = links["gbps"] * np.where(links["loss"] > 0, _LOSSY_CAPACITY_SHARE, 1)
        loads = np.zeros(len(links))
        choices = [choice for job in self._jobs for choice in self._choices(job, loads)]
        self._rng.shuffle(choices)
        choices.sort(key=lambda choice: -choice.demand_gbps)
        _balance([choice for choice in choices if choice.paths.size], loads, capacities, self._rng)
        for choice in choices:
            self._world.engine.set_ports(choice.slot, choice.ports[choice.taken], choice.ack_port)

    def _choices(self, job: Job, loads: Floats) -> list[_Choice]:
        """Adds to `loads` what no choice can avoid."""
        engine, loss = self._world.engine, self._world.engine.links["loss"]
        # Rates at which the job's busiest NIC would be just full.
        busiest_bytes = max(np.bincount(nics, job.sizes_bytes).max() for nics in (job.src, job.dst))
        line_gbps = self._world.fabric.link_gbps[self._world.fabric.links_from(job.src[0])].max(initial=1)
        rows = engine.queue_pairs(job.slots)[["src", "dst", "number", "udp_sport", "ack_udp_sport"]].tolist()
        choices = []
        for slot, size_bytes, (src, dst, number, port, ack_port) in zip(
            job.slots, job.sizes_bytes, rows, strict=True
        ):
            most = max(32, min(_MOST_PATHS, _MOST_PATHS_IN_ALL // len(rows))) if job.settings.steerable else 1
            ports = engine.ecmp.ports_by_path(src, dst, port, number, most=most)
            if loss[engine.ecmp.path(dst, src, ack_port, number)].any():
                back = engine.ecmp.ports_by_path(dst, src, ack_port, number, most=most)
                ack_port = back[min(back, key=lambda path: loss[list(path)].sum())]
            paths = np.array(list(ports), dtype=np.int64)
            is_forced = (paths == paths[0]).all(axis=0)
            demand_gbps = line_gbps * size_bytes / busiest_bytes
            loads[paths[0, is_forced]] += demand_gbps
            choices.append(_Choice(slot, demand_gbps, list(ports.values()), ack_port, paths[:, ~is_forced]))
        return choices


def _balance(choices: list[_Choice], loads: Floats, capacities: Floats, rng: Random) -> None:
    for choice in choices:
        shares = (loads[choice.paths] + choice.demand_gbps) / capacities[choice.paths]
        _take(choice, int((shares**4).sum(axis=1).argmin()), loads)
    while choices:
        best = [choice.taken for choice in choices]
        crossed = np.concatenate([choice.paths[choice.taken] for choice in choices])
        busiest = (loads[crossed] / capacities[crossed]).max()
        limits = capacities * max(1 + _SLACK, 0.99 * busiest)
        if busiest <= 1 + _SLACK or not _evict_until_within(limits, choices, loads, rng):
            for choice, taken in zip(choices, best, strict=True):
                choice.taken = taken
            return


def _take(choice: _Choice, index: int, loads: Floats) -> None:
    choice.taken = index
    loads[choice.paths[index]] += choice.demand_gbps


def _evict_until_within(limits: Floats, choices: list[_Choice], loads: Floats, rng: Random) -> bool:
    users: defaultdict[int, list[_Choice]] = defaultdict(list)
    for choice in choices:
        for link in choice.paths[choice.taken].tolist():
            users[link].append(choice)
    # Each link to relieve, and the QP that has just come to it and so should stay.
    crowded: list[tuple[int, _Choice | None]] = [(link, None) for link in users if loads[link] > limits[link]]
    for _ in range(_LEAST_EVICTIONS + _EVICTIONS_PER_QP * len(choices)):
        while crowded and (loads[crowded[-1][0]] <= limits[crowded[-1][0]] or not users[crowded[-1][0]]):
            crowded.pop()
        if not crowded:
            return True
        link, newcomer = crowded[-1]
        choice = rng.choice([user for user in users[link] if user is not newcomer] or users[link])
        for left in choice.paths[choice.taken].tolist():
            users[left].remove(choice)
            loads[left] -= choice.demand_gbps
        excess = (loads[choice.paths] + choice.demand_gbps) / limits[choice.paths] - 1
        costs = np.where(excess > 0, 1 + excess, 0).sum(axis=1) + 1e9 * (choice.paths == link).any(axis=1)
        _take(choice, int(rng.choice(np.flatnonzero(costs <= costs.min() + _SLACK).tolist())), loads)
        for joined in choice.paths[choice.taken].tolist():
            users[joined].append(choice)
            crowded += [(joined, choice)] * bool(loads[joined] > limits[joined])
    return False
