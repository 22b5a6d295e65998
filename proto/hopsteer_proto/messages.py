"""Converts the query records to and from their protobuf messages."""

from typing import Any

from google.protobuf.message import Message

from hopsteer_proto.records import AgentStatus, Cause, Finding, Health, LinkStatus, NamedLink
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_telemetry import Link, QpKey

_CAUSES = {pb.Cause.Value(f"CAUSE_{cause.name}"): cause for cause in Cause}
_HEALTHS = {pb.Health.Value(f"HEALTH_{health.name}"): health for health in Health}
_LINK_FIGURES = ("far_end", "traffic_bps", "mean_queue_bytes", "max_queue_bytes", "mean_delay_ns")


def _optional_fields(message: Message, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(message, name) if message.HasField(name) else None for name in names}


def _link_from_message(message: pb.Link) -> Link:
    return Link(**_optional_fields(message, Link._fields))


def _name_from_message(message: pb.NamedLink) -> NamedLink | None:
    return NamedLink(message.source, message.target, message.port) if message.source else None


def link_status_to_message(status: LinkStatus) -> pb.LinkStatus:
    replaced: dict[str, Any] = {
        "link": status.link._asdict(),
        "health": f"HEALTH_{status.health.name}",
        "name": status.name and status.name._asdict(),
    }
    return pb.LinkStatus(**vars(status) | replaced)


def link_status_from_message(message: pb.LinkStatus) -> LinkStatus:
    return LinkStatus(
        link=_link_from_message(message.link),
        health=_HEALTHS.get(message.health, Health.UNKNOWN),
        reason=message.reason,
        age_ns=message.age_ns,
        queue_pairs=message.queue_pairs,
        name=_name_from_message(message.name),
        **_optional_fields(message, _LINK_FIGURES),
    )


def finding_to_message(finding: Finding) -> pb.Finding:
    replaced: dict[str, Any] = {
        "cause": f"CAUSE_{finding.cause.name}",
        "links": [link._asdict() for link in finding.links],
        "queue_pairs": [qp._asdict() for qp in finding.queue_pairs],
        "link_names": [name._asdict() if name else {} for name in finding.link_names],
    }
    return pb.Finding(**vars(finding) | replaced)


def finding_from_message(message: pb.Finding) -> Finding:
    return Finding(
        cause=_CAUSES.get(message.cause, Cause.UNKNOWN),
        links=tuple(_link_from_message(link) for link in message.links),
        host_links=tuple(message.host_links),
        queue_pairs=tuple(QpKey(qp.src, qp.dst, qp.dest_qp) for qp in message.queue_pairs),
        queue_pair_count=message.queue_pair_count,
        lost=message.lost,
        first_ns=message.first_ns,
        last_ns=message.last_ns,
        active=message.active,
        description=message.description,
        link_names=tuple(map(_name_from_message, message.link_names)),
    )


def agent_status_to_message(status: AgentStatus) -> pb.AgentStatus:
    return pb.AgentStatus(**vars(status))


def agent_status_from_message(message: pb.AgentStatus) -> AgentStatus:
    return AgentStatus(
        name=message.name,
        mode=message.mode,
        connected=message.connected,
        age_ns=message.age_ns,
        reports=dict(message.reports),
    )
