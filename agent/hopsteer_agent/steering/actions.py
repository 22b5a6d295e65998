"""What steering asks its shell to do, and what it has to say."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from hopsteer_telemetry import Link, Path, QpKey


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


class Stage(StrEnum):
    DECLINED = "declined"
    SHADOW = "shadow"
    REQUESTED = "requested"
    APPLIED = "applied"
    SEEN = "seen"
    JUDGED = "judged"
    FAILED = "failed"


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The trouble on a QP's path. `signal` is "queue", "full_link" or "loss"."""

    signal: str
    links: tuple[Link, ...]
    contention: float
    qp_bps: float
    backlog_bytes: float | None = None
    link_bps: float | None = None
    loss_ratio: float | None = None


@dataclass(frozen=True, kw_only=True)
class MoveEvent:
    time_ns: int
    qp: QpKey
    job: str | None
    stage: Stage
    reason: str
    evidence: Evidence | None
    from_port: int
    from_path: Path
    move_id: int | None = None
    to_port: int | None = None
    to_path: Path = ()
    # Identical declines since this one was last logged.
    repeats: int = 0


@dataclass(slots=True)
class Actions:
    set_ports: list[SetPort] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    events: list[MoveEvent] = field(default_factory=list)
    # Registrations that telemetry has shown to be false.
    revoked: list[QpKey] = field(default_factory=list)
