"""Schedulers' adapters, and whether each scheduler obeyed."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from hopsteer.views.output import one_line, print_json, warn
from hopsteer.views.screen import Line, length
from hopsteer.views.tables import Cell, make_console, print_table
from hopsteer_proto.json_form import to_json
from hopsteer_proto.schedulers import NodeStanding, Obedience, SchedulerStatus
from hopsteer_runtime.units import count_of

if TYPE_CHECKING:
    from hopsteer_controller.schedulers.adapter import Round

# By obedience: the words for a node that is wanted out, those for one that is wanted back, and their style.
_WORDS = {
    Obedience.OBEYED: ("out", "back", "green"),
    Obedience.ALREADY_OUT: ("already out", "kept out", "yellow"),
    Obedience.NOT_ITS_NODE: ("not its node", "not its node", "dim"),
    Obedience.FAILED: ("NOT OUT", "NOT BACK", "bold red"),
    Obedience.UNKNOWN: ("unknown", "unknown", "bold yellow"),
}


def obedience_text(standing: NodeStanding) -> Text:
    out, back, style = _WORDS[standing.obedience]
    return Text(out if standing.is_wanted_out else back, style)


def adapter_text(status: SchedulerStatus) -> Text:
    if status.is_stale:
        return Text(f"silent for {length(status.age_ns)}", "bold red")
    return Text("failing", "bold red") if status.problem else Text("fresh")


def tally_text(status: SchedulerStatus) -> str:
    words = (obedience_text(s).plain + " since release" * (not s.is_wanted_out) for s in status.nodes)
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).most_common())


def scheduler_line(status: SchedulerStatus) -> Line:
    """For `status`."""
    is_amiss = status.is_stale or status.problem or any(s.obedience is Obedience.FAILED for s in status.nodes)
    parts = [
        adapter_text(status).plain,
        count_of(status.job_count, "job"),
        status.nodes and f"nodes {tally_text(status)}",
        status.warnings and count_of(len(status.warnings), "warning"),
        (is_amiss or status.warnings) and "see `hopsteer schedulers`",
    ]
    text = "; ".join(part for part in parts if isinstance(part, str))
    return Line("Scheduler", f"{status.name}: {text}", "bold red" if is_amiss else "")


def print_obedience(console: Console, statuses: Sequence[SchedulerStatus]) -> None:
    """Each node that is to be out or is not yet back, and then what is wrong with the adapters."""
    if standings := [(status.name, standing) for status in statuses for standing in status.nodes]:
        console.print()
        print_standings(console, sorted(standings, key=lambda row: row[1].node))
    if any(status.is_stale or status.problem or status.warnings for status in statuses):
        console.print()
    print_troubles(console, statuses)


def print_standings(console: Console, rows: Sequence[tuple[str, NodeStanding]]) -> None:
    """Each row has the scheduler's name."""
    cells: list[list[Cell]] = [
        [one_line(s.node), "out" if s.is_wanted_out else "back", name, obedience_text(s), one_line(s.detail)]
        for name, s in rows
    ]
    print_table(console, ("Node", "Wanted", "Scheduler", "Is", "Detail"), cells)


def print_troubles(console: Console, statuses: Sequence[SchedulerStatus]) -> None:
    for status in statuses:
        if status.is_stale:
            text = (
                f"{status.name}: its adapter has been silent for {length(status.age_ns)}. Restart it, or "
                f"if it is retired, run `hopsteer schedulers --forget {status.name}`."
            )
            console.print(text, style="red", soft_wrap=True)
        elif status.problem:
            console.print(one_line(f"{status.name}: {status.problem}"), style="red", soft_wrap=True)
        for text in () if status.is_stale else status.warnings:
            console.print(one_line(f"{status.name}: {text}"), style="yellow", soft_wrap=True)


def show_schedulers(statuses: Sequence[SchedulerStatus], *, as_json: bool) -> None:
    if as_json:
        print_json({"schedulers": to_json(statuses)})
        return
    console = make_console()
    if not statuses:
        console.print(
            "No scheduler's adapter has reported; `hopsteer slurm` and `hopsteer kubernetes` run them."
        )
        return
    rows: list[list[Cell]] = [
        [s.name, s.kind, adapter_text(s), f"{length(s.age_ns)} ago", f"{s.job_count:,}", tally_text(s) or "-"]
        for s in statuses
    ]
    print_table(console, ("Scheduler", "Kind", "Adapter", ">Heard", ">Jobs", "Isolated nodes"), rows)
    print_obedience(console, statuses)


def show_round(done: "Round", *, is_dry_run: bool, as_json: bool) -> None:
    report = done.report
    stepped = {step.isolation.node if step.isolation else step.node for step in done.steps}
    standings = [s for s in report.nodes if not (is_dry_run and s.node in stepped)]
    for text in report.warnings:
        warn(one_line(text))
    if as_json:
        steps = [{"node": step.node, "is_wanted_out": bool(step.isolation)} for step in done.steps]
        fields = {"steps": steps, "nodes": to_json(standings), "job_count": len(report.jobs)}
        print_json({"name": report.name, "is_dry_run": is_dry_run} | fields)
        return
    console = make_console()
    for step in done.steps:
        console.print(one_line(f"{'Would tell' if is_dry_run else 'Told'} {report.name} to {step}."))
    if standings:
        print_standings(console, [(report.name, standing) for standing in standings])
    console.print(
        f"{'' if done.steps else 'No node needs changing. '}{count_of(len(report.jobs), 'job')} running."
    )
