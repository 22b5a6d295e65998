"""The QPs that this host sends on: those that jobs registered, and those that only telemetry has shown."""

from dataclasses import dataclass, field
from enum import Enum, auto

from hopsteer_agent.steering.link_view import RATE_SMOOTHING_NS
from hopsteer_agent.steering.path_map import PathMap, Route
from hopsteer_proto.plans import Assignment
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Path, QpKey, QpSummary

MAX_QUEUE_PAIRS = 65_536
NOT_REGISTERED = "no job has registered it"

_IDLE_AFTER_NS = 10 * SECOND_NS
_FORGET_AFTER_NS = 60 * SECOND_NS
_PLANNER_GONE_AFTER_NS = 5 * SECOND_NS
_SENDING_SMOOTHING_NS = 30 * MS_NS
_STEADY_SHARE = 0.9
# With eight paths, this many random ports miss a given one 0.2% of the time.
_TRIALS = 48
_TRIAL_EVERY_NS = 10 * SECOND_NS
_MAX_OWN_PORTS = 32
_MUCH_SLOWER_SHARE = 0.8
# Sampling misses the edges of each pause, so a bursty QP looks busy for longer than it is.
_SAMPLED_BUSY_BIAS = 0.8


class Standing(Enum):
    """A QP's claim to its path. It decides who gives way when QPs collide."""

    NEWCOMER = auto()  # it has just moved here, and found trouble
    UNPROVEN = auto()
    SETTLED = auto()  # it has done well here, or has just chosen to stay


@dataclass(slots=True)
class Repeats:
    """When a reason to stay was last logged, and how often it has come up since."""

    links: Path
    logged_ns: int
    interval_ns: int
    count: int = 0


@dataclass(slots=True)
class Hold:
    """A QP's recent moves for one kind of trouble, and when it may make another."""

    moves: int = 0
    until_ns: int = 0
    # A longer wait, which ends if the QP becomes much slower than it was.
    pause_until_ns: int = 0
    paused_at_bps: float = 0.0


@dataclass(slots=True)
class Lease:
    """A QP's place in a plan."""

    assignment: Assignment
    epoch: int
    since_ns: int
    expires_ns: int
    is_followed: bool = False


@dataclass(slots=True)
class Search:
    """A QP's run of trials for a less busy path."""

    began_ns: int
    looked_ns: int


@dataclass(slots=True)
class NicLoad:
    bps: float = 0.0


