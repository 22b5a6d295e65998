"""`status`: how things stand, and then the blind spots."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from hopsteer.views.incidents import style_of, summary_text
from hopsteer.views.output import print_json
from hopsteer.views.pace import pace_lines
from hopsteer.views.schedulers import scheduler_line
from hopsteer.views.screen import Line, clock, concern_text, length, listed, print_rows, rows_of, wrapped
from hopsteer.views.tables import make_console
from hopsteer_proto.insight import FleetStatus
from hopsteer_proto.json_form import to_json
from hopsteer_proto.records import Rule, RuleKind
from hopsteer_runtime.units import count_of, format_share

_MOST = 3


def _tally(counts: Mapping[str, int], *order: str) -> str:
    names = order or sorted(counts, key=lambda name: -counts[name])
    return ", ".join(f"{counts[name]:,} {name.replace('_', ' ')}" for name in names if counts.get(name))


def _scope(rule: Rule) -> str:
    parts = [f"{noun} {text}" for noun, text in (("host", rule.host), ("job", rule.job)) if text != "*"]
    return (" ".join(parts) or "the whole fleet") + (f" ({rule.reason})" if rule.reason else "")


def _lines(status: FleetStatus) -> Iterator[Line]:
    if lead := status.leadership:
        spare = f"standing by: {listed(lead.standbys, _MOST)}" if lead.standbys else "none stands by"
        yield Line(
            "Leader", f"{lead.leader}, in term {lead.term}; {spare}", "" if lead.standbys else "yellow"
        )
    agents, modes = _tally(status.agents, "fresh", "stale", "gone"), _tally(status.modes)
    is_whole = 0 < status.agents.get("fresh", 0) == sum(status.agents.values())
    text = agents + (modes and f"; by mode, {modes}") if agents else "none has connected"
    yield Line("Agents", text, "" if is_whole else "yellow")
    yield from pace_lines(status)
    if collectors := status.collectors:
        up, exporters = sum(c.connected for c in collectors), sum(c.health.exporters for c in collectors)
        text = f"{up:,} of {len(collectors):,} connected, for {count_of(exporters, 'exporter')}"
        yield Line("Collectors", text, "" if up == len(collectors) else "yellow")
    count = sum(status.links.values())
    share = format_share(status.links_seen / (count or 1))
    seen = f"{status.links_seen:,} of {count:,} seen in the last 10 s ({share})"
    troubled = _tally(status.links, "failed", "degraded", "congested")
    yield Line("Links", seen + (troubled and f"; {troubled}") if count else "no telemetry has crossed any")
    if not status.has_topology:
        yield Line("Links", "With no --topology, links that were never seen are not counted.", "dim")
    idle = status.queue_pairs_idle
    shown = f"{status.queue_pairs_seen:,} of {count_of(status.queue_pairs - idle, 'busy QP')}"
    shown += f", and {idle:,} more {'is' if idle == 1 else 'are'} idle" * bool(idle)
    yield Line("Jobs", f"{status.jobs:,} running" + f"; telemetry shows {shown}" * bool(status.queue_pairs))
    opened = sum(status.open_incidents.values())
    causes = _tally(status.open_incidents).replace("pfc", "PFC")
    yield Line("Incidents", f"{opened:,} open: {causes}" if opened else "none open")
    for incident in status.worst_incidents[:_MOST]:
        yield Line("Incidents", summary_text(incident).removesuffix(", open"), style_of(incident))
    counts = {"node": status.isolated_nodes, "link": status.isolated_links}
    isolated = " and ".join(count_of(count, noun) for noun, count in counts.items() if count) or "nothing"
    yield Line("Isolated", f"{isolated}; automatic isolation: {status.automatic_isolation}")
    yield from map(scheduler_line, status.schedulers)
    if status.breaker.is_tripped:
        text = f"tripped at {clock(status.breaker.since_ns or status.time_ns)}: {status.breaker.reason}"
        yield Line("Breaker", f"{text}. It waits for `hopsteer reset-breaker`.", "bold red")
    for label, kind, style in (("Frozen", RuleKind.FREEZE, "yellow"), ("Canaries", RuleKind.CANARY, "")):
        yield Line(label, listed([_scope(rule) for rule in status.rules if rule.kind is kind], _MOST), style)
    if status.store_error:
        waiting = f"{count_of(status.unwritten, 'record')} of history in memory only"
        yield Line("Store", f"{status.store_error}; {waiting}", "bold red")
    else:
        yield Line("Store", "sound")
    yield Line("Shed", _tally(status.shed), "yellow")
    yield Line("MQTT", status.mqtt, "red" if status.mqtt == "disconnected" else "")
    if influxdb := status.influxdb:
        text = f"{influxdb.connection}; {count_of(influxdb.written, 'point')} written"
        yield Line("InfluxDB", f"{text}, {influxdb.queued:,} waiting", "red" if influxdb.problem else "")
        yield Line("InfluxDB", influxdb.problem or "", "red")


def show_status(status: FleetStatus, *, as_json: bool) -> None:
    if as_json:
        print_json(to_json(status))
        return
    console = make_console()
    up = Line("Controller", f"up for {length(status.time_ns - status.started_ns)}")
    rows = rows_of([up, *_lines(status)], console.width)
    if status.concerns:
        rows += [Text(), Text("Blind spots and concerns", "bold")]
    for concern in status.concerns:
        for number, row in enumerate(wrapped(concern_text(concern), console.width - 2)):
            rows.append(Text(f"{' ' if number else '-'} {row}", "yellow"))
        rows += [Text(f"  {row}", "dim") for row in wrapped(concern.advice, console.width - 2)]
    print_rows(console, rows)
