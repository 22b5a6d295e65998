"""The plain records behind the contract. Protobuf objects stop at the gRPC edge."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from hopsteer_telemetry import Link, Path, QpKey

MAX_LISTED_QUEUE_PAIRS = 64


class Health(StrEnum):
    UNKNOWN = "unknown"
    HEALTHY = "healthy"
    CONGESTED = "congested"
    DEGRADED = "degraded"
    FAILED = "failed"


class Cause(StrEnum):
    UNKNOWN = "unknown"  # what a client makes of a cause that is newer than it is
    COLLISION = "collision"
    INCAST = "incast"
    OVERLOAD = "overload"
    SILENT_LOSS = "silent_loss"
    SLOW_LINK = "slow_link"
    LINK_DOWN = "link_down"
    PFC_STORM = "pfc_storm"

    @property
    def is_fault(self) -> bool:
        """Whether something is broken. The other causes are traffic's own doing."""
        return self in (Cause.SILENT_LOSS, Cause.SLOW_LINK, Cause.LINK_DOWN, Cause.PFC_STORM)


class NamedLink(NamedTuple):
    """A directed link as the topology file names it. `port` is the one that feeds it."""

    source: str
    target: str
    port: str

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"

    def to_json(self) -> dict[str, object]:
        return {"from": self.source, "to": self.target, "port": self.port}


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause of trouble. `links` and `host_links` are all that the evidence cannot tell apart.

    With a topology, `link_names` has an item for each of both in turn: `None` where it lacks the link.
    `id` stays the same while the evidence sharpens. `confidence` is the chance that the cause lies on the
    likeliest of those links. `cut_off_nic` is the address of a NIC whose only cable holds the fault, so that
    no path avoids it. A fault stops being `active` only when clean evidence has cleared it.
    """

    cause: Cause
    links: tuple[Link, ...]
    host_links: tuple[str, ...] = ()
    queue_pairs: tuple[QpKey, ...]
    queue_pair_count: int
    lost: int
    first_ns: int
    last_ns: int
    active: bool
    description: str
    link_names: tuple[NamedLink | None, ...] = ()
    id: int = 0
    confidence: float | None = None
    loss_ratio: float | None = None
    cut_off_nic: str | None = None
    # What a slow link runs at.
    speed_bps: float | None = None
    # Set if a switch reported the drops itself: a `DropKind`, and its own reasons, the commonest first.
    drop_kind: str | None = None
    drop_reasons: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class LinkChange:
    time_ns: int
    link: Link
    name: NamedLink | None
    before: Health
    health: Health
    reason: str
    finding_id: int | None = None


@dataclass(frozen=True, kw_only=True)
class Drops:
    """One QP's loss on one path. `links` are those of the path that are blamed, or all if none is.

    Where NAKs counted the loss, `lost` is a lower bound: one NAK may stand for many packets.
    """

    qp: QpKey
    links: tuple[Link, ...]
    link_names: tuple[NamedLink | None, ...] = ()
    first_ns: int
    last_ns: int
    lost: int
    loss_ratio: float | None
    cause: Cause
    finding_id: int | None = None


@dataclass(frozen=True, kw_only=True)
class LinkStatus:
    """A link's health, and its figures as of `age_ns` ago. If it `is_unseen`, it has none and no age."""

    link: Link
    far_end: str | None
    health: Health
    reason: str
    age_ns: int
    queue_pairs: int
    traffic_bps: float | None
    mean_queue_bytes: int | None
    max_queue_bytes: int | None
    mean_delay_ns: int | None
    name: NamedLink | None = None
    is_unseen: bool = False
    # When it took on this health, and the finding that gave it.
    since_ns: int | None = None
    finding_id: int | None = None
    speed_bps: float | None = None


@dataclass(frozen=True, kw_only=True)
class AgentStatus:
    name: str
    mode: str
    connected: bool
    age_ns: int
    reports: Mapping[str, int]
    shared_token: bool = False


class Stage(StrEnum):
    UNKNOWN = "unknown"  # what a client makes of a stage that is newer than it is
    DECLINED = "declined"
    SHADOW = "shadow"
    REQUESTED = "requested"
    APPLIED = "applied"
    SEEN = "seen"
    JUDGED = "judged"
    FAILED = "failed"


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Why a QP should move. `signal` is "queue", "full_link", "loss", "plan", or "advice" to avoid a link.

    For a plan, `contention` is demand over capacity on the QP's busiest link, and `planned_load` what the
    plan makes of that.
    """

    signal: str
    links: tuple[Link, ...]
    contention: float
    qp_bps: float
    backlog_bytes: float | None = None
    link_bps: float | None = None
    loss_ratio: float | None = None
    sending_bps: float | None = None
    planned_load: float | None = None

    @property
    def is_fault(self) -> bool:
        """Whether every QP should leave the links, and at once."""
        return self.signal in ("loss", "advice")


@dataclass(frozen=True, kw_only=True)
class Move:
    """A move as of one stage, or a decision not to move.

    `after` is the trouble that was still there when it was judged. With a topology, `link_names` has an item
    for each link of both paths in turn.
    """

    time_ns: int
    qp: QpKey
    job: str | None
    stage: Stage
    reason: str
    evidence: Evidence | None
    from_port: int
    from_path: Path
    host: str = ""
    move_id: int | None = None
    # Since its request.
    elapsed_ns: int = 0
    after: Evidence | None = None
    to_port: int | None = None
    to_path: Path = ()
    plan_epoch: int | None = None
    # Identical decisions since this one was last logged.
    repeats: int = 0
    link_names: tuple[NamedLink | None, ...] = ()


class RuleKind(StrEnum):
    UNKNOWN = "unknown"
    FREEZE = "freeze"
    CANARY = "canary"


@dataclass(frozen=True)
class Rule:
    """`host` and `job` are names or shell-style patterns. With `kind`, they identify the rule."""

    kind: RuleKind
    host: str = "*"
    job: str = "*"
    reason: str = ""
    since_ns: int = 0


@dataclass(frozen=True, kw_only=True)
class Rules:
    """`unacknowledged` are those of `agents` that have not confirmed what the rules now mean for them."""

    rules: tuple[Rule, ...]
    unacknowledged: tuple[str, ...]
    agents: tuple[str, ...]