@dataclass(slots=True, eq=False)
class QpEntry:
    qp: QpKey
    udp_sport: int
    paths: PathMap
    nic: NicLoad
    job: str | None = None
    pod: str | None = None
    local_qp: int | None = None
    registered: bool = False
    # Whether telemetry has shown the QP on the port that its owner claimed.
    confirmed: bool = False
    unsteerable: str | None = NOT_REGISTERED
    route: Route | None = None
    rate_bps: float = 0.0
    # On its present path, with the job's pauses left out.
    sending_bps: float | None = None
    # Since it was registered.
    first_seen_ns: int = 0
    seen_ns: int | None = None
    packets: int = 0
    requests: int = 0
    # Since the last census.
    uncounted_bytes: float = 0.0
    lost: int | None = None
    moves: int = 0
    moved_ns: int = 0
    standing: Standing = Standing.UNPROVEN
    calm_since_ns: int | None = None
    hold: Hold = field(default_factory=Hold)
    loss_hold: Hold = field(default_factory=Hold)
    fruitless_looks: int = 0
    look_after_ns: int = 0
    # Since the last offer to the planner.
    was_troubled: bool = False
    lease: Lease | None = None
    failures_in_a_row: int = 0
    plannable_after_ns: int = 0
    # When it last left a path by the agent's own choice.
    strayed_ns: int = 0
    offered_ns: int | None = None
    # When its job last said that it was idle, and until when.
    idle_ns: int | None = None
    idle_until_ns: int = 0
    awaits_idle: bool = False
    trouble_is_shared: bool = False
    last_decision: str | None = None
    stays: dict[str, Repeats] = field(default_factory=dict)
    # The paths that it has left, and the port that it had on each.
    own_ports: dict[Path, int] = field(default_factory=dict)
    # When it will have all of its trials again.
    trials_restored_ns: int = 0
    search: Search | None = None

    @property
    def busy_share(self) -> float:
        share = self.rate_bps / self.sending_bps if self.sending_bps else 1.0
        return 1.0 if share > _STEADY_SHARE else share * _SAMPLED_BUSY_BIAS

    @property
    def held_until_ns(self) -> int:
        """For a move out of congestion."""
        is_slower = (self.sending_bps or 0.0) < _MUCH_SLOWER_SHARE * self.hold.paused_at_bps
        return max(self.hold.until_ns, 0 if is_slower else self.hold.pause_until_ns)

    def trials_left(self, now_ns: int) -> int:
        return _TRIALS + min(0, (now_ns - self.trials_restored_ns) // _TRIAL_EVERY_NS)

    def spend_trial(self, now_ns: int) -> None:
        self.trials_restored_ns = max(self.trials_restored_ns, now_ns) + _TRIAL_EVERY_NS

    def remember_port(self, path: Path) -> None:
        self.own_ports.pop(path, None)
        self.own_ports[path] = self.udp_sport
        if len(self.own_ports) > _MAX_OWN_PORTS:
            del self.own_ports[next(iter(self.own_ports))]

    def has_planner(self, now_ns: int) -> bool:
        return self.offered_ns is not None and now_ns - self.offered_ns < _PLANNER_GONE_AFTER_NS

    def lease_at(self, now_ns: int) -> Lease | None:
        return self.lease if self.lease and now_ns < self.lease.expires_ns else None

    def forget_decisions(self) -> None:
        self.hold, self.loss_hold, self.lease, self.idle_ns = Hold(), Hold(), None, None
        self.fruitless_looks = self.look_after_ns = self.first_seen_ns = 0
        self.failures_in_a_row = self.plannable_after_ns = self.trials_restored_ns = 0
        self.own_ports, self.search = {}, None

    def take_rates(self, route: Route | None, summary: QpSummary) -> None:
        span_ns, rate_bps, sending_bps = (
            summary.last_ns - summary.first_ns,
            summary.rate_bps,
            summary.sending_bps,
        )
        if rate_bps is None:
            rate_bps = self.rate_bps
        elif self.rate_bps:
            rate_bps = self.rate_bps + span_ns / (span_ns + RATE_SMOOTHING_NS / 2) * (
                rate_bps - self.rate_bps
            )
        self.place(route, rate_bps)
        if sending_bps and self.sending_bps:
            self.sending_bps += span_ns / (span_ns + _SENDING_SMOOTHING_NS) * (sending_bps - self.sending_bps)
        else:
            self.sending_bps = sending_bps or self.sending_bps

    def place(self, route: Route | None, rate_bps: float) -> None:
        """Keeps each link's total of this host's own traffic in step."""
        self.nic.bps += rate_bps - self.rate_bps
        if route is not self.route:
            self.sending_bps = None
        if self.route is not None:
            for record in self.route.links:
                record.own_bps -= self.rate_bps
                record.own_queue_pairs -= self.rate_bps > 0
        self.route, self.rate_bps = route, rate_bps
        if route is not None:
            for record in route.links:
                record.own_bps += rate_bps
                record.own_queue_pairs += rate_bps > 0


class QpTable:
    def __init__(self) -> None:
        self.entries: dict[QpKey, QpEntry] = {}
        self.path_maps: dict[tuple[str, str], PathMap] = {}
        self.shed = 0
        self._nics: dict[str, NicLoad] = {}

    def paths_between(self, src: str, dst: str) -> PathMap | None:
        return self.path_maps.get((src, dst))

    def find_or_add(self, qp: QpKey, udp_sport: int) -> QpEntry | None:
        entry = self.entries.get(qp)
        if entry is None:
            if len(self.entries) >= MAX_QUEUE_PAIRS:
                self.shed += 1
                return None
            paths = self.path_maps.setdefault((qp.src, qp.dst), PathMap(qp.src, qp.dst))
            entry = self.entries[qp] = QpEntry(qp, udp_sport, paths, self._nics.setdefault(qp.src, NicLoad()))
        return entry

    def sending(self, sender: QpKey | str, *, since_ns: int) -> list[QpEntry]:
        """That QP, or those of that address, if telemetry has shown them since then."""
        if isinstance(sender, str):
            entries = [entry for entry in self.entries.values() if entry.qp.src == sender]
        else:
            entries = [self.entries[sender]] if sender in self.entries else []
        return [entry for entry in entries if (entry.seen_ns or 0) >= since_ns]

    def age(self, now_ns: int, *, path_lifetime_ns: int) -> None:
        for entry in list(self.entries.values()):
            idle_ns = _FORGET_AFTER_NS if entry.seen_ns is None else now_ns - entry.seen_ns
            if idle_ns >= _IDLE_AFTER_NS and entry.rate_bps:
                entry.place(entry.route, 0.0)
            if idle_ns >= _FORGET_AFTER_NS and not entry.registered:
                del self.entries[entry.qp]
        self.path_maps = {(entry.qp.src, entry.qp.dst): entry.paths for entry in self.entries.values()}
        self._nics = {entry.qp.src: entry.nic for entry in self.entries.values()}
        for paths in self.path_maps.values():
            paths.forget_older_than(now_ns - path_lifetime_ns)
            paths.foresight.age(now_ns)
