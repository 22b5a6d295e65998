"""The figures of switches, hosts and jobs, from those of their links. Each list has the worst first."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from hopsteer_controller.explain.status import AGENT_STATES
from hopsteer_controller.gauges.digest import CODES, QUEUE_PAIRS, TRAFFIC, highest, known, total, worst_first
from hopsteer_controller.gauges.readings import Readings
from hopsteer_controller.gauges.records import OUTCOMES
from hopsteer_controller.gauges.register import NOWHERE, Register
from hopsteer_controller.gauges.sheet import NO_ROWS, Sheet, grouped, joined
from hopsteer_controller.gauges.sums import Sums, loss_ratio
from hopsteer_controller.health.nodes import node_health
from hopsteer_controller.history.roster import silence_of
from hopsteer_controller.slices import Steps, batches
from hopsteer_proto.gauges import HostFigures, JobFigures, SwitchFigures
from hopsteer_proto.records import AgentStatus, Health
from hopsteer_topology.domains import NO_DOMAIN
from hopsteer_topology.fabric import Floats, Ints

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

_Figures = TypeVar("_Figures", SwitchFigures, HostFigures, JobFigures)


def switch_figures(
    state: "State", register: Register, sheet: Sheet, *, is_partial: bool
) -> Steps[list[SwitchFigures]]:
    ids, switches = list(register.switch_numbers), np.array(register.switches, np.int64)
    rows = np.flatnonzero(switches != NOWHERE)
    found = yield from sheet.digest_in_steps(grouped(switches, len(ids)))
    yield
    ups = np.flatnonzero(np.array(register.is_uplink))
    is_out = (sheet.healths[ups] == CODES[Health.FAILED]) | (sheet.is_isolated[ups] > 0)
    if is_partial:
        widths = _widths(state, ids, switches[ups])
    else:
        widths = np.array([state.diagnoser.uplink_count(switch_id) for switch_id in ids], np.int64)
    yield
    in_service = widths - np.bincount(switches[ups[is_out]], minlength=len(ids))
    imbalances = _imbalances(sheet, ups[~is_out], switches[ups[~is_out]], in_service)
    yield
    tiers, fabric = np.full(len(ids), NOWHERE), sheet.places.fabric
    if fabric:
        placed = rows[sheet.indexes[rows] != NOWHERE]
        tiers[switches[placed]] = fabric.tiers[fabric.link_sources[sheet.indexes[placed]]]
    figures = []
    for number, switch_id in enumerate(ids):
        yield
        figures.append(
            SwitchFigures(
                switch=(state.names and state.names.switch_name(switch_id)) or f"switch-{switch_id}",
                tier=int(tiers[number]) if tiers[number] > 0 else None,
                health=found.health(number),
                links=found.tally(number),
                load=found.load(number),
                uplinks=int(widths[number]),
                ecmp_imbalance=known(imbalances[number]),
            )
        )
    return _ordered(figures, found.loads)


def _widths(state: "State", switch_ids: Sequence[int], of_uplinks: Ints) -> Ints:
    """As the diagnosis counts uplinks, for all switches at once: those seen, or else the file's."""
    seen = np.bincount(of_uplinks, minlength=len(switch_ids))
    if not (state.names and (fabric := state.names.fabric).is_cabled):
        return seen
    is_up = fabric.tiers[fabric.link_targets] > fabric.tiers[fabric.link_sources]
    built = np.append(np.bincount(fabric.link_sources[is_up], minlength=fabric.node_count), 0)
    nodes = [NOWHERE if node is None else node for node in map(fabric.switch_with_id, switch_ids)]
    return np.asarray(np.maximum(seen, built[nodes] * (seen > 0)))


def _imbalances(sheet: Sheet, uplinks: Ints, switches: Ints, widths: Ints) -> Floats:
    """Fewer QPs than uplinks cannot fill them all, so the even spread is over whichever are fewer."""
    traffic_bps, count = sheet.loads[TRAFFIC][uplinks], len(widths)
    spread = np.clip(total(sheet.loads[QUEUE_PAIRS][uplinks], switches, count), 1, np.maximum(widths, 1))
    ratios = highest(traffic_bps, switches, count) * spread / total(traffic_bps, switches, count)
    return np.where(widths > 1, np.maximum(ratios, 1), np.nan)


def host_figures(
    state: "State",
    register: Register,
    sheet: Sheet,
    agents: Mapping[str, AgentStatus],
    readings: Readings | None,
) -> Steps[list[HostFigures]]:
    """`agents` is by host. The hosts and their health are those of the API's nodes."""
    isolated = {state.devices.host_of(i.node) for i in state.isolation.current() if i.node}
    expected = state.names.fabric.hosts if state.names else state.rulebook.agent_names()
    hosts = list(dict.fromkeys([*expected, *agents, *isolated]))
    if readings:
        by_host = yield from _rows_by_address(state, hosts, readings)
    else:
        by_host = yield from _rows_by_links(state, sheet, hosts, agents)
    found = yield from sheet.digest_in_steps(by_host)
    yield
    rows, groups = joined(by_host)
    is_sent = np.array(register.is_from_nic, np.bool_)[rows]
    for figure in (TRAFFIC, QUEUE_PAIRS):
        found.loads[figure] = total(sheet.loads[figure][rows[is_sent]], groups[is_sent], len(hosts))
    received_bps = total(sheet.loads[TRAFFIC][rows[~is_sent]], groups[~is_sent], len(hosts))
    figures = []
    for number, host in enumerate(hosts):
        yield
        agent, counted = agents.get(host), state.history.roster.hosts.get(host)
        figures.append(
            HostFigures(
                host=host,
                domain=_domain_of(sheet, host),
                health=node_health([found.health(number)], agent),
                is_isolated=host in isolated,
                agent=AGENT_STATES[silence_of(agent)] if agent else "none",
                load=found.load(number),
                received_bps=known(received_bps[number]),
                jobs=tuple(sorted(filter(None, counted.shares))) if counted else (),
            )
        )
    return _ordered(figures, found.loads, [host in isolated for host in hosts])


