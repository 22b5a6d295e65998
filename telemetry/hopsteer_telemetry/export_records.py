"""What switches export besides whole paths: drops, samples of one hop, and news of the exporters."""

from enum import StrEnum
from typing import NamedTuple

from hopsteer_telemetry.records import Link, QpKey, QpSummary


class DropKind(StrEnum):
    """What a switch's reason means to the diagnosis."""

    BUFFER = "buffer"
    CORRUPT = "corrupt"
    ACL = "acl"
    ROUTE = "route"
    OTHER = "other"


class DropReport(NamedTuple):
    """Packets that one switch says it dropped, in one place and for one reason.

    Switches limit how many drops they report, so `packets` is a lower bound. The times are those of arrival.
    `qp` is `None` if the report showed too little of the packet, or if that was `other_traffic` than RoCEv2.
    """

    exporter: str
    format: str
    reason: str
    kind: DropKind
    first_ns: int
    last_ns: int
    packets: int = 1
    switch_id: int | None = None
    ingress_port: int | None = None
    egress_port: int | None = None
    queue: int | None = None
    qp: QpKey | None = None
    udp_sport: int | None = None
    code: int | None = None
    detail: str = ""
    other_traffic: bool = False


class SampledHop(NamedTuple):
    """One switch's samples of a QP. The summary has one hop, and says nothing of the rest of the path.

    The packets' `ttl` there orders the hops of one QP: the first has the highest.
    """

    agent: str
    ttl: int
    summary: QpSummary

    @property
    def link(self) -> Link | None:
        hop = self.summary.hops[0]
        return None if hop.egress_port is None else exported_link(self.agent, hop.switch_id, hop.egress_port)


class ExporterStatus(NamedTuple):
    """`lost` is in what the format's sequence numbers count: datagrams for sFlow, and otherwise reports."""

    address: str
    format: str
    last_ns: int
    datagrams: int
    reports: int
    lost: int
    restarts: int


def exported_link(address: str, switch_id: int | None, egress_port: int) -> Link:
    """A switch that has been given no ID goes by its address."""
    toward = f"switch {address} port {egress_port}" if switch_id is None else None
    return Link(switch_id, egress_port, toward)
