"""The QPs that this host sends on: those that jobs registered, and those that only telemetry has shown."""

from dataclasses import dataclass, field
from enum import Enum, auto

from hopsteer_agent.steering.path_map import PathMap, Route
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Path, QpKey

MAX_QUEUE_PAIRS = 65_536
NOT_REGISTERED = "no job has registered it"

_IDLE_AFTER_NS = 10 * SECOND_NS
_FORGET_AFTER_NS = 60 * SECOND_NS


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


@dataclass(slots=True, eq=False)
class QpEntry:
    qp: QpKey
    udp_sport: int
    paths: PathMap
    job: str | None = None
    local_qp: int | None = None
    registered: bool = False
    # Whether telemetry has shown the QP on the port that its owner claimed.
    confirmed: bool = False
    unsteerable: str | None = NOT_REGISTERED
    route: Route | None = None
    rate_bps: float = 0.0
    seen_ns: int | None = None
    packets: int = 0
    lost: int | None = None
    moves: int = 0
    failed_moves: int = 0
    moved_ns: int = 0
    standing: Standing = Standing.UNPROVEN
    calm_since_ns: int | None = None
    held_until_ns: int = 0
    trouble_is_shared: bool = False
    last_decision: str | None = None
    stays: dict[str, Repeats] = field(default_factory=dict)

    def place(self, route: Route | None, rate_bps: float) -> None:
        """Keeps each link's total of this host's own traffic in step."""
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

    def paths_between(self, src: str, dst: str) -> PathMap | None:
        return self.path_maps.get((src, dst))

    def find_or_add(self, qp: QpKey, udp_sport: int) -> QpEntry | None:
        entry = self.entries.get(qp)
        if entry is None:
            if len(self.entries) >= MAX_QUEUE_PAIRS:
                self.shed += 1
                return None
            paths = self.path_maps.setdefault((qp.src, qp.dst), PathMap(qp.src, qp.dst))
            entry = self.entries[qp] = QpEntry(qp, udp_sport, paths)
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
        for paths in self.path_maps.values():
            paths.forget_older_than(now_ns - path_lifetime_ns)
