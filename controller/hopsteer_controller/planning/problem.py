"""One period's QPs, demands and links as columns, and the search over them."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hopsteer_controller.planning._search import lighten
from hopsteer_controller.planning.demand import estimate_demands
from hopsteer_controller.planning.offers import NO_LINK, Choices
from hopsteer_controller.planning.traffic import Flow
from hopsteer_proto.plans import FULL_LOAD
from hopsteer_telemetry import Path, QpKey
from hopsteer_topology.fabric import Floats

# A plan must take this much off some troubled link. Demands are not known more closely.
_LEAST_RELIEF = 0.05

_Bools = NDArray[np.bool_]


class Movable(NamedTuple):
    qp: QpKey
    path: Path
    flow: Flow
    choices: Choices
    row: int
    is_troubled: bool
    # Whether its job has been in trouble lately. One slow QP holds back all the others.
    is_held: bool


class Solution(NamedTuple):
    """A value for each movable QP. Loads are demand over capacity on its busiest link."""

    rows: list[int]
    loads_before: list[float]
    loads_after: list[float]
    # Whether it moves, or shares a link with a QP that does.
    is_affected: list[bool]


def solve(
    movables: Sequence[Movable],
    fixed: Sequence[tuple[QpKey, Flow]],
    capacities: Floats,
    slowdowns: Floats,
    *,
    seed: int,
    carried_bps: Floats | None = None,
) -> Solution:
    """`carried_bps` is all that each link carries, these QPs included. Without it, they are all there is."""
    unlisted_bps = _unlisted(movables, fixed, carried_bps, len(capacities))
    demands = _demands(movables, fixed, capacities, unlisted_bps)
    demands, fixed_demands = demands[: len(movables)], demands[len(movables) :]
    # One more link stands for the padding: nothing loads it.
    capacities = np.append(capacities / slowdowns, np.inf)
    fixed_loads = np.append(unlisted_bps, 0)
    np.add.at(
        fixed_loads,
        np.array([link for _, flow in fixed for link in flow.links], dtype=np.int64),
        np.repeat(fixed_demands, np.array([len(flow.links) for _, flow in fixed], dtype=np.int64)),
    )
    paths, firsts, ends = _stack([movable.choices for movable in movables])
    homes = firsts + np.array([movable.row for movable in movables], dtype=np.int32)
    loads = fixed_loads.copy()
    np.add.at(loads, paths[homes], demands[:, None])
    before = loads / capacities

    # Estimates alone move nothing: a link must also carry a QP that an agent has seen suffer, or be lossy.
    is_target = np.append(slowdowns > 1, False)
    is_target[paths[homes[[movable.is_troubled for movable in movables]]]] = True
    targets = np.flatnonzero(is_target & (before > FULL_LOAD)).astype(np.int32)
    taken, after = homes, before
    if len(targets):
        rows, loads = lighten(
            paths, firsts, ends, homes, demands, fixed_loads, capacities, targets, seed=seed
        )
        if (loads[targets] / capacities[targets] <= (1 - _LEAST_RELIEF) * before[targets]).any():
            taken, after = rows, loads / capacities
    return Solution(
        (taken - firsts).tolist(),
        before[paths[homes]].max(axis=1).tolist(),
        after[paths[taken]].max(axis=1).tolist(),
        _affected(paths[homes], paths[taken], len(capacities)).tolist(),
    )


def _unlisted(
    movables: Sequence[Movable], fixed: Sequence[tuple[QpKey, Flow]], carried_bps: Floats | None, count: int
) -> Floats:
    """What other QPs put on each link. A QP is taken off the path that it was last seen on."""
    if carried_bps is None:
        return np.zeros(count)
    flows = [movable.flow for movable in movables] + [flow for _, flow in fixed]
    links = np.fromiter(chain.from_iterable(flow.links for flow in flows), np.int64)
    rates_bps = np.repeat([flow.latest_bps for flow in flows], [len(flow.links) for flow in flows])
    return np.maximum(
        np.pad(carried_bps, (0, count - len(carried_bps))) - np.bincount(links, rates_bps, count), 0
    )


def _demands(
    movables: Sequence[Movable], fixed: Sequence[tuple[QpKey, Flow]], capacities: Floats, unlisted_bps: Floats
) -> Floats:
    qps = [movable.qp for movable in movables] + [qp for qp, _ in fixed]
    flows = [movable.flow for movable in movables] + [flow for _, flow in fixed]
    last_links = [movable.choices.last_link for movable in movables] + [flow.links[-1] for _, flow in fixed]
    nics: dict[str, int] = {}
    return estimate_demands(
        src=np.array([nics.setdefault(qp.src, len(nics)) for qp in qps]),
        dst=np.array([nics.setdefault(qp.dst, len(nics)) for qp in qps]),
        mean_bps=np.array([flow.mean_bps for flow in flows]),
        sending_bps=np.array([flow.sending_bps for flow in flows]),
        is_held=np.array([movable.is_held for movable in movables] + [flow.is_queued for _, flow in fixed]),
        port_bps=capacities[last_links],
        beside_bps=unlisted_bps[last_links],
        ports=np.array([movable.choices.ports for movable in movables] + [1] * len(fixed)),
    )


def _stack(choices: list[Choices]) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]:
    """All the rows, with those of a pair of addresses once however many QPs it has; and each QP's range."""
    by_width: dict[int, list[Choices]] = {}
    for item in dict.fromkeys(choices):
        by_width.setdefault(item.rows.shape[1], []).append(item)
    firsts: dict[Choices, int] = {}
    paths = np.full(
        (sum(len(item.hashes) for item in chain(*by_width.values())), max(by_width)), NO_LINK, np.int32
    )
    count = 0
    for width, items in by_width.items():
        first = count
        for item in items:
            firsts[item] = count
            count += len(item.hashes)
        np.concatenate([item.rows for item in items], out=paths[first:count, :width])
    starts = np.array([firsts[item] for item in choices], dtype=np.int32)
    lengths = np.array([len(item.hashes) for item in choices], dtype=np.int32)
    return paths, starts, starts + lengths


def _affected(old: NDArray[np.int32], new: NDArray[np.int32], link_count: int) -> _Bools:
    differs = old != new
    is_touched = np.zeros(link_count, dtype=np.bool_)
    is_touched[old[differs]] = is_touched[new[differs]] = True
    is_touched[NO_LINK] = False
    return np.asarray(is_touched[new].any(axis=1) | differs.any(axis=1))
