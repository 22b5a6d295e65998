"""Isolations, their impact and the automation, for people and as JSON."""

import time
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from hopsteer.views.audit import local_time
from hopsteer.views.output import one_line, print_json
from hopsteer.views.schedulers import print_obedience
from hopsteer.views.tables import Cell, make_console, print_table
from hopsteer_proto.isolations import (
    AutomationStatus,
    Breaker,
    Candidate,
    Isolated,
    Isolation,
    Released,
    Standing,
)
from hopsteer_proto.json_form import to_json
from hopsteer_proto.schedulers import SchedulerStatus
from hopsteer_runtime.units import SECOND_NS, count_of, format_duration, format_rate, format_share

_MOST_NAMED = 12
_MODES = {"off": "is off", "dry-run": "is a dry run: it changes nothing", "active": "is active"}
_STANDINGS = {
    Standing.ISOLATED: Text("isolated", "red"),
    Standing.WOULD_ISOLATE: Text("would isolate", "yellow"),
    Standing.HELD_BACK: Text("held back", "bold red"),
}


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return one_line(", ".join(names[:_MOST_NAMED])) + more


def _span(duration_ns: int) -> str:
    return format_duration(max(1, round(duration_ns / SECOND_NS)) * SECOND_NS)


def _extent(subject: str, isolations: Sequence[Isolation]) -> str:
    if isolations[0].node:
        return f"node {subject}"
    if len(isolations) == 1:
        return f"{isolations[0].subject}, that direction only"
    is_cable = " <-> " in subject
    cables = len(isolations) // 2 if is_cable else len(isolations)
    parallel = f" of {cables} parallel cables" if cables > 1 else ""
    return f"{subject}, {'both directions' if is_cable else 'that direction'}{parallel}"


def _impact_lines(outcome: Isolated) -> Iterator[tuple[str, str]]:
    impact, first = outcome.impact, outcome.isolations[0]
    yield "Jobs", _listed(impact.jobs) or "none that an agent reports"
    if first.link and impact.capacity_bps is None:
        yield "Capacity", "unknown without a topology that has this link"
    elif impact.capacity_bps is not None:
        yield "Capacity", format_rate(impact.capacity_bps)
    for loss in impact.uplinks:
        way = "out of" if loss.is_upward else "into"
        shares = format_share(loss.lost_share), format_share(loss.left_share)
        yield "Uplinks", f"{shares[0]} of the capacity {way} {loss.switch}; {shares[1]} is left"
    if impact.nics:
        yield "NICs lost", _listed(impact.nics)
    if first.link and impact.capacity_bps is not None:
        yield "Cut off", _listed(impact.hosts) or "no host"
    if impact.hosts:
        # Hosts that nobody has heard of can be forced out too.
        fleet = f" of {impact.host_count:,}" if impact.host_count >= impact.hosts_out else ""
        yield "Hosts out", f"{impact.hosts_out:,}{fleet} in all; the cap is {impact.host_cap:,}"
    yield "Until", local_time(first.expires_ns) if first.expires_ns else "it is released"


def show_isolated(outcome: Isolated, *, is_dry_run: bool, is_forced: bool, as_json: bool) -> None:
    if as_json:
        print_json(to_json(outcome) | {"is_dry_run": is_dry_run})
        return
    console = make_console()
    verb = "Already isolated:" if not outcome.is_changed else "Would isolate" if is_dry_run else "Isolated"
    console.print(one_line(f"{verb} {_extent(outcome.subject, outcome.isolations)}."), style="bold")
    for label, text in _impact_lines(outcome):
        console.print(f"  {label:<10} {text}", soft_wrap=True)
    if untied := outcome.impact.untied_links:
        console.print(
            f"Agents cannot keep off {count_of(untied, 'link')} yet: the topology file gives no IDs, and"
            " telemetry has not shown which is which. See `hopsteer topology live`.",
            style="yellow",
            soft_wrap=True,
        )
    if outcome.past_cap:
        lead = "It needs --force" if is_dry_run and not is_forced else "Past a cap, by force"
        console.print(f"{lead}: {outcome.past_cap}.", style="red", soft_wrap=True)
    if is_dry_run:
        console.print("This was a dry run, and nothing changed.")


def show_released(outcome: Released, *, as_json: bool) -> None:
    if as_json:
        print_json(to_json(outcome))
        return
    console = make_console()
    if outcome.isolations:
        console.print(f"Released {_listed([isolation.subject for isolation in outcome.isolations])}.")
    else:
        console.print(one_line(f"{outcome.subject} was not isolated."))
    if outcome.remaining:
        names = _listed([isolation.subject for isolation in outcome.remaining])
        console.print(f"Still isolated: {names}. --cable releases both directions.", style="yellow")


def _isolation_row(isolation: Isolation, now_ns: int) -> list[Cell]:
    return [
        one_line(isolation.subject),
        _span(now_ns - isolation.since_ns),
        _span(isolation.expires_ns - now_ns) if isolation.expires_ns else "-",
        one_line(isolation.actor) + (" (forced)" if isolation.is_forced else ""),
        one_line(isolation.reason),
    ]


def _print_candidate(console: Console, candidate: Candidate, now_ns: int) -> None:
    standing = _STANDINGS.get(candidate.standing, Text("wanted out"))
    age = _span(now_ns - candidate.since_ns)
    console.print(Text.assemble(f"  {one_line(candidate.node)}  ", standing, f", wanted out for {age}"))
    console.print(f"    Fault    {one_line(candidate.reason)}", soft_wrap=True)
    if candidate.detail:
        label = "Because" if candidate.standing is Standing.HELD_BACK else "Release"
        console.print(f"    {label}  {one_line(candidate.detail)}", soft_wrap=True)


def show_isolations(
    isolations: Sequence[Isolation],
    automation: AutomationStatus,
    schedulers: Sequence[SchedulerStatus],
    *,
    as_json: bool,
) -> None:
    if as_json:
        print_json(
            {
                "isolations": to_json(isolations),
                "automation": to_json(automation),
                "schedulers": to_json(schedulers),
            }
        )
        return
    console, now_ns, breaker = make_console(), time.time_ns(), automation.breaker
    if isolations:
        rows = (_isolation_row(isolation, now_ns) for isolation in isolations)
        print_table(console, ("Isolated", ">Age", ">Ends in", "By", "Reason"), rows)
    else:
        console.print("Nothing is isolated.")
    print_obedience(console, schedulers)
    if not schedulers and any(isolation.node for isolation in isolations):
        console.print("\nNo scheduler's adapter has reported, so jobs may still land on isolated nodes.")
    console.print(f"\nAutomatic isolation {_MODES.get(automation.mode, automation.mode)}.")
    if breaker.is_tripped:
        console.print(
            f"Its breaker tripped {_span(now_ns - (breaker.since_ns or 0))} ago: {one_line(breaker.reason)}."
            "\nIt isolates nothing until `hopsteer reset-breaker`.",
            style="bold red",
            soft_wrap=True,
        )
    for candidate in automation.candidates:
        _print_candidate(console, candidate, now_ns)
    if automation.omitted:
        console.print(f"  and {automation.omitted:,} more")


def show_reset(before: AutomationStatus, breaker: Breaker, *, as_json: bool) -> None:
    held = sum(candidate.standing is Standing.HELD_BACK for candidate in before.candidates) + before.omitted
    if as_json:
        print_json(to_json(breaker) | {"was_tripped": before.breaker.is_tripped})
    elif before.breaker.is_tripped:
        print(f"The breaker is reset. It held back {count_of(held, 'host')}; the caps still apply.")
    else:
        print("The breaker had not tripped.")
