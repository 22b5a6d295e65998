"""Which source port leads to which path, for one pair of addresses.

The agent does not know the switches' hashes. It learns from the hops in data and probes.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from hopsteer_agent.steering.foresight import Foresight
from hopsteer_agent.steering.link_view import LinkRecord, LinkView
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link, Path, QpSummary

MAX_ROUTES = 256

_LOSS_HALF_LIFE_NS = SECOND_NS
_MIN_LOSS_EVENTS = 3
# Three losses in three packets do not mean total loss; this many imagined deliveries temper the rate.
_PRIOR_PACKETS = 20
_DATA_IS_FRESH_NS = 500 * MS_NS


@dataclass(slots=True)
class Tally:
    """Packets that arrived, and the gaps before them."""

    packets: int = 0
    gaps: int = 0


@dataclass(slots=True, eq=False)
class Route:
    """One path, a port known to lead to it, and its recent loss that no queue explains."""

    path: Path
    links: tuple[LinkRecord, ...]
    port: int | None
    ends_at_host: bool
    path_id: int | None = None
    seen_ns: int = 0
    # When data last showed that `port` leads here.
    data_seen_ns: int = -SECOND_NS
    # Since then a probe from `port` has gone another way.
    is_contradicted: bool = False
    probed_ns: int = -SECOND_NS
    shunned_until_ns: int = 0
    unanswered_probes: int = 0
    black_holed: bool = False
    packets: float = 0.0
    lost: float = 0.0
    gaps: float = 0.0
    halved_ns: int = 0
    avoided: frozenset[Link] = frozenset()
    # Since the pair's paths began to be compared, if they ever have been.
    tally: Tally | None = None

    def count(self, *, packets: int, lost: int, gaps: int, now_ns: int) -> None:
        halvings = (now_ns - self.halved_ns) // _LOSS_HALF_LIFE_NS
        if halvings:
            factor = 0.5 ** min(halvings, 64)
            self.packets, self.lost, self.gaps = self.packets * factor, self.lost * factor, self.gaps * factor
            self.halved_ns = now_ns
        if gaps and self.gaps < 0.5:
            self.packets = 0  # a clean past must not dilute a fault that has just begun
        self.packets += packets
        self.lost = max(0.0, self.lost + lost)
        self.gaps += gaps

    @property
    def loss_ratio(self) -> float:
        """Zero until there are enough separate gaps to rule out one burst or one reordering."""
        if self.black_holed:
            return 1.0
        if self.gaps < _MIN_LOSS_EVENTS or self.lost < _MIN_LOSS_EVENTS:
            return 0.0
        return self.lost / (self.lost + self.packets + _PRIOR_PACKETS)

    @property
    def suspects(self) -> list[LinkRecord]:
        return [record for record in self.links if record.suspected_loss_ratio]

    def suits_plans(self, now_ns: int) -> bool:
        return (
            self.port is not None and now_ns >= self.shunned_until_ns and not (self.suspects or self.avoided)
        )


class Step(NamedTuple):
    """A move that is worth making. A trial has no route, since nothing says where its port leads."""

    udp_sport: int
    route: Route | None
    is_sidestep: bool = False


@dataclass(slots=True, eq=False)
class PathMap:
    src: str
    dst: str
    routes: dict[Path, Route] = field(default_factory=dict)
    by_port: dict[int, Route] = field(default_factory=dict)
    hop_format: str | None = None
    answered_ns: int | None = None
    carries_data: bool = False
    # Probes are answered through switch exports, or by a capture that is dropping frames.
    answers_go_missing: bool = False
    peer_ports: int = 1
    # Data and a probe from one port took different paths: switches have rehashed, or they hash the QP number.
    is_doubted: bool = False
    # Ports tried since one last led somewhere new.
    fruitless_ports: int = 0
    # While it is misled, `by_port` is true only of probes.
    foresight: Foresight = field(default_factory=Foresight)
    # When the routes' tallies began, and when they were last looked at.
    counted_since_ns: int = 0
    compared_ns: int = 0

    def learn(self, summary: QpSummary, links: LinkView, now_ns: int) -> Route:
        port, path, is_data = summary.udp_sport, summary.path, not summary.is_probe
        known = self.by_port.get(port)
        route = known if known and known.path == path else self._route_for(path, links, summary.path_complete)
        if not (is_data and self.foresight.is_misled):
            self._learn_port(port, route, known, is_data, now_ns)
        route.seen_ns = self.answered_ns = now_ns
        route.unanswered_probes, route.black_holed, route.path_id = 0, False, summary.path_id
        self.hop_format = summary.hop_format
        return route

    def route_of_data(self, port: int) -> Route | None:
        return None if self.foresight.is_misled else self.by_port.get(port)

    def _learn_port(self, port: int, route: Route, known: Route | None, is_data: bool, now_ns: int) -> None:
        if known is not None and not is_data and now_ns - known.data_seen_ns < _DATA_IS_FRESH_NS:
            # A probe never overrules data, which would show a rehash soon enough itself.
            self.is_doubted = known.is_contradicted = route is not known
            if route is known:
                self.foresight.note_agreement()
        elif route is not known:
            if known is not None:
                self.forget_ports()  # the switches have rehashed, so every other port is in doubt
                self.is_doubted |= is_data
            # A port that data uses is the better one to probe, since it tests what probes can predict.
            if route.port is None or (is_data and now_ns - route.data_seen_ns >= _DATA_IS_FRESH_NS):
                self._assign(route, port)
        if is_data and route.port == port:
            route.data_seen_ns, self.carries_data = now_ns, True
            if route.is_contradicted:
                route.is_contradicted = False
                self.foresight.note_contradiction(now_ns)
                if self.foresight.is_misled:
                    self.forget_ports()

    def _assign(self, route: Route, port: int) -> None:
        route.is_contradicted = False
        if route.port is None:
            self.fruitless_ports = 0
        else:
            del self.by_port[route.port]
        route.port, route.probed_ns, route.data_seen_ns, self.by_port[port] = (
            port,
            -SECOND_NS,
            -SECOND_NS,
            route,
        )

    def _route_for(self, path: Path, links: LinkView, ends_at_host: bool) -> Route:
        if path not in self.routes:
            if len(self.routes) >= MAX_ROUTES:
                self._drop(min(self.routes.values(), key=lambda route: route.seen_ns))
            self.routes[path] = Route(
                path, links.along(path), None, ends_at_host, avoided=links.avoided_on(self.src, path)
            )
            self.routes[path].tally = Tally() if self.compared_ns else None
            self.peer_ports = len({known[-1] for known in self.routes}) if ends_at_host else 1
        return self.routes[path]

    def forget_ports(self) -> None:
        for route in self.by_port.values():
            route.port = None
        self.by_port.clear()
        self.fruitless_ports = 0

    def forget_older_than(self, seen_ns: int) -> None:
        for route in [route for route in self.routes.values() if route.seen_ns < seen_ns]:
            self._drop(route)

    def _drop(self, route: Route) -> None:
        del self.routes[route.path]
        if route.port is not None:
            del self.by_port[route.port]
            route.port, self.fruitless_ports = None, 0

    @property
    def explored(self) -> bool:
        """With n paths known, one more would stay hidden through this many draws 2% of the time."""
        return len(self.by_port) >= MAX_ROUTES or self.fruitless_ports >= 4 * (len(self.by_port) + 1)

    def needless_risks(self, route: Route) -> frozenset[Link]:
        """The links of `route` that the controller advises against, and that some port may avoid."""
        if not self.explored:
            return route.avoided
        return route.avoided - route.avoided.intersection(*(other.avoided for other in self.by_port.values()))

    def unavoidable_links(self, route: Route) -> set[LinkRecord]:
        """The links of `route` that no choice of port is known to avoid."""
        others = [other for other in self.by_port.values() if other is not route]
        if not others and not self.explored:
            return set(route.links[-1:] if route.ends_at_host else ())
        return set(route.links).intersection(*(other.links for other in others))
