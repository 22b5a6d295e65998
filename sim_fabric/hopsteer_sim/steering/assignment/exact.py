"""Lowers the busiest link until HiGHS proves that no assignment has a lower one.

There is a binary variable for each path. Each round asks for an assignment that beats the last, so an
infeasible round is the proof. Limits are counts, not times, so that a seed replays.

There is no objective: with the busiest link as a continuous variable, HiGHS calls about one tiny problem
in 200 optimal where brute force does better.
"""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp
from scipy.sparse import csr_array

from hopsteer_sim.steering.assignment.problem import TOLERANCE, Problem
from hopsteer_topology.fabric import Floats

_MOST_ROUNDS = 24
_MOST_NODES = 200
_INFEASIBLE = 2


def minimise_busiest(problem: Problem) -> bool:
    """Never leaves a worse assignment. Returns whether it is proved the best among the listed paths."""
    choices = problem.choices
    counts = [len(choice.paths) for choice in choices]
    owners = np.repeat(np.arange(len(choices)), counts)
    columns = np.arange(len(owners))
    lengths = np.array([choice.paths.shape[1] for choice in choices])[owners]
    demands_gbps = np.array([choice.demand_gbps for choice in choices], dtype=float)[owners]
    links = np.concatenate([choice.paths.ravel() for choice in choices])
    loads = csr_array(
        (np.repeat(demands_gbps, lengths), (links, np.repeat(columns, lengths))),
        shape=(len(problem.capacities_gbps), len(columns)),
    )
    if not len(links):
        return True
    one_each = csr_array((np.ones(len(columns)), (owners, columns)))
    least = 0.0
    for number in range(_MOST_ROUNDS):
        busiest = problem.busiest_share()
        just_under = busiest * (1 - TOLERANCE)
        # The search is usually right, so every other round tries for the proof. The rest halve the gap.
        target = min(just_under, (least + busiest) / 2) if number % 2 else just_under
        room_gbps = target * problem.capacities_gbps - problem.forced_gbps
        result = None if room_gbps.min() < 0 else _fit(one_each, loads, room_gbps)
        if result is None or result.status == _INFEASIBLE:
            if target == just_under:
                return True
            least = target
        elif result.x is None:
            return False
        else:
            for choice, picks in zip(choices, np.split(result.x, np.cumsum(counts)[:-1]), strict=True):
                choice.taken = int(picks.argmax())
    return False


def _fit(one_each: csr_array, loads: csr_array, room_gbps: Floats) -> OptimizeResult:
    used = np.flatnonzero(np.diff(loads.indptr))
    rows, room_gbps = loads[used], room_gbps[used]
    least_gbps = np.minimum.reduceat(rows.data, rows.indptr[:-1])
    rows.data /= np.repeat(least_gbps, np.diff(rows.indptr))
    # Counting whole QPs of each link's least demand settles most proofs with no branching.
    whole = rows.floor()
    return milp(
        np.zeros(loads.shape[1]),
        integrality=1,
        bounds=Bounds(0, 1),
        constraints=[
            LinearConstraint(one_each, 1, 1),
            LinearConstraint(rows, ub=room_gbps / least_gbps),
            LinearConstraint(whole, ub=np.floor(room_gbps / least_gbps)),
        ],
        options={"node_limit": _MOST_NODES},
    )
