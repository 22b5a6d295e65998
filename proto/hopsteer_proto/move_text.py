"""Moves in words and as JSON, alike in an agent's log and in `hopsteer moves`."""

from collections.abc import Callable
from datetime import UTC, datetime

from hopsteer_proto.records import Evidence, Move
from hopsteer_runtime.units import format_bytes, format_rate, format_share
from hopsteer_telemetry import Link


def describe_evidence(evidence: Evidence, name: Callable[[Link], str] = str) -> str:
    place = " or ".join(map(name, evidence.links))
    if evidence.signal == "loss":
        where = f"at {place}" if place else "by the NIC's counters"
        return f"{format_share(evidence.loss_ratio)} loss {where}"
    if evidence.signal == "advice":
        return f"the controller has {' and '.join(map(name, evidence.links))} as faulty or isolated"
    if evidence.signal == "queue":
        return f"{format_bytes(evidence.backlog_bytes)} queued at {place}"
    if evidence.signal != "plan":
        return f"{format_rate(evidence.qp_bps)} of the {format_rate(evidence.link_bps)} that fills {place}"
    if (evidence.planned_load or 0) > 0.95 * evidence.contention:
        return "planned, to make room for other QPs"
    loads = f"{evidence.contention:.0%} to {evidence.planned_load or 0:.0%}"
    return f"planned, to take the load from {loads}" + (f" by leaving {place}" if place else "")


def evidence_json(evidence: Evidence | None) -> dict[str, object] | None:
    if evidence is None:
        return None
    return vars(evidence) | {"links": [link.to_json() for link in evidence.links]}


def move_json(move: Move) -> dict[str, object]:
    """`time_ns` must be Unix time."""
    return {
        "time": datetime.fromtimestamp(move.time_ns / 1e9, UTC).isoformat(timespec="milliseconds"),
        **move.qp._asdict(),
        "job": move.job,
        "move_id": move.move_id,
        "plan_epoch": move.plan_epoch,
        "stage": move.stage,
        "reason": move.reason,
        "repeats": move.repeats,
        "from_port": move.from_port,
        "to_port": move.to_port,
        "from_path": [link.to_json() for link in move.from_path],
        "to_path": [link.to_json() for link in move.to_path],
        "evidence": evidence_json(move.evidence),
    }
