"""Converts links and moves to and from their protobuf messages."""

from typing import Any

from google.protobuf.message import Message

from hopsteer_proto.records import Evidence, Move, NamedLink, Stage
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_telemetry import Link, QpKey

_STAGES = {pb.Stage.Value(f"STAGE_{stage.name}"): stage for stage in Stage}
_EVIDENCE_FIGURES = ("backlog_bytes", "link_bps", "loss_ratio", "sending_bps", "planned_load")


def _optional_fields(message: Message, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(message, name) if message.HasField(name) else None for name in names}


def link_from_message(message: pb.Link) -> Link:
    # An offer can hold thousands, so presence is looked up only for a value that may be a default.
    return Link(
        message.switch_id or (0 if message.HasField("switch_id") else None),
        message.egress_port or (0 if message.HasField("egress_port") else None),
        message.toward or ("" if message.HasField("toward") else None),
    )


def qp_from_message(message: pb.QueuePair) -> QpKey:
    return QpKey(message.src, message.dst, message.dest_qp)


def _name_from_message(message: pb.NamedLink) -> NamedLink | None:
    return NamedLink(message.source, message.target, message.port) if message.source else None


def _evidence_fields(evidence: Evidence | None) -> dict[str, Any] | None:
    return vars(evidence) | {"links": [link._asdict() for link in evidence.links]} if evidence else None


def _evidence_from_message(message: pb.Evidence) -> Evidence | None:
    if not message.signal:
        return None
    return Evidence(
        signal=message.signal,
        links=tuple(map(link_from_message, message.links)),
        contention=message.contention,
        qp_bps=message.qp_bps,
        **_optional_fields(message, _EVIDENCE_FIGURES),
    )


def move_to_message(move: Move) -> pb.Move:
    fields: dict[str, Any] = vars(move) | {
        "stage": f"STAGE_{move.stage.name}",
        "evidence": _evidence_fields(move.evidence),
        "after": _evidence_fields(move.after),
        "from_path": [link._asdict() for link in move.from_path],
        "to_path": [link._asdict() for link in move.to_path],
        "link_names": [name._asdict() if name else {} for name in move.link_names],
    }
    return pb.Move(queue_pair=fields.pop("qp")._asdict(), **fields)


def move_from_message(message: pb.Move) -> Move:
    return Move(
        host=message.host,
        qp=qp_from_message(message.queue_pair),
        time_ns=message.time_ns,
        elapsed_ns=message.elapsed_ns,
        stage=_STAGES.get(message.stage, Stage.UNKNOWN),
        reason=message.reason,
        evidence=_evidence_from_message(message.evidence),
        after=_evidence_from_message(message.after),
        from_port=message.from_port,
        from_path=tuple(map(link_from_message, message.from_path)),
        to_path=tuple(map(link_from_message, message.to_path)),
        repeats=message.repeats,
        link_names=tuple(map(_name_from_message, message.link_names)),
        **_optional_fields(message, ("job", "move_id", "to_port", "plan_epoch")),
    )
