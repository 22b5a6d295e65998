"""Incidents, explanations and the controller's status. Times in answers are Unix nanoseconds."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from hopsteer_proto.collectors import CollectorStatus
from hopsteer_proto.isolations import AuditRecord, Breaker, Isolation
from hopsteer_proto.queries import Page, PageRequest
from hopsteer_proto.records import Cause, Drops, Finding, LinkChange, LinkStatus, Move, Rule
from hopsteer_proto.schedulers import SchedulerStatus

MAX_INCIDENTS_PER_PAGE = 200


class Ending(StrEnum):
    UNKNOWN = "unknown"  # what a client makes of an ending that is newer than it is
    CLEARED = "cleared"
    OVER = "over"
    SUPERSEDED = "superseded"


class Verdict(StrEnum):
    UNKNOWN = "unknown"
    FAULT = "fault"
    CONGESTION = "congestion"
    UNLOCATED_LOSS = "unlocated_loss"
    NO_NETWORK_EVIDENCE = "no_network_evidence"
    COULD_NOT_SEE = "could_not_see"


@dataclass(frozen=True, kw_only=True)
class JobHit:
    """A job's part in an incident. With no `queue_pairs` known to be hit, its paths crossed a suspect."""

    job: str
    queue_pairs: int
    first_ns: int
    last_ns: int
    is_still_on: bool


@dataclass(frozen=True, kw_only=True)
class QueuedLink:
    """A sound link on which a fault elsewhere has caused queues."""

    name: str
    first_ns: int
    last_ns: int
    is_still_queued: bool


@dataclass(frozen=True, kw_only=True)
class Incident:
    """A finding, whom it hit, and how it ended. It is open while it has no `ending`.

    `suspects` name the finding's links. Only an incident asked for by its ID has `drops`, the finding's
    `queue_pairs`, and more than 16 `hosts`.
    """

    finding: Finding
    suspects: tuple[str, ...]
    ending: Ending | None = None
    ended_ns: int | None = None
    superseded_by: int | None = None
    jobs: tuple[JobHit, ...] = ()
    hosts: tuple[str, ...] = ()
    host_count: int = 0
    drops: tuple[Drops, ...] = ()
    queued_links: tuple[QueuedLink, ...] = ()


@dataclass(frozen=True, kw_only=True)
class IncidentsRequest(PageRequest):
    """Times are as people type them: 03:10, ISO 8601, "20m ago" or Unix time. A page holds at most 200.

    `job` and `host` are names or shell-style patterns.
    """

    at: str = ""
    since: str = ""
    until: str = ""
    job: str = ""
    host: str = ""
    link: str = ""
    cause: tuple[Cause, ...] = ()
    only_open: bool = False


@dataclass(frozen=True, kw_only=True)
class IncidentPage(Page):
    incidents: tuple[Incident, ...]


@dataclass(frozen=True, kw_only=True)
class IncidentRequest:
    id: int


