"""What `sim export` sent, and what stood in its way."""

from collections.abc import Iterator

from hopsteer_runtime.units import count_of, format_duration
from hopsteer_sim.live.run import LiveRun

_NAMED_HOSTS = 4
_TOLERABLE_LAG_SHARE = 0.1


def export_json(live: LiveRun) -> dict[str, object]:
    return {
        "reports": live.switches.reports_by_switch.total(),
        "datagrams": live.datagrams,
        "switches": len(live.switches.reports_by_switch),
        "registered_queue_pairs": len(live.hosts.registered) if live.hosts else None,
        "probes": live.hosts.probes if live.hosts else None,
        "lag_us": live.lag_ns / 1000,
    }


def describe_export(live: LiveRun) -> str:
    reports = live.switches.reports_by_switch
    text = f"Exported {count_of(reports.total(), 'report')} in {count_of(live.datagrams, 'datagram')}."
    if hosts := live.hosts:
        queue_pairs, probes = count_of(len(hosts.registered), "QP"), count_of(hosts.probes, "probe")
        text += f" Agents took {queue_pairs} and sent {probes}."
    return text


def export_warnings(live: LiveRun) -> Iterator[str]:
    if live.refused:
        yield f"{count_of(live.refused, 'datagram')} could not be sent; is a collector listening there?"
    if live.lag_ns > _TOLERABLE_LAG_SHARE * live.simulation.world.engine.now_ns:
        yield (
            f"the simulation fell {format_duration(live.lag_ns)} behind the clock, so the collector saw low"
            " rates; use the flow engine, fewer flows or a higher telemetry.sample_one_in"
        )
    if not (hosts := live.hosts):
        return
    absent = list(hosts.hosts_without_agents().items())
    for folder, addresses in absent[:_NAMED_HOSTS]:
        flags = " ".join(f"--address {address}" for address in addresses)
        yield f"no agent took the QPs of {folder.name}; start one with --run-dir {folder} {flags}"
    if len(absent) > _NAMED_HOSTS:
        yield f"nor those of {count_of(len(absent) - _NAMED_HOSTS, 'more host')}"
    if hosts.unbound:
        yield f"{count_of(hosts.unbound, 'QP')} went unsteered, since the port is in use; try another --seed"
    if hosts.registered and not hosts.probes:
        yield "no probes came, so the agents knew of no other paths; they need root or CAP_NET_RAW"
