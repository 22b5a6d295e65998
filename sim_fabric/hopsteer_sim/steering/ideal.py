"""A ceiling: single paths chosen with the simulator's true state, at once and at no cost.

It minimises the busiest link: load over capacity, with each job asking for the rates at which its own
NICs would just keep up. A search comes first. That is proved right if it meets a bound that the NICs
set, and otherwise goes to an exact solver, unless it is too large.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from hopsteer_sim.engines._ecmp import PORTS
from hopsteer_sim.steering.assignment.polish import polish
from hopsteer_sim.steering.assignment.problem import TOLERANCE, Choice, Problem
from hopsteer_sim.steering.assignment.search import balance
from hopsteer_sim.steering.steerer import Steerer
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World
from hopsteer_topology.fabric import Floats

_LEAST_PATHS = 32
_MOST_PATHS = 1024
_MOST_PATHS_IN_ALL = 1 << 19
_MOST_EXACT_PATHS = 12_000
# A flapping link would otherwise pay for the solver and the polish at every flap.
_MOST_HARD_ASSIGNMENTS = 8
_MOST_MIRRORED_QPS = 4096
# A link that loses packets is taken only where there is no other.
_LOSSY_CAPACITY_SHARE = 1e-4


@dataclass(slots=True)
class _Qp:
    slot: int
    src: int
    dst: int
    number: int
    ack_port: int
    demand_gbps: float
    is_steerable: bool
    ports_by_path: dict[tuple[int, ...], int]


class Ideal(Steerer):
    def __init__(self, world: World) -> None:
        super().__init__()
        self.proved_optimal = True
        self._world = world
        self._ecmp = world.engine.ecmp
        self._rng = world.random("ideal")
        self._jobs: dict[Job, None] = {}
        self._is_due = False
        self._hard_left = _MOST_HARD_ASSIGNMENTS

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
        qps = [qp for job in self._jobs for qp in self._queue_pairs(job)]
        problem = _pose(qps, capacities)
        balance(problem, self._rng)
        is_proved = problem.busiest_share() <= self._least_share(qps, capacities) * (1 + TOLERANCE)
        if self._hard_left and not (is_proved and problem.busiest_share() <= 1 + TOLERANCE):
            self._hard_left -= 1
            if not is_proved:
                problem, is_proved = self._solve(qps, problem)
            polish(problem, self._rng)
        self.proved_optimal = self.proved_optimal and is_proved
        for qp, choice in zip(qps, problem.choices, strict=True):
            path, port = list(qp.ports_by_path.items())[choice.taken]
            ack_port = self._ack_port(qp, path, links["loss"], mirrors=len(qps) <= _MOST_MIRRORED_QPS)
            self._world.engine.set_ports(qp.slot, port, ack_port)

    def _queue_pairs(self, job: Job) -> list[_Qp]:
        fabric, is_steerable = self._world.fabric, job.settings.steerable
        nic_gbps = np.bincount(fabric.link_sources, fabric.link_gbps, fabric.nic_count).clip(1e-9)
        port_gbps = fabric.link_gbps[fabric.first_links_from(job.src)]
        # A NIC can use all its ports, but a QP only one.
        least_step = max(
            (job.sizes_bytes / port_gbps).max(),
            *(
                (np.bincount(nics, job.sizes_bytes)[nics] / nic_gbps[nics]).max()
                for nics in (job.src, job.dst)
            ),
        )
        columns = ["src", "dst", "number", "udp_sport", "ack_udp_sport"]
        rows = self._world.engine.queue_pairs(job.slots)[columns].tolist()
        most = max(_LEAST_PATHS, min(_MOST_PATHS, _MOST_PATHS_IN_ALL // len(rows))) if is_steerable else 1
        qps = []
        for slot, demand_gbps, row in zip(job.slots, job.sizes_bytes / least_step, rows, strict=True):
            src, dst, number, port, ack_port = row
            ports = self._ecmp.ports_by_path(src, dst, port, number, most=most)
            qps.append(_Qp(slot, src, dst, number, ack_port, demand_gbps, is_steerable, ports))
        return qps

    def _least_share(self, qps: list[_Qp], capacities: Floats) -> float:
        """No assignment does better: a QP must fit one port of each NIC, and a NIC's QPs all its ports."""
        fabric, least = self._world.fabric, 0.0
        qps = [qp for qp in qps if () not in qp.ports_by_path]
        demands = np.array([qp.demand_gbps for qp in qps])
        ends = ([qp.src for qp in qps], fabric.link_sources), ([qp.dst for qp in qps], fabric.link_targets)
        for nics, nodes in ends if qps else ():
            widest = np.zeros(nodes.max() + 1)
            np.maximum.at(widest, nodes, capacities)
            shares = np.bincount(nics, demands)[nics] / np.bincount(nodes, capacities)[nics]
            least = max(least, shares.max(), (demands / widest[nics]).max())
        return float(least)

    def _solve(self, qps: list[_Qp], searched: Problem) -> tuple[Problem, bool]:
        if sum(len(qp.ports_by_path) for qp in qps) > _MOST_EXACT_PATHS:
            return searched, False
        # The search's paths are a sample, and a proof needs them all.
        route_counts = [self._count_routes(qp) if qp.is_steerable else 1 for qp in qps]
        if sum(route_counts) > _MOST_EXACT_PATHS:
            return searched, False
        for qp, count in zip(qps, route_counts, strict=True):
            for port in PORTS:
                if len(qp.ports_by_path) >= count:
                    break
                qp.ports_by_path.setdefault(tuple(self._ecmp.path(qp.src, qp.dst, port, qp.number)), port)
        problem = _pose(qps, searched.capacities_gbps)
        for choice, found in zip(problem.choices, searched.choices, strict=True):
            choice.taken = found.taken
        # SciPy takes longer to import than most runs take.
        from hopsteer_sim.steering.assignment.exact import minimise_busiest

        return problem, minimise_busiest(problem)

    def _count_routes(self, qp: _Qp) -> int:
        ways = Counter({qp.src: 1})
        while ways and qp.dst not in ways:
            reached, ways = ways, Counter()
            for node, count in reached.items():
                for link in self._ecmp.routes.next_links(node, qp.dst):
                    ways[int(self._world.fabric.link_targets[link])] += count
        return ways[qp.dst]

    def _ack_port(self, qp: _Qp, path: tuple[int, ...], loss: Floats, *, mirrors: bool) -> int:
        """ACKs avoid loss. Those that retrace their data's path are spread as evenly as it is."""
        mirrors = mirrors and qp.is_steerable
        if not mirrors and not loss[self._ecmp.path(qp.dst, qp.src, qp.ack_port, qp.number)].any():
            return qp.ack_port
        most = max(_LEAST_PATHS, len(qp.ports_by_path)) if qp.is_steerable else 1
        ports = self._ecmp.ports_by_path(qp.dst, qp.src, qp.ack_port, qp.number, most=most)
        mirror = tuple(link ^ 1 for link in reversed(path))
        if mirror in ports and not loss[list(mirror)].any():
            return ports[mirror]
        return ports[min(ports, key=lambda back: loss[list(back)].sum())]


def _pose(qps: list[_Qp], capacities_gbps: Floats) -> Problem:
    problem = Problem([], capacities_gbps, np.zeros(len(capacities_gbps)))
    for qp in qps:
        paths = np.array(list(qp.ports_by_path), dtype=np.int64)
        is_forced = (paths == paths[0]).all(axis=0)
        problem.forced_gbps[paths[0, is_forced]] += qp.demand_gbps
        problem.choices.append(Choice(qp.demand_gbps, paths[:, ~is_forced]))
    return problem
