"""Chooses which ports to probe: new ones to find paths, and known ones to keep their figures fresh."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from hopsteer_agent.steering.actions import Probe
from hopsteer_agent.steering.path_map import PathMap
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.units import MS_NS, SECOND_NS

# Vendors' calls to move a QP accept only the dynamic range.
FIRST_PORT, LAST_PORT = 49_152, 65_535

_URGENT_INTERVAL_NS = 40 * MS_NS
_ROUTINE_INTERVAL_NS = SECOND_NS
_URGENT_FOR_NS = 500 * MS_NS
_ROUTINE_SHARE = 0.2
_NEW_PORTS_AT_ONCE = 8
_MAX_UNANSWERED_NEW_PORTS = 64
_BLACK_HOLE_PROBES = 8
_SILENT_PEER_NS = 3 * SECOND_NS

BlackHole = tuple[PathMap, int]


@dataclass(slots=True, eq=False)
class _Target:
    paths: PathMap
    queue_pairs: int = 0
    urgent_until_ns: int = 0
    due_ns: int = 0
    # Ports of QPs that no telemetry has shown yet, and their unanswered probes.
    unseen_ports: dict[int, int] = field(default_factory=dict)
    next_psns: dict[int, int] = field(default_factory=dict)
    new_ports: deque[int] = field(default_factory=lambda: deque(maxlen=_MAX_UNANSWERED_NEW_PORTS))


class Prober:
    """Probes only toward peers of registered QPs, and within one budget for the whole host."""

    def __init__(self, probes_per_s: float, rng: Random) -> None:
        self._rng = rng
        self._is_on = probes_per_s > 0
        self._budget = TokenBucket(per_s=probes_per_s, burst=max(probes_per_s / 25, 1) if probes_per_s else 0)
        self._routine_budget = TokenBucket(
            per_s=probes_per_s * _ROUTINE_SHARE, burst=max(probes_per_s / 25, 1)
        )
        self._targets: dict[PathMap, _Target] = {}
        # Both take turns, so that no peer starves when the budget is short.
        self._routine: deque[_Target] = deque()
        self._urgent: deque[_Target] = deque()

    def add_queue_pair(self, paths: PathMap, *, unseen_port: int | None) -> None:
        if paths not in self._targets:
            self._targets[paths] = _Target(paths)
            if self._is_on:
                self._routine.append(self._targets[paths])
        self._targets[paths].queue_pairs += 1
        if unseen_port is not None:
            self._targets[paths].unseen_ports[unseen_port] = 0

    def remove_queue_pair(self, paths: PathMap, port: int) -> None:
        target = self._targets[paths]
        target.unseen_ports.pop(port, None)
        target.queue_pairs -= 1
        if not target.queue_pairs:
            del self._targets[paths]

    def hurry(self, paths: PathMap, now_ns: int) -> None:
        if self._is_on and (target := self._targets.get(paths)):
            if not target.urgent_until_ns:
                self._urgent.append(target)
                target.due_ns = now_ns
            target.urgent_until_ns = now_ns + _URGENT_FOR_NS

    def note_answer(self, paths: PathMap, port: int) -> None:
        target = self._targets.get(paths)
        if target:
            target.unseen_ports.pop(port, None)
        if target and port in target.new_ports:
            target.new_ports.remove(port)
            paths.fruitless_ports += port not in paths.by_port

    def plan(self, now_ns: int) -> tuple[list[Probe], list[BlackHole]]:
        """Returns the probes to send, and the ports that have just proved to be black holes."""
        probes: list[Probe] = []
        black_holes: list[BlackHole] = []
        for line in (self._urgent, self._routine):
            urgent = line is self._urgent
            for _ in range(min(len(line), 16)):
                if self._budget.available(now_ns) < 1 or not (
                    urgent or self._routine_budget.available(now_ns) > 0
                ):
                    break
                target = line.popleft()
                if not target.queue_pairs or (urgent and target.urgent_until_ns < now_ns):
                    target.urgent_until_ns = 0
                    continue
                line.append(target)
                if target.due_ns <= now_ns:
                    chosen = self._probe(target, urgent, now_ns, black_holes)
                    self._budget.spend(len(chosen))
                    self._routine_budget.spend(0 if urgent else len(chosen))
                    probes += chosen
        return probes, black_holes

    def _probe(self, target: _Target, urgent: bool, now_ns: int, black_holes: list[BlackHole]) -> list[Probe]:
        paths = target.paths
        # A peer that never answers may have no agent, so it gets one probe a second.
        peer_answers = paths.answered_ns is not None and now_ns - paths.answered_ns < _SILENT_PEER_NS
        interval_ns = _URGENT_INTERVAL_NS if urgent and peer_answers else _ROUTINE_INTERVAL_NS
        due = [
            r for r in paths.by_port.values() if r.probed_ns is None or now_ns - r.probed_ns >= interval_ns
        ]
        due.sort(key=lambda route: route.probed_ns or 0)
        most = self._budget.available(now_ns) if peer_answers else 1
        new_ports = 0 if paths.explored else min(_NEW_PORTS_AT_ONCE, max(most - len(due), most // 2, not due))
        finished = not peer_answers or (paths.explored and len(due) <= most)
        target.due_ns = now_ns + (interval_ns if finished else min(interval_ns, _URGENT_INTERVAL_NS) // 4)
        ports = [self._rng.randint(FIRST_PORT, LAST_PORT) for _ in range(new_ports)]
        target.new_ports.extend(ports)
        for route in due[: most - new_ports]:
            assert route.port is not None
            ports.append(route.port)
            route.probed_ns = now_ns
            # Silence counts only while other paths answer; otherwise it is the peer or the feedback.
            if (paths.answered_ns or 0) > route.seen_ns + 2 * _URGENT_INTERVAL_NS and peer_answers:
                route.unanswered_probes += 1
                self._note_silence(paths, route.port, route.unanswered_probes, now_ns, black_holes)
        if peer_answers:
            for port in list(islice(target.unseen_ports, max(1, most - len(ports)))):
                ports.append(port)
                unanswered = target.unseen_ports.pop(port)
                self._note_silence(paths, port, unanswered, now_ns, black_holes)
                if unanswered < _BLACK_HOLE_PROBES:
                    target.unseen_ports[port] = unanswered + 1
        target.next_psns = {
            port: psn
            for port, psn in target.next_psns.items()
            if port in paths.by_port or port in target.new_ports or port in target.unseen_ports
        }
        return [
            Probe(paths.src, paths.dst, port, self._next_psn(target, port), paths.hop_format)
            for port in ports
        ]

    def _note_silence(
        self, paths: PathMap, port: int, unanswered: int, now_ns: int, black_holes: list[BlackHole]
    ) -> None:
        if unanswered == _BLACK_HOLE_PROBES:
            black_holes.append((paths, port))
        elif 2 < unanswered < _BLACK_HOLE_PROBES:
            self.hurry(paths, now_ns)

    def _next_psn(self, target: _Target, port: int) -> int:
        # A random start, so that the receiver never joins this run to an older one on the same port.
        psn = target.next_psns[port] if port in target.next_psns else self._rng.getrandbits(24)
        target.next_psns[port] = (psn + 1) % (1 << 24)
        return psn