def _rows_by_links(
    state: "State", sheet: Sheet, hosts: Sequence[str], agents: Iterable[str]
) -> Steps[list[Ints]]:
    # Finding a host's links is dear the first time, and of no use if nothing can have crossed them.
    heard, by_host = _crossed_hosts(sheet).union(agents), []
    for host in hosts:
        by_host.append(sheet.rows_of(state.devices.links_of(host)) if host in heard else NO_ROWS)
        yield
    return by_host


def _rows_by_address(state: "State", hosts: Sequence[str], readings: Readings) -> Steps[list[Ints]]:
    numbers, owners = {host: number for number, host in enumerate(hosts)}, []
    for addresses in batches(state.diagnoser.columns.addresses[:], 512):
        owners += [numbers.get(host or "", NOWHERE) for host in map(state.subjects.host_at, addresses)]
        yield
    return grouped(np.array([*owners, NOWHERE])[readings.addresses], len(hosts))


def _crossed_hosts(sheet: Sheet) -> set[str]:
    if not (fabric := sheet.places.fabric):
        return set()
    indexes, is_end = sheet.indexes[sheet.indexes != NOWHERE], np.zeros(fabric.node_count, np.bool_)
    is_end[fabric.link_sources[indexes]] = is_end[fabric.link_targets[indexes]] = True
    return {fabric.hosts[host] for host in np.unique(fabric.nic_hosts[is_end[: fabric.nic_count]]).tolist()}


def _domain_of(sheet: Sheet, host: str) -> str | None:
    domains = sheet.places.domains
    if not (domains and domains.levels) or (index := domains.fabric.host_indexes.get(host)) is None:
        return None
    number = int(domains.levels[0].of_hosts[index])
    return None if number == NO_DOMAIN else domains.levels[0].names[number]


def job_figures(
    state: "State",
    sheet: Sheet,
    interval: Sums,
    moves: Mapping[str, Counter[str]],
    readings: Readings | None,
) -> Steps[list[JobFigures]]:
    roster, lost, sent = state.history.roster, Counter[str | None](), Counter[str | None]()
    if readings:
        # Only links' packets are counted in full, so a job has those of the NICs that it sends from.
        is_from_nic = np.array(state.gauges.register.is_from_nic, np.bool_)
        for name, rows in sheet.job_rows.items():
            own = rows[is_from_nic[rows]]
            sent[name], lost[name] = int(readings.sent[own].sum()), int(readings.lost[own].sum())
            yield
    for queue_pairs in batches([] if readings else list(interval.sent)):
        for qp in queue_pairs:
            owner = roster.job_of(qp)
            sent[owner] += interval.sent[qp]
            lost[owner] += interval.lost.get(qp, 0)
        yield
    found = yield from sheet.digest_in_steps(list(sheet.job_rows.values()))
    now_ns = state.clock_ns()
    figures, numbers = [], []
    for number, name in enumerate(sheet.job_rows):
        yield
        if not (job := roster.jobs.get(name)) or not job.shares:
            continue
        sample, rates_bps = roster.sample_job(name, now_ns, now_ns), interval.job_rates_bps.get(name)
        ratio, worst = loss_ratio(lost[name], sent[name]), int(found.worst[number])
        found.tallies[CODES[Health.UNKNOWN], number] += max(0, len(job.links) - len(sheet.job_rows[name]))
        numbers.append(number)
        figures.append(
            JobFigures(
                job=name,
                first_ns=life.first_ns if (life := state.history.chronicle.life_of(name)) else job.first_ns,
                hosts=sample.hosts,
                health=found.health(number),
                links=found.tally(number),
                load=found.load(number)._replace(
                    traffic_bps=fmean(rates_bps) if rates_bps else sample.rate_bps,
                    loss_ratio=ratio,
                    queue_pairs=float(sample.queue_pairs),
                ),
                worst_link=None if worst == NOWHERE else sheet.subject_at(worst),
                queue_pairs_seen=sample.seen,
                coverage=sample.share,
                lost_packets=None if ratio is None else max(0, lost[name]),
                moves={outcome: moves[name][outcome] if name in moves else 0 for outcome in OUTCOMES},
            )
        )
    return _ordered(figures, found.loads[:, numbers])


def _ordered(figures: list[_Figures], loads: Floats, is_isolated: Sequence[bool] = ()) -> list[_Figures]:
    healths = np.array([CODES[each.health] for each in figures], np.int64)
    order = worst_first(healths, np.array(is_isolated or np.zeros(len(figures)), np.int64), loads)
    return [figures[at] for at in order.tolist()]
