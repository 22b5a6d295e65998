"""The latest roll-up as Prometheus metrics. Only faulty links are named, so the series are always few."""

from collections.abc import Mapping
from itertools import takewhile

from hopsteer_controller.explain import symptoms
from hopsteer_controller.gauges.records import Rollup
from hopsteer_controller.server.state import State
from hopsteer_proto.gauges import FleetFigures, Load, OwnFigures
from hopsteer_proto.records import Health
from hopsteer_runtime.metrics import Scrape

MAX_NAMED_LINKS = 50

_FAULTY = (Health.FAILED, Health.DEGRADED)


def scrape_controller(state: State, rollup: Rollup) -> bytes:
    scrape = Scrape("hopsteer")
    _add_fleet(scrape, rollup.fleet)
    _add_tiers(scrape, rollup.tiers)
    _add_faulty_links(scrape, rollup)
    _add_nics(scrape, state)
    _add_pace(scrape, state)
    _add_own(scrape, rollup.fleet.controller)
    _add_outputs(scrape, state)
    _add_role(scrape, state)
    return scrape.text()


def _add_fleet(scrape: Scrape, fleet: FleetFigures) -> None:
    scrape.gauge("rollup_timestamp_seconds", "When these figures were made.", fleet.time_ns / 1e9)
    scrape.gauge("links", "Directed links.", fleet.links, "health")
    scrape.gauge("hosts", "Hosts.", fleet.hosts, "health")
    scrape.gauge("agents", "Agents that have ever connected.", fleet.agents, "state")
    scrape.gauge("jobs", "Running jobs.", fleet.jobs)
    scrape.gauge("queue_pairs", "QPs that agents know of.", fleet.queue_pairs)
    scrape.gauge("coverage_ratio", "The share of busy QPs that telemetry shows.", fleet.coverage)
    scrape.gauge("sending_bytes_per_second", "What all hosts send.", _scaled(fleet.load.traffic_bps, 8))
    scrape.gauge("max_ecmp_imbalance_ratio", "The worst switch's; 1 is even.", fleet.max_ecmp_imbalance)
    scrape.gauge("open_incidents", "Incidents that have not ended.", fleet.open_incidents, "cause")
    isolated = {"node": fleet.isolated_nodes, "link": fleet.isolated_links}
    scrape.gauge("isolations", "Isolations in force.", isolated, "kind")
    scrape.gauge("breaker_tripped", "Whether automatic isolation has stopped.", fleet.is_breaker_tripped)
    scrape.gauge("steering_frozen", "Whether a freeze is in force.", fleet.is_frozen)
    scrape.counter("moves_total", "Moves that have ended, and decisions to stay.", fleet.moves, "outcome")


def _add_tiers(scrape: Scrape, tiers: Mapping[tuple[int, str], Load]) -> None:
    for name, meaning, field, per_unit in (
        ("utilisation_ratio", "The mean of the tier's measured links.", "utilisation", 1),
        ("max_utilisation_ratio", "That of the tier's fullest link.", "max_utilisation", 1),
        ("max_queue_bytes", "The deepest queue that any packet met in the tier.", "max_queue_bytes", 1),
        ("max_delay_seconds", "The mean delay of the tier's slowest link.", "delay_ns", 1e9),
    ):
        values = {tier: _scaled(getattr(load, field), per_unit) for tier, load in tiers.items()}
        scrape.gauge(f"tier_{name}", meaning, values, "tier", "direction")


def _add_faulty_links(scrape: Scrape, rollup: Rollup) -> None:
    links = list(takewhile(lambda link: link.health in _FAULTY, rollup.links[:MAX_NAMED_LINKS]))
    faulty = {(link.subject, link.health): 1 for link in links}
    scrape.gauge("link_faulty", "1 for each of the worst failed or degraded links.", faulty, "link", "health")
    losses = {link.subject: link.load.loss_ratio for link in links}
    scrape.gauge("link_loss_ratio", "The share of packets that a faulty link loses.", losses, "link")


def _add_nics(scrape: Scrape, state: State) -> None:
    kinds = state.history.roster.count_symptoms(state.clock_ns())
    counts = {kind: kinds[kind] for kind in (*symptoms.KINDS, "no_telemetry")}
    scrape.gauge("nic_symptoms", "NICs whose own counters show trouble.", counts, "kind")


def _add_pace(scrape: Scrape, state: State) -> None:
    pace, shards = state.pace, state.shards.statuses(state.clock_ns())
    scrape.gauge("report_interval_seconds", "Between an agent's routine reports.", pace.interval_ns / 1e9)
    scrape.gauge("overloaded", "Whether it cannot keep up, and sheds routine reports.", pace.is_overloaded)
    states = ["overloaded" if s.is_overloaded else "connected" if s.connected else "gone" for s in shards]
    counts = {name: states.count(name) for name in ("connected", "overloaded", "gone")}
    scrape.gauge("shards", "Ingest shards.", counts, "state")


def _add_own(scrape: Scrape, own: OwnFigures) -> None:
    scrape.counter("reports_total", "Agents' reports.", own.reports, "outcome")
    scrape.counter("shed_total", "What a full table or queue dropped.", own.shed, "kind")
    scrape.counter("skipped_periods_total", "Periods that no roll-up had time for.", own.skipped_periods)
    scrape.gauge(
        "max_period_seconds", "The longest close of a period lately.", _scaled(own.max_period_ns, 1e9)
    )
    scrape.gauge("store_failing", "Whether the last write to the store failed.", own.store_error is not None)
    scrape.gauge("unwritten_records", "History that waits for the store.", own.unwritten)


def _add_role(scrape: Scrape, state: State) -> None:
    lead = state.tenure.status
    scrape.gauge("leader", "Whether this controller is the one that acts.", state.tenure.is_held())
    scrape.gauge("leader_term", "It rises with each takeover.", lead.term if lead else None)
    scrape.gauge("standbys", "Controllers that are ready to take over.", len(lead.standbys) if lead else None)


def _add_outputs(scrape: Scrape, state: State) -> None:
    influxdb = state.influxdb.status
    connections = {"mqtt": state.mqtt.connection, "influxdb": influxdb.connection if influxdb else "off"}
    connected = {name: text == "connected" for name, text in connections.items() if text != "off"}
    scrape.gauge("output_connected", "Whether an output that is set up can be reached.", connected, "output")
    scrape.counter("influxdb_points_total", "Points written.", influxdb.written if influxdb else None)
    scrape.gauge("influxdb_queued_bytes", "What waits for it.", influxdb.queued_bytes if influxdb else None)


def _scaled(value: float | None, per_unit: float) -> float | None:
    return None if value is None else value / per_unit
