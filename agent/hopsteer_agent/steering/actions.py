"""What steering asks its shell to do, and what it has to say."""

from dataclasses import dataclass, field
from typing import NamedTuple

from hopsteer_proto.records import Move
from hopsteer_telemetry import QpKey


class SetPort(NamedTuple):
    move_id: int
    qp: QpKey
    udp_sport: int


class Probe(NamedTuple):
    src: str
    dst: str
    udp_sport: int
    psn: int
    hop_format: str | None
    after_ns: int = 0


@dataclass(slots=True)
class Actions:
    set_ports: list[SetPort] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    events: list[Move] = field(default_factory=list)
    # Registrations that telemetry has shown to be false.
    revoked: list[QpKey] = field(default_factory=list)
