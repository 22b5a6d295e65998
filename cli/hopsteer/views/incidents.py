"""Incidents: as a list, in full, and as the lines that `why` and `status` borrow."""

import time
from collections.abc import Iterator, Sequence

from rich.text import Text

from hopsteer.views.findings_text import confidence_text, queue_pairs_hit
from hopsteer.views.output import one_line, print_json
from hopsteer.views.screen import Line, clock, length, listed, print_rows, rows_of, wrapped
from hopsteer.views.tables import Cell, make_console, print_table
from hopsteer_proto.incident_text import cause_of, is_in_doubt, place_of, places_of
from hopsteer_proto.insight import Incident, JobHit
from hopsteer_proto.json_form import to_json
from hopsteer_runtime.units import count_of, format_rate, format_share

_WIDE = 105


def style_of(incident: Incident) -> str:
    return "" if incident.ending else "red" if incident.finding.cause.is_fault else "yellow"


def cause_text(incident: Incident) -> str:
    finding = incident.finding
    ratio = finding.loss_ratio
    parts = [
        cause_of(finding),
        ratio and ("every packet" if ratio == 1 else f"{format_share(ratio)} of packets"),
        finding.speed_bps and f"running at {format_rate(finding.speed_bps)}",
        finding.lost and f"{finding.lost:,} lost",
    ]
    confidence = f"; {confidence_text(finding)}" if finding.confidence is not None else ""
    reasons = f"; the switch says {listed(finding.drop_reasons, 3)}" if finding.drop_reasons else ""
    return ", ".join(part for part in parts if part) + reasons + confidence


def when_text(incident: Incident) -> str:
    first_ns = incident.finding.first_ns
    if incident.ended_ns is None:
        return f"{clock(first_ns)} ({length(time.time_ns() - first_ns)} ago), and still open"
    heir = f" by incident {incident.superseded_by}" if incident.superseded_by else ""
    end = clock(incident.ended_ns, after_ns=first_ns)
    return (
        f"{clock(first_ns)}; {incident.ending}{heir} at {end}, after {length(incident.ended_ns - first_ns)}"
    )


def link_line(incident: Incident, most: int) -> Line:
    places = places_of(incident)
    text = (
        f"one of {listed(places, most)}; the evidence cannot tell them apart"
        if is_in_doubt(incident)
        else listed(places, most)
    )
    if incident.finding.cut_off_nic:
        text += f"; the only cable of NIC {incident.finding.cut_off_nic}, so no path avoids it"
    return Line("Link", text, "bold")


def hit_text(hit: JobHit) -> str:
    return f"{hit.job} ({count_of(hit.queue_pairs, 'QP') if hit.queue_pairs else 'on its path'})"


def summary_text(incident: Incident) -> str:
    state = incident.ending or "open"
    cause = cause_of(incident.finding)
    return f"{cause} on {place_of(incident)}, from {clock(incident.finding.first_ns)}, {state}"


def _row(incident: Incident, *, is_wide: bool) -> list[Cell]:
    finding, jobs = incident.finding, [hit.job for hit in incident.jobs]
    lasted = length((incident.ended_ns or time.time_ns()) - finding.first_ns)
    began = clock(finding.first_ns)
    return [
        str(finding.id),
        began if len(began) < 9 else began[5:-3],
        Text(
            f"{incident.ending or 'open'} {lasted}" if is_wide else incident.ending or "open",
            style_of(incident),
        ),
        cause_of(finding),
        one_line(place_of(incident)),
        *([f"{finding.queue_pair_count:,}", one_line(listed(jobs, 2)) or "-"] if is_wide else []),
    ]


def show_incidents(
    incidents: Sequence[Incident], *, has_more: bool, is_filtered: bool, as_json: bool
) -> None:
    if as_json:
        print_json({"incidents": to_json(incidents), "has_more": has_more})
        return
    console = make_console()
    if not incidents:
        console.print(
            f"No incident {'matches' if is_filtered else 'is on record'}; see also `hopsteer status`."
        )
        return
    is_wide = console.width >= _WIDE
    headings = ["ID", "Began", "State", "Cause", "Link", *([">QPs", "Jobs"] if is_wide else [])]
    print_table(console, headings, [_row(incident, is_wide=is_wide) for incident in incidents])
    more = "There are more: raise --limit. " * has_more
    console.print(f"{more}`hopsteer incidents ID` shows one in full.", style="dim")


def _lines(incident: Incident) -> Iterator[Line]:
    finding = incident.finding
    yield link_line(incident, 64)
    yield Line("Cause", cause_text(incident))
    yield Line("Since", when_text(incident), style_of(incident))
    yield Line("Queues on", listed([link.name for link in incident.queued_links], 16))
    yield Line("Last seen", clock(finding.last_ns))
    yield Line("Jobs", listed([hit_text(hit) for hit in incident.jobs], 64) or "none known")
    yield Line("Hosts", listed(incident.hosts, 32, incident.host_count) or "none known")
    yield Line("QPs", queue_pairs_hit(finding))


def show_incident(incident: Incident, *, as_json: bool) -> None:
    if as_json:
        print_json(to_json(incident))
        return
    console = make_console()
    heading = wrapped(f"Incident {incident.finding.id}. {incident.finding.description}", console.width)
    print_rows(
        console, [*(Text(row, "bold") for row in heading), Text(), *rows_of(_lines(incident), console.width)]
    )
    if incident.drops:
        console.print()
        rows = [
            [
                str(d.qp),
                f"{d.lost:,}",
                format_share(d.loss_ratio),
                clock(d.first_ns),
                clock(d.last_ns, after_ns=d.first_ns),
            ]
            for d in incident.drops
        ]
        print_table(console, ("Drops, by QP", ">Lost", ">Rate", "First", "Last"), rows)
