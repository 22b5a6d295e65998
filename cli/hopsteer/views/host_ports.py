"""The RDMA ports, and the QPs that only the kernel knows, in `agent status`."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from hopsteer.views.output import one_line
from hopsteer.views.tables import Cell, print_table
from hopsteer_proto.defaults import NO_TELEMETRY_ADVICE
from hopsteer_runtime.units import format_duration

_COLUMNS = {
    ">Packets": "packets_sent",
    ">NAKs": "naks",
    ">Timeouts": "timeouts",
    ">CNPs": "cnps_received",
    ">Pauses": "pauses_received",
}
_ACRONYMS = {"naks": "NAKs", "cnps": "CNPs", "ecn": "ECN", "crc": "CRC"}
_MAX_ROWS = 10


def counts_text(totals: Mapping[str, int | None]) -> str:
    """Those that are not zero."""
    parts = []
    for meaning, count in totals.items():
        words = " ".join(_ACRONYMS.get(word, word) for word in meaning.removesuffix("_us").split("_"))
        if count and meaning != "bytes_sent":
            parts.append(
                f"{words} {format_duration(count * 1000) if meaning.endswith('_us') else f'{count:,}'}"
            )
    return ", ".join(parts)


def _state(port: Mapping[str, Any]) -> Text:
    troubles = [symptom["text"] for symptom in port["symptoms"]]
    troubles += ["traffic but no telemetry"] * (port["telemetry"] == "missing")
    if port["unreadable"]:
        troubles.append(f"cannot read {', '.join(port['unreadable'])}")
    if troubles:
        return Text(one_line("; ".join(troubles)), "red" if port["symptoms"] else "yellow")
    if not port["lately"]:
        age = f" for {port['age_ms'] // 1000} s" if (port["age_ms"] or 0) > 10_000 else ""
        return Text(f"no counters{age}", "yellow")
    return Text("no symptoms", "green") if port["state"] == "ACTIVE" else Text(one_line(port["state"] or "-"))


def _port_row(port: Mapping[str, Any]) -> list[Cell]:
    counts = (port["lately"].get(meaning) for meaning in _COLUMNS.values())
    figures = ["-" if count is None else f"{count:,}" for count in counts]
    return [one_line(port["name"]), ", ".join(port["addresses"]) or "-", *figures, _state(port)]


def _found_row(found: Mapping[str, Any]) -> list[Cell]:
    process = " ".join(str(part) for part in (found["pid"], found["command"]) if part)
    cells = (found["port"], f"{found['count']:,}", process, found["job"] or found["pod"])
    return [one_line(cell or "-") for cell in (*cells, found["not_steerable_because"])]


def print_host(console: Console, host: Mapping[str, Any], *, show_all: bool) -> None:
    if ports := host["ports"]:
        print_table(console, ("Last 10 s", "Address", *_COLUMNS, "State"), map(_port_row, ports))
        if any(port["telemetry"] == "missing" for port in ports):
            console.print(NO_TELEMETRY_ADVICE)
        console.print()
    if host["discovery_problem"]:
        console.print(one_line(f"The kernel's QPs cannot be listed: {host['discovery_problem']}") + "\n")
    if found := host["unregistered"]:
        shown = found if show_all else found[:_MAX_ROWS]
        print_table(console, ("Port", ">QPs", "Process", "Job", "Not steerable"), map(_found_row, shown))
        if more := host["unregistered_count"] - sum(item["count"] for item in shown):
            console.print(f"And {more:,} more." + " --all lists them." * (not show_all))
        console.print()