@dataclass(frozen=True, kw_only=True)
class Concern:
    """Something that limits sight or steering. `kind` is for programs, and `count` is of what `text` says."""

    kind: str
    count: int
    text: str
    examples: tuple[str, ...] = ()
    advice: str = ""


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """`share` is of the subject's busy QPs and its time, or of its links. The counts are the last known."""

    share: float
    text: str
    queue_pairs: int = 0
    hosts: int = 0
    blind_spots: tuple[Concern, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Rate:
    time_ns: int
    rate_bps: float


@dataclass(frozen=True, kw_only=True)
class Steering:
    """Moves by outcome, one of them as an `example`, and the subject's rate around them.

    If there is an incident, `moved_off` counts the QPs that were moved off the first one's links. The
    example, the rates and the QPs that stayed are then about that incident alone.
    """

    moved: int = 0
    cured: int = 0
    failed: int = 0
    shadowed: int = 0
    example: Move | None = None
    rate_before_bps: float | None = None
    rate_after_bps: float | None = None
    unmoved: tuple[Concern, ...] = ()
    moved_off: int = 0


@dataclass(frozen=True, kw_only=True)
class WhyRequest:
    """`kind` is "job", "host" or "link", and is needed only if the name is that of two things.

    Times are as people type them: 03:10, ISO 8601, "20m ago" or Unix time.
    """

    subject: str
    kind: str = ""
    at: str = ""
    since: str = ""
    until: str = ""


@dataclass(frozen=True, kw_only=True)
class Allocation:
    """What a scheduler said of a job's latest run. `shared_with` are some jobs that had one of its nodes too.

    If it `has_ended`, the scheduler said so; otherwise it is running, or its adapter was lost sight of.
    """

    job: str
    scheduler: str
    nodes: tuple[str, ...]
    first_ns: int
    last_ns: int
    name: str = ""
    aliases: tuple[str, ...] = ()
    shared_with: tuple[str, ...] = ()
    has_ended: bool = False


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What the network did to a job, host, switch or link from `since_ns` to `until_ns`.

    `incidents` are the worst 10 of `incident_count`. `earlier_incidents` ended before that time. A job has
    a `state`: "running", "ended", or "lost" if its agents or the controller stopped before it did.
    """

    kind: str
    subject: str
    verdict: Verdict
    summary: str
    since_ns: int
    until_ns: int
    state: str | None = None
    first_seen_ns: int | None = None
    last_seen_ns: int | None = None
    incidents: tuple[Incident, ...] = ()
    incident_count: int = 0
    earlier_incidents: int = 0
    jobs: tuple[str, ...] = ()
    coverage: Coverage
    rates: tuple[Rate, ...] = ()
    steering: Steering
    links: tuple[LinkStatus, ...] = ()
    link_changes: tuple[LinkChange, ...] = ()
    isolations: tuple[Isolation, ...] = ()
    isolation_log: tuple[AuditRecord, ...] = ()
    next_steps: tuple[str, ...] = ()
    allocation: Allocation | None = None
    symptoms: tuple[Concern, ...] = ()


@dataclass(frozen=True, kw_only=True)
class InfluxStatus:
    """`connection` is "connected" or "disconnected". `written` and `queued` are in points.

    `problem` says why points wait, or why some were refused in the last minute.
    """

    connection: str
    problem: str | None
    written: int
    queued: int
    queued_bytes: int
    failed_requests: int


@dataclass(frozen=True, kw_only=True)
class Leadership:
    """`standbys` are the controllers that are ready to take over."""

    leader: str
    term: int
    standbys: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ShardStatus:
    name: str
    connected: bool
    age_ns: int
    agents: int
    is_overloaded: bool


@dataclass(frozen=True, kw_only=True)
class FleetStatus:
    """What the controller sees, and what it cannot.

    `agents` counts the "fresh", "stale" and "gone", and `modes` the fresh ones' modes. `links` is by health.
    `open_incidents` is by cause, and `worst_incidents` are five of them. `shed` counts what full queues and
    tables have dropped since the start. `mqtt` is "off", "connected" or "disconnected".
    """

    time_ns: int
    started_ns: int
    agents: Mapping[str, int]
    modes: Mapping[str, int]
    links: Mapping[str, int]
    links_seen: int
    has_topology: bool
    jobs: int
    queue_pairs: int
    queue_pairs_seen: int
    # Resting, or only acknowledging.
    queue_pairs_idle: int
    open_incidents: Mapping[str, int]
    worst_incidents: tuple[Incident, ...]
    isolated_nodes: int
    isolated_links: int
    automatic_isolation: str
    breaker: Breaker
    rules: tuple[Rule, ...]
    store_error: str | None
    unwritten: int
    shed: Mapping[str, int]
    mqtt: str
    concerns: tuple[Concern, ...]
    schedulers: tuple[SchedulerStatus, ...] = ()
    influxdb: InfluxStatus | None = None
    collectors: tuple[CollectorStatus, ...] = ()
    report_interval_ns: int | None = None
    is_overloaded: bool = False
    shards: tuple[ShardStatus, ...] = ()
    leadership: Leadership | None = None
