"""A fast way to a good assignment, which proves nothing.

It lowers a target for the busiest link until that cannot be met. A QP on a link above the target takes
its least crowded other path and evicts a QP there, which does the same. On two tiers these are the
chains of an edge colouring.
"""

from collections import defaultdict
from random import Random

import numpy as np

from hopsteer_sim.steering.assignment.problem import Choice, Problem
from hopsteer_topology.fabric import Floats

_LEAST_EVICTIONS = 500
_EVICTIONS_PER_QP = 30
_SLACK = 1e-6


def balance(problem: Problem, rng: Random) -> None:
    choices = [choice for choice in problem.choices if choice.paths.size]
    loads, capacities = problem.forced_gbps.copy(), problem.capacities_gbps
    rng.shuffle(choices)
    choices.sort(key=lambda choice: -choice.demand_gbps)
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


def _take(choice: Choice, index: int, loads: Floats) -> None:
    choice.taken = index
    loads[choice.paths[index]] += choice.demand_gbps


def _evict_until_within(limits: Floats, choices: list[Choice], loads: Floats, rng: Random) -> bool:
    users: defaultdict[int, list[Choice]] = defaultdict(list)
    for choice in choices:
        for link in choice.paths[choice.taken].tolist():
            users[link].append(choice)
    # Each link to relieve, and the QP that has just come to it and so should stay.
    crowded: list[tuple[int, Choice | None]] = [(link, None) for link in users if loads[link] > limits[link]]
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
