"""One period's QPs, demands and links as columns, and the search over them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hopsteer_controller.planning._chains import lighten
from hopsteer_controller.planning.demand import estimate_demands
from hopsteer_controller.planning.offers import NO_LINK, Choices
from hopsteer_controller.planning.traffic import Flow
from hopsteer_proto.plans import FULL_LOAD
from hopsteer_telemetry import QpKey
from hopsteer_topology.fabric import Floats, Ints

# A plan must take this much off some troubled link. Demands are not known more closely.
_LEAST_RELIEF = 0.05

_Bools = NDArray[np.bool_]


class Movable(NamedTuple):
    qp: QpKey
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
) -> Solution:
    demands = _demands(movables, fixed, capacities)
    demands, fixed_demands = demands[: len(movables)], demands[len(movables) :]
    # One more link stands for the padding: nothing loads it.
    capacities = np.append(capacities / slowdowns, np.inf)
    fixed_loads = np.zeros(len(capacities))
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


def _demands(movables: Sequence[Movable], fixed: Sequence[tuple[QpKey, Flow]], capacities: Floats) -> Floats:
    rows = [(m.qp, m.flow, m.is_held, m.choices.last_link, m.choices.ports) for m in movables]
    rows += [(qp, flow, flow.is_queued, flow.links[-1], 1) for qp, flow in fixed]
    nics: dict[str, int] = {}

    def numbered(addresses: list[str]) -> Ints:
        return np.array([nics.setdefault(address, len(nics)) for address in addresses])

    return estimate_demands(
        src=numbered([row[0].src for row in rows]),
        dst=numbered([row[0].dst for row in rows]),
        mean_bps=np.array([row[1].mean_bps for row in rows]),
        sending_bps=np.array([row[1].sending_bps for row in rows]),
        is_held=np.array([row[2] for row in rows]),
        port_bps=capacities[[row[3] for row in rows]],
        ports=np.array([row[4] for row in rows]),
    )


def _stack(choices: list[Choices]) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]:
    """All the rows, with those of a pair of addresses once however many QPs it has; and each QP's range."""
    firsts: dict[Choices, int] = {}
    count = width = 0
    for item in choices:
        if item not in firsts:
            firsts[item] = count
            count, width = count + len(item.hashes), max(width, item.rows.shape[1])
    starts = np.array([firsts[item] for item in choices], dtype=np.int32)
    lengths = np.array([len(item.hashes) for item in choices], dtype=np.int32)
    return np.concatenate([item.padded_rows(width) for item in firsts]), starts, starts + lengths


def _affected(old: NDArray[np.int32], new: NDArray[np.int32], link_count: int) -> _Bools:
    differs = old != new
    is_touched = np.zeros(link_count, dtype=np.bool_)
    is_touched[old[differs]] = is_touched[new[differs]] = True
    is_touched[NO_LINK] = False
    return np.asarray(is_touched[new].any(axis=1) | differs.any(axis=1))
