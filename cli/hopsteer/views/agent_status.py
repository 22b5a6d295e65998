"""`agent status` for people."""

from typing import Any

from rich.text import Text

from hopsteer.views.host_ports import print_host
from hopsteer.views.paths import format_path
from hopsteer.views.rules import describe_scope
from hopsteer.views.tables import Cell, make_console, print_table
from hopsteer_runtime.units import count_of, format_bytes, format_rate
from hopsteer_telemetry import Link

_MAX_ROWS = 40
_HEADINGS = ("From", "To", ">QP", "Job", ">Port", "Path", ">Rate", ">Queue", ">Lost", ">Moves", "State")
_SILENT_AFTER_MS = 10_000


def _state(qp: dict[str, Any]) -> Text:
    if qp["age_ms"] is None or qp["age_ms"] > _SILENT_AFTER_MS:
        state = Text(
            "no telemetry" + ("" if qp["age_ms"] is None else f" for {qp['age_ms'] // 1000} s"), "dim"
        )
    elif qp["trouble"]:
        return Text("; ".join(filter(None, (qp["trouble"], qp["last_decision"]))), "red")
    else:
        state = Text("ok", "green") if qp["hops"] else Text("no hop telemetry", "dim")
    return (
        state
        if qp["steerable"]
        else state.append(f"; not steerable: {qp['not_steerable_because']}", "default")
    )


def _row(qp: dict[str, Any]) -> list[Cell]:
    backlogs = [hop["backlog_bytes"] for hop in qp["hops"] if hop["backlog_bytes"] is not None]
    return [
        qp["src"],
        qp["dst"],
        str(qp["dest_qp"]),
        qp["job"] or "-",
        str(qp["udp_sport"]),
        format_path(Link(hop["switch_id"], hop["egress_port"]) for hop in qp["hops"]) or "-",
        format_rate(qp["rate_bps"]),
        format_bytes(max(backlogs, default=None)),
        "-" if qp["lost"] is None else f"{qp['lost']:,}",
        str(qp["moves"]),
        _state(qp),
    ]


def print_status(status: dict[str, Any], *, show_all: bool) -> None:
    console = make_console()
    queue_pairs = sorted(
        status["queue_pairs"], key=lambda qp: (not qp["trouble"], qp["src"], qp["dst"], qp["dest_qp"])
    )
    console.print(
        f"Agent {status['name']}, {status['mode']} mode, sending on {count_of(len(queue_pairs), 'QP')}. "
        f"Controller: {status['controller'] or 'none set'}."
    )
    for line in describe_scope(status):
        console.print(line)
    for address, sender in status.get("probes", {}).items():
        for reason, peers in sender["unpredictable"].items():
            toward = f"From {address} to {count_of(peers, 'peer')}"
            console.print(f"{toward}, the agent learns from its own moves: {reason}.")
    if status.get("plan_epoch"):
        console.print(f"Keeping to plan {status['plan_epoch']}.")
    console.print()
    if queue_pairs:
        print_table(
            console, _HEADINGS, [_row(qp) for qp in (queue_pairs if show_all else queue_pairs[:_MAX_ROWS])]
        )
    else:
        console.print(
            "A QP appears here when a job registers it, or when its receiver's agent sends feedback."
        )
    if len(queue_pairs) > _MAX_ROWS and not show_all:
        console.print(
            f"These are the worst {_MAX_ROWS}; --all lists the other {len(queue_pairs) - _MAX_ROWS:,}."
        )
    console.print()
    if host := status.get("host"):
        print_host(console, host, show_all=show_all)
    for group, counters in status["counters"].items():
        if text := ", ".join(
            f"{name} {count:,}" for name, count in counters.items() if count or group == "capture"
        ):
            console.print(f"{group.capitalize()}: {text}")
