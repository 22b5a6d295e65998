"""Among assignments with the same busiest link, looks for one whose step ends sooner.

Congestion control gives less to a QP that crosses more overloaded links than its neighbours do, and the
slowest QP ends the step. So this anneals an estimate of each QP's slowdown under that bias, which also
leaves few links overloaded.
"""

from random import Random

import numpy as np

from hopsteer_sim.steering.assignment.problem import TOLERANCE, Problem
from hopsteer_topology.fabric import Floats, Ints

_TRIES_PER_QP = 150
_MOST_TRIES = 20_000
_MOST_QPS = 1024
# The flow engine's fit for DCQCN.
_BIAS_EXPONENT = 0.6
# In the cost's unit, which is one QP that is as slow as the busiest link makes it.
_FIRST_TEMPERATURE = 0.3


def polish(problem: Problem, rng: Random) -> None:
    choices = [choice for choice in problem.choices if choice.paths.size]
    if not 0 < len(choices) <= _MOST_QPS:
        return
    busiest, loads = problem.busiest_share(), problem.loads_gbps()
    # Rows are padded with one more link, which is never full.
    capacities, loads = np.append(problem.capacities_gbps, np.inf), np.append(loads, 0)
    limits = capacities * busiest * (1 + TOLERANCE / 100)
    crossed = np.full((max(choice.paths.shape[1] for choice in choices), len(choices)), len(loads) - 1)
    demands, taken = np.array([choice.demand_gbps for choice in choices]), [c.taken for c in choices]

    def put(index: int, path: int) -> None:
        choice = choices[index]
        loads[choice.paths[taken[index]]] -= choice.demand_gbps
        loads[choice.paths[path]] += choice.demand_gbps
        taken[index], crossed[: choice.paths.shape[1], index] = path, choice.paths[path]

    def fit(index: int) -> None:
        """Takes another path at random, of those that put the fewest links past the limit."""
        paths = choices[index].paths
        excess = (loads[paths] + demands[index] > limits[paths]).sum(axis=1)
        excess[taken[index]] = crossed.size
        put(index, int(rng.choice(np.flatnonzero(excess <= excess.min() + (rng.random() < 0.3)).tolist())))

    for index, path in enumerate(taken):
        put(index, path)
    best = now = _estimate(crossed, demands, loads, capacities, busiest)
    tries = min(_MOST_TRIES, _TRIES_PER_QP * len(choices))
    for left in range(tries, 0, -1):
        undo = [(index := rng.randrange(len(choices)), taken[index])]
        fit(index)
        # On full links a QP can only move if others make way.
        while len(full := np.flatnonzero((loads > limits)[crossed].any(axis=0))) and len(undo) < 4:
            undo.append(
                (index := rng.choice([i for i in full.tolist() if i != index] or [index]), taken[index])
            )
            fit(index)
        tried = now if len(full) else _estimate(crossed, demands, loads, capacities, busiest)
        if len(full) or tried[1] - now[1] > rng.expovariate(tries / (_FIRST_TEMPERATURE * left)):
            for index, path in reversed(undo):
                put(index, path)
        elif (now := tried) < best:
            best = now
            for choice, path in zip(choices, taken, strict=True):
                choice.taken = path


def _estimate(
    crossed: Ints, demands_gbps: Floats, loads_gbps: Floats, capacities_gbps: Floats, busiest: float
) -> tuple[float, float]:
    """The worst slowdown, and a smooth cost of them all. `crossed` has a column of links for each QP."""
    is_overloaded = loads_gbps > capacities_gbps * (1 + TOLERANCE)
    weights = np.maximum(1, is_overloaded[crossed].sum(axis=0)) ** -_BIAS_EXPONENT
    yielded_gbps = np.bincount(
        crossed.ravel(), np.tile(demands_gbps * (1 - weights), len(crossed)), len(loads_gbps)
    )
    shares = (loads_gbps - yielded_gbps) / capacities_gbps * is_overloaded
    slowdowns = np.maximum(1, shares[crossed].max(axis=0) / weights) / busiest
    return round(float(slowdowns.max()), 3), float((slowdowns**6).sum() + 0.1 * is_overloaded.sum())
