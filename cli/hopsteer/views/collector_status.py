"""`collector status` for people."""

from collections.abc import Collection, Iterator
from typing import Any

from rich.text import Text

from hopsteer.views.tables import Cell, make_console, print_table
from hopsteer_runtime.units import MS_NS, count_of, format_bytes, format_duration

_MAX_ROWS = 40
_HEADINGS = ("Exporter", "Format", ">Datagrams", ">Reports", ">Lost", ">Restarts", "Last heard")


def _row(exporter: dict[str, Any], silent: Collection[str]) -> list[Cell]:
    age = "now" if exporter["age_ms"] < 1000 else f"{format_duration(exporter['age_ms'] * MS_NS)} ago"
    return [
        exporter["address"],
        exporter["format"],
        *(f"{exporter[name]:,}" for name in ("datagrams", "reports", "lost", "restarts")),
        Text(age, "yellow" if exporter["address"] in silent else ""),
    ]


def _advice(status: dict[str, Any]) -> Iterator[str]:
    exports, feedback = status["counters"]["exports"], status["counters"]["feedback"]
    if exports["lost"] or exports["overflowed"]:
        yield f"Exports lost in the last minute: {status['lately_lost']:,}. None counts as fabric loss."
    if exports["overflowed"]:
        yield (
            f"Since the start, {count_of(exports['overflowed'], 'datagram')} overflowed a socket's"
            f" {format_bytes(status['buffer_bytes'])}: raise collector.buffer_mb and net.core.rmem_max."
        )
    if status["unlisted"]:
        yield f"Ignored, since collector.exporters does not list them: {', '.join(status['unlisted'])}."
    if feedback.get("no_key", 0) + feedback.get("no_directory_entry", 0) > feedback.get("sent", 0):
        yield (
            "Most summaries reach no agent. Their senders need agents that the controller knows,"
            " or feedback.peers and feedback.key_file."
        )
    if feedback.get("send_errors"):
        yield (
            f"Since the start, {count_of(feedback['send_errors'], 'datagram')} could not be sent to agents:"
            " this host needs a route to each agent's feedback.advertise."
        )
    if status["counters"]["shed"].get("other_hosts_rows"):
        yield "The controller hears only of this host's traffic; collector.credentials adds the rest."


def print_status(status: dict[str, Any], *, show_all: bool) -> None:
    console, silent = make_console(), set(status["silent"])
    console.print(
        f"Collector {status['name']}, on {', '.join(status['listen'])}, "
        f"following {count_of(status['queue_pairs'], 'QP')}. "
        f"Controller: {status['controller'] or 'none set'}."
    )
    console.print()
    exporters = sorted(
        status["exporters"], key=lambda e: (e["address"] not in silent, -e["lost"], e["address"])
    )
    unheard = sorted(silent - {exporter["address"] for exporter in exporters})
    rows: list[list[Cell]] = [[address, *["-"] * 5, Text("never", "yellow")] for address in unheard]
    rows += [_row(exporter, silent) for exporter in exporters]
    if rows:
        print_table(console, _HEADINGS, rows if show_all else rows[:_MAX_ROWS])
    elif status["counters"]["skipped"]:
        console.print("Listed switches have sent it only what it cannot read. It takes IPFIX and sFlow v5.")
    else:
        console.print("No listed switch has exported to it yet.")
    if len(rows) > _MAX_ROWS and not show_all:
        console.print(f"These are the worst {_MAX_ROWS}; --all lists the other {len(rows) - _MAX_ROWS:,}.")
    console.print()
    for line in _advice(status):
        console.print(line, style="yellow")
    for group, counters in status["counters"].items():
        if text := ", ".join(f"{name} {count:,}" for name, count in counters.items() if count):
            console.print(f"{group.capitalize()}: {text}")
