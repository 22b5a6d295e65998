"""The figures of the whole fabric, counted as `status` counts them."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hopsteer_controller.explain.status import count_agents
from hopsteer_controller.gauges.digest import (
    HEALTHS,
    QUEUE,
    QUEUE_PAIRS,
    TRAFFIC,
    UTILISATION,
    combine,
    load_of,
    total,
)
from hopsteer_controller.gauges.register import NOWHERE, Register
from hopsteer_controller.gauges.sheet import DIRECTIONS, Sheet
from hopsteer_controller.slices import Steps, batches
from hopsteer_proto.gauges import FleetFigures, HostFigures, Load, OwnFigures, QpFigures, SwitchFigures
from hopsteer_proto.records import AgentStatus, Cause, RuleKind

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

_UPPER_BOUNDS = {
    "utilisation": (UTILISATION, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, math.inf]),
    "queue_bytes": (QUEUE, [1e3, 4e3, 16e3, 64e3, 256e3, 1e6, 4e6, math.inf]),
}


def agent_statuses(state: "State") -> Steps[dict[str, AgentStatus]]:
    statuses: dict[str, AgentStatus] = {}
    for names in batches(state.fleet.names()):
        now_ns = state.clock_ns()
        statuses |= {name: state.fleet.status(name, now_ns) for name in names if name in state.fleet}
        yield
    return statuses


def tier_loads(sheet: Sheet) -> dict[tuple[int, str], Load]:
    rows = np.flatnonzero((sheet.indexes != NOWHERE) & (sheet.healths > 0))
    if not len(rows):
        return {}
    tiers, directions = sheet.levels(sheet.indexes[rows])
    groups = tiers * len(DIRECTIONS) + directions
    sizes = np.bincount(groups)
    loads = combine(sheet.loads, rows, groups, len(sizes))
    return {
        (group // len(DIRECTIONS), DIRECTIONS[group % len(DIRECTIONS)]): load_of(loads[:, group])
        for group in np.flatnonzero(sizes).tolist()
    }


def spreads(sheet: Sheet) -> dict[str, dict[float, int]]:
    found = {}
    for name, (figure, bounds) in _UPPER_BOUNDS.items():
        values = sheet.loads[figure]
        counts = np.bincount(np.searchsorted(bounds, values[~np.isnan(values)]), minlength=len(bounds))
        found[name] = dict(zip(bounds, counts.tolist(), strict=True))
    return found


def fleet_figures(
    state: "State",
    register: Register,
    sheet: Sheet,
    *,
    span_ns: tuple[int, int],
    agents: Mapping[str, AgentStatus],
    hosts: Sequence[HostFigures],
    switches: Sequence[SwitchFigures],
    worst_queue_pairs: Sequence[QpFigures],
    moves: Mapping[str, int],
    own: Callable[[], OwnFigures],
) -> Steps[FleetFigures]:
    groups = np.zeros(sheet.size, np.int64)
    loads = combine(sheet.loads, np.arange(sheet.size), groups, 1)
    yield
    is_sent = np.array(register.is_from_nic, np.bool_)
    for figure in (TRAFFIC, QUEUE_PAIRS):
        loads[figure] = total(sheet.loads[figure][is_sent], groups[is_sent], 1)
    links = np.bincount(sheet.healths, minlength=len(HEALTHS))
    links[0] += 0 if sheet.places.is_learned else len(sheet.blanks) + sheet.places.doubtful_count
    yield
    states, modes = count_agents(list(agents.values()), len({*state.rulebook.agent_names()} - {*agents}))
    yield
    sample = state.history.roster.sample_fleet([h.host for h in hosts if h.agent != "none"], state.clock_ns())
    yield
    healths = Counter(host.health for host in hosts)
    causes = Counter(incident.finding.cause for incident in state.history.incidents.open())
    isolations = state.isolation.current()
    return FleetFigures(
        time_ns=span_ns[1],
        interval_ns=span_ns[1] - span_ns[0],
        links={health.value: count for health, count in zip(HEALTHS, links.tolist(), strict=True)},
        links_seen=state.diagnoser.links_seen,
        hosts={health.value: healths[health] for health in HEALTHS},
        agents=states,
        modes=modes,
        jobs=len(sheet.job_rows),
        queue_pairs=sample.queue_pairs,
        queue_pairs_seen=sample.seen,
        queue_pairs_idle=sample.quiet,
        coverage=sample.share,
        load=load_of(loads[:, 0]),
        max_ecmp_imbalance=max(filter(None, (switch.ecmp_imbalance for switch in switches)), default=None),
        open_incidents={cause.value: causes[cause] for cause in Cause if cause is not Cause.UNKNOWN},
        isolated_nodes=sum(isolation.node is not None for isolation in isolations),
        isolated_links=sum(isolation.node is None for isolation in isolations),
        is_breaker_tripped=state.isolation.breaker.is_tripped,
        is_frozen=any(rule.kind is RuleKind.FREEZE for rule in state.rulebook.rules()),
        moves=dict(moves),
        worst_queue_pairs=tuple(worst_queue_pairs),
        controller=own(),
    )
