"""`why`, on one screen."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from statistics import fmean

from rich.text import Text

from hopsteer.views import incidents
from hopsteer.views.links import link_name
from hopsteer.views.output import print_json
from hopsteer.views.screen import (
    Line,
    clock,
    concern_text,
    length,
    listed,
    print_rows,
    rows_of,
    wrapped,
    zone,
)
from hopsteer.views.tables import make_console
from hopsteer_proto.insight import Allocation, Explanation, Incident, Steering, Verdict
from hopsteer_proto.json_form import to_json
from hopsteer_proto.move_text import describe_evidence
from hopsteer_proto.records import Health
from hopsteer_runtime.units import SECOND_NS, count_of, format_bytes, format_rate

# Of a terminal of 24, with the command above and the prompt below.
_MAX_ROWS = 22
_STYLES = {Verdict.FAULT: "red", Verdict.NO_NETWORK_EVIDENCE: "green", Verdict.COULD_NOT_SEE: "magenta"}
_BARS = "▁▂▃▄▅▆▇█"
_BAR_STEPS = 16
# The figures of a link that traffic has left are not those of now.
_FRESH_NS = 3 * SECOND_NS
_DONE = {
    "isolate": "isolated",
    "release": "released",
    "expire": "expired",
    "would_isolate": "marked in a dry run",
}


def _scope(answer: Explanation) -> str:
    since, until = clock(answer.since_ns), clock(answer.until_ns, after_ns=answer.since_ns)
    text = f"{answer.kind.capitalize()} {answer.subject}, {since} to {until} {zone(answer.until_ns)}"
    if answer.first_seen_ns and answer.last_seen_ns:
        last = clock(answer.last_seen_ns)
        states = {
            "running": f"running for {length(answer.last_seen_ns - answer.first_seen_ns)}",
            "ended": f"ended at {last}",
        }
        text += f"; {states.get(answer.state or '', f'not heard of since {last}')}"
    return text


def _allocation_text(allocation: Allocation, most: int) -> str:
    from hopsteer_topology.hostlist import compress_hostlist  # it loads numpy

    name = f" ({allocation.name:.40})" * bool(allocation.name)
    nodes = textwrap.shorten(
        compress_hostlist(allocation.nodes).replace(",", ", "), 20 * most + 20, placeholder=" ..."
    )
    text = f"by {allocation.scheduler} as {allocation.job}{name} at {clock(allocation.first_ns)}"
    text += f", on {count_of(len(allocation.nodes), 'node')}: {nodes.replace(', ', ',')}"
    return text + f"; shared with {listed(allocation.shared_with, most)}" * bool(allocation.shared_with)


def _incident_lines(answer: Explanation, worst: Incident, most: int) -> Iterator[Line]:
    yield incidents.link_line(worst, most + 1)
    yield Line("Cause", incidents.cause_text(worst))
    yield Line("Since", incidents.when_text(worst))
    own = next((hit for hit in worst.jobs if answer.kind == "job" and hit.job == answer.subject), None)
    if own and own.queue_pairs:
        until = "and it goes on" if own.is_still_on else f"until {clock(own.last_ns)}"
        yield Line("This job", f"{count_of(own.queue_pairs, 'QP')} hit, {until}")
    others = [incidents.hit_text(hit) for hit in worst.jobs if hit is not own]
    yield Line("Other jobs" if own else "Jobs hit", listed(others, most + 1) or "none known")
    rest = answer.incidents[1:most]
    for incident in rest:
        yield Line("Also", incidents.summary_text(incident))
    if more := answer.incident_count - 1 - len(rest):
        flag = f" --{answer.kind} {shlex.quote(answer.subject)}" * (answer.kind in ("job", "host"))
        yield Line("Also", f"{count_of(more, 'more incident')}: `hopsteer incidents{flag}`")


def _steering_lines(steering: Steering, most: int, *, has_incident: bool) -> Iterator[Line]:
    before, after = steering.rate_before_bps, steering.rate_after_bps
    rates = f"; rate from {format_rate(before)} to {format_rate(after)}" if before and after else ""
    total = steering.moved and f"{count_of(steering.moved, 'move')}, {steering.cured:,} cured"
    if not (has_incident and total):
        made = total and total + rates
    elif steering.moved_off:
        made = f"{count_of(steering.moved_off, 'QP')} off it{rates}"
        made += f" ({count_of(steering.moved, 'move')} in all)" * (steering.moved > steering.moved_off)
    else:
        made = f"no QP off it ({count_of(steering.moved, 'move')} in all)"
    parts = [
        made,
        steering.failed and f"{steering.failed:,} failed",
        steering.shadowed and f"{count_of(steering.shadowed, 'move')} only logged, in shadow mode",
    ]
    text = "; ".join(part for part in parts if part)
    if text or has_incident:
        yield Line("Moved", text if steering.moved else f"nothing{text and '; '}{text}")
    if (move := steering.example) and move.evidence and (most > 1 or not has_incident):
        names = dict(zip(move.from_path + move.to_path, move.link_names, strict=False))
        evidence = describe_evidence(move.evidence, lambda link: str(names.get(link) or link))
        yield Line("Moved", f"{clock(move.time_ns)} {move.host} QP {move.qp.dest_qp}: {evidence}", "dim")
    for concern in steering.unmoved[:most]:
        yield Line("Not moved", concern_text(concern), "yellow")


def _rate_text(answer: Explanation, *, with_bars: bool) -> str:
    rates = [rate.rate_bps for rate in answer.rates]
    low, high = min(rates), max(rates)
    if high <= low * 1.1:
        return f"steady at {format_rate(fmean(rates))}"
    steps: dict[int, list[float]] = {}
    for rate in answer.rates:
        step = (rate.time_ns - answer.since_ns) * _BAR_STEPS // (answer.until_ns - answer.since_ns)
        steps.setdefault(step, []).append(rate.rate_bps)
    bars = "".join(_BARS[round(fmean(steps[s]) / high * 7)] if s in steps else "·" for s in range(_BAR_STEPS))
    return (
        f"{bars} " * with_bars + f"{format_rate(low)} to {format_rate(high)}; last {format_rate(rates[-1])}"
    )


def _link_lines(answer: Explanation, most: int) -> Iterator[Line]:
    # Of a job, host or switch, only what the lines above have not told.
    told = {name for incident in answer.incidents[:most] for name in incident.suspects}
    statuses = [
        status
        for status in answer.links
        if answer.kind == "link"
        or (status.health not in (Health.HEALTHY, Health.UNKNOWN) and link_name(status) not in told)
    ]
    for status in statuses[:most]:
        parts = [status.health + (f" ({status.reason})" if status.reason else "")]
        if answer.kind == "link" and status.traffic_bps and status.age_ns <= _FRESH_NS:
            parts += [count_of(status.queue_pairs, "QP"), format_rate(status.traffic_bps)]
            parts += [f"queue up to {format_bytes(status.max_queue_bytes)}"] * (
                status.max_queue_bytes is not None
            )
        name = f"{link_name(status)}: " * (answer.kind != "link" or len(answer.links) > 1)
        yield Line("Now", name + ", ".join(parts))
    if answer.kind == "link":
        for change in reversed(answer.link_changes[:most]):
            yield Line(
                "Changes", f"{clock(change.time_ns)} {change.before} to {change.health}: {change.reason}"
            )


def _isolation_lines(answer: Explanation, most: int) -> Iterator[Line]:
    for isolation in answer.isolations[:most]:
        text = (
            f"{isolation.subject}, since {clock(isolation.since_ns)} by {isolation.actor}: {isolation.reason}"
        )
        yield Line("Isolated", text, "red")
    if len(answer.isolations) > most:
        yield Line("Isolated", "and more; `hopsteer isolations` lists them")
    current = {isolation.subject for isolation in answer.isolations}
    past = [r for r in answer.isolation_log if r.subject.replace("<->", "->") not in current]
    for record in reversed(past[:most]):
        done = _DONE.get(record.action, record.action)
        yield Line("Isolation", f"{clock(record.time_ns)} {record.subject} {done} by {record.actor}")


def _lines(answer: Explanation, most: int, *, with_bars: bool) -> Iterator[Line]:
    """`most` is how many of each list to show."""
    if answer.allocation:
        yield Line("Scheduled", _allocation_text(answer.allocation, most))
    if answer.incidents:
        yield from _incident_lines(answer, answer.incidents[0], most)
    told = {hit.job for incident in answer.incidents[:1] for hit in incident.jobs}
    if answer.kind != "job" and not (answer.incidents and told.issuperset(answer.jobs)):
        yield Line("Jobs on it", listed(answer.jobs, 2 * most + 1) or "none known")
    yield from _link_lines(answer, most)
    for symptom in answer.symptoms[:most]:
        yield Line("Counters", concern_text(symptom, min(most, 2)), "yellow")
    yield from _steering_lines(answer.steering, most, has_incident=bool(answer.incidents))
    yield from _isolation_lines(answer, most)
    if answer.rates:
        yield Line("Rate", _rate_text(answer, with_bars=with_bars))
    yield Line("Coverage", answer.coverage.text)
    for spot in answer.coverage.blind_spots[:most]:
        yield Line("Blind to", concern_text(spot, most), "yellow")
    if answer.earlier_incidents:
        yield Line(
            "Earlier", f"{count_of(answer.earlier_incidents, 'incident')} before this time; add --since"
        )
    for step in answer.next_steps:
        yield Line("Next", step, "bold")
    if answer.incidents:
        yield Line("Details", f"`hopsteer incidents {answer.incidents[0].finding.id}`", "dim")


def _fits(rows: Sequence[Text], width: int) -> bool:
    """A command to paste is never broken, so the terminal may wrap a row."""
    return sum(max(1, -(-row.cell_len // width)) for row in rows) <= _MAX_ROWS


def screen(answer: Explanation, width: int, *, with_bars: bool = True) -> Sequence[Text]:
    """Lists get shorter until it fits. The verdict and what to do are never cut."""
    style = f"bold {_STYLES.get(answer.verdict, 'yellow')}"
    top = [
        *(Text(row, style) for row in wrapped(answer.summary, width)),
        *map(Text, wrapped(_scope(answer), width)),
    ]
    for most in (4, 3, 2, 1):
        lines = list(_lines(answer, most, with_bars=with_bars))
        if _fits(rows := [*top, Text(), *rows_of(lines, width)], width):
            return rows
    for label in ("Earlier", "Details", "Rate", "Scheduled", "Isolation", "Changes", "Now", "Blind to"):
        lines = [line for line in lines if line.label != label]
        if _fits(rows := [*top, Text(), *rows_of(lines, width)], width):
            break
    return rows


def show_explanation(answer: Explanation, *, as_json: bool) -> None:
    if as_json:
        print_json(to_json(answer))
        return
    console = make_console()
    print_rows(console, screen(answer, console.width, with_bars=not console.options.ascii_only))
