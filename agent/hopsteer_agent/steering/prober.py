"""Chooses which ports to probe: new ones to find paths, and known ones to keep their figures fresh."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from hopsteer_agent.steering.actions import Probe
from hopsteer_agent.steering.foresight import Blindness
from hopsteer_agent.steering.path_map import PathMap
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.units import MS_NS, SECOND_NS

# Vendors' calls to move a QP accept only the dynamic range.
FIRST_PORT, LAST_PORT = 49_152, 65_535

_URGENT_INTERVAL_NS = 30 * MS_NS
_ROUTINE_INTERVAL_NS = SECOND_NS
_SEARCH_FOR_NS = 500 * MS_NS
_ROUTINE_SHARE = 0.2
_TARGETS_PER_TICK = 16
_NEW_PORTS_AT_ONCE = 8
_MAX_UNANSWERED_NEW_PORTS = 64
_LATE_ANSWER_NS = 500 * MS_NS
_BLACK_HOLE_PROBES = 8
_SILENT_PEER_NS = 3 * SECOND_NS
# Clearing a link that lost 1% takes 1,400 probes.
_SUSPECT_PROBES_AT_ONCE = 4
# HPCC's clock and byte counter wrap before the next tick, so only a close pair of probes gives a rate.
_PAIR_GAP_NS = 4 * MS_NS

BlackHole = tuple[PathMap, int]


@dataclass(slots=True, eq=False)
class _Target:
    paths: PathMap
    queue_pairs: int = 0
    urgent_until_ns: int = 0
    due_ns: int = 0
    # Ports of QPs that no telemetry has shown, such as those that only acknowledge; and their silences.
    unseen_ports: dict[int, int] = field(default_factory=dict)
    next_psns: dict[int, int] = field(default_factory=dict)
    new_ports: deque[int] = field(default_factory=lambda: deque(maxlen=_MAX_UNANSWERED_NEW_PORTS))
    # When each port was first probed since its last answer, and the latest such time that has been answered.
    asked_ns: dict[int, int] = field(default_factory=dict)
    answered_through_ns: int = 0
    is_behind: bool = False

    def is_awaited(self, port: int, now_ns: int) -> bool:
        """A busy peer answers late but in order, so a probe may yet be answered until a later one has been.

        That excuses no peer that was prompt and has since said nothing at all.
        """
        is_heard = self.is_behind or now_ns - (self.paths.answered_ns or 0) < _LATE_ANSWER_NS
        return is_heard and self.asked_ns.get(port, 0) > self.answered_through_ns

    def room_for_new_ports(self, now_ns: int) -> int:
        """More would lengthen the peer's backlog, and push out the ports whose answers end the search."""
        awaited = sum(self.is_awaited(port, now_ns) for port in self.new_ports)
        return max(0, (_NEW_PORTS_AT_ONCE if self.is_behind else _MAX_UNANSWERED_NEW_PORTS) - awaited)


class Prober:
    """Probes only toward peers of registered QPs, and within one budget for the whole host."""

    def __init__(self, probes_per_s: float, rng: Random, *, may_guess: bool = False) -> None:
        self._rng = rng
        self._is_on = probes_per_s > 0
        # Turning probes off does not in itself allow moves to random ports.
        self._when_off = Blindness.TURNED_OFF if may_guess else None
        self._budget = TokenBucket(per_s=probes_per_s, burst=max(probes_per_s / 25, 1) if probes_per_s else 0)
        self._reserve = int(probes_per_s / 50)
        self._routine_budget = TokenBucket(
            per_s=probes_per_s * _ROUTINE_SHARE, burst=max(probes_per_s / 25, 1)
        )
        self._targets: dict[PathMap, _Target] = {}
        # What keeps each of this host's addresses from probing.
        self.obstacles: dict[str, Blindness] = {}
        # Both take turns, so that no peer starves when the budget is short.
        self._routine: deque[_Target] = deque()
        self._urgent: deque[_Target] = deque()

    def add_queue_pair(self, paths: PathMap, *, unseen_port: int | None) -> None:
        if paths not in self._targets:
            self._targets[paths] = _Target(paths)
            paths.foresight.obstacle = self.obstacles.get(paths.src) if self._is_on else self._when_off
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

    def note_obstacles(self, obstacles: dict[str, Blindness]) -> None:
        if self._is_on and obstacles != self.obstacles:
            self.obstacles = obstacles
            for paths in self._targets:
                paths.foresight.obstacle = obstacles.get(paths.src)

    def hurry(self, paths: PathMap, now_ns: int, until_ns: int) -> None:
        if self._is_on and (target := self._targets.get(paths)):
            if not target.urgent_until_ns:
                self._urgent.append(target)
                target.due_ns = now_ns
            target.urgent_until_ns = max(target.urgent_until_ns, until_ns)

    def note_data(self, paths: PathMap, port: int) -> None:
        """A QP's first telemetry. Its other paths are now worth finding."""
        if target := self._targets.get(paths):
            target.unseen_ports.pop(port, None)
            target.due_ns *= paths.answered_ns is None or paths.explored

    def uses(self, paths: PathMap, port: int) -> bool:
        return port in paths.by_port or (paths in self._targets and port in self._targets[paths].unseen_ports)

    def spare(self, now_ns: int) -> int:
        """What others may spend, and leave half a burst for steering."""
        return max(0, self._budget.available(now_ns) - self._reserve) if self._is_on else 0

    def spend(self, count: int) -> None:
        self._budget.spend(count)

    def note_answer(self, paths: PathMap, port: int, now_ns: int) -> None:
        paths.foresight.note_answer(now_ns)
        if target := self._targets.get(paths):
            if (asked_ns := target.asked_ns.pop(port, 0)) > target.answered_through_ns:
                target.answered_through_ns, target.is_behind = asked_ns, now_ns - asked_ns > _LATE_ANSWER_NS
            if port in target.unseen_ports:
                target.unseen_ports[port] = 0
            if port in target.new_ports:
                target.new_ports.remove(port)
                paths.fruitless_ports += port not in paths.by_port

    def plan(self, now_ns: int) -> tuple[list[Probe], list[BlackHole]]:
        """Returns the probes to send, and the ports that have just proved to be black holes."""
        probes: list[Probe] = []
        black_holes: list[BlackHole] = []
        for line in (self._urgent, self._routine):
            urgent = line is self._urgent
            for _ in range(min(len(line), _TARGETS_PER_TICK)):
                target = line[0]
                if not target.queue_pairs or (urgent and target.urgent_until_ns < now_ns):
                    line.popleft().urgent_until_ns = 0
                    continue
                if target.due_ns <= now_ns and (urgent or not target.urgent_until_ns):
                    if self._budget.available(now_ns) < 1 or not (
                        urgent or self._routine_budget.available(now_ns) > 0
                    ):
                        break
                    chosen = self._probe(target, urgent, now_ns, black_holes)
                    self._budget.spend(len(chosen))
                    self._routine_budget.spend(0 if urgent else len(chosen))
                    probes += chosen
                line.rotate(-1)
        return probes, black_holes

    def _probe(self, target: _Target, urgent: bool, now_ns: int, black_holes: list[BlackHole]) -> list[Probe]:
        paths = target.paths
        if paths.answered_ns is None or now_ns - paths.answered_ns >= _SILENT_PEER_NS:
            # It may have no agent, so it gets one probe a second.
            paths.foresight.note_silent_peer()
            target.due_ns = now_ns + _ROUTINE_INTERVAL_NS
            return self._numbered(target, self._new_ports(target, 1), [], now_ns)
        interval_ns = _URGENT_INTERVAL_NS if urgent else _ROUTINE_INTERVAL_NS
        in_pairs = urgent and paths.hop_format == "hpcc"
        most = max(1, self._budget.available(now_ns) // (1 + in_pairs))
        # A QP that sends nothing needs another path only when its own is dead.
        explores = not paths.explored and (urgent or paths.carries_data)
        routes = paths.by_port.values() if urgent or paths.carries_data else ()
        due = sorted((r for r in routes if now_ns - r.probed_ns >= interval_ns), key=lambda r: r.probed_ns)
        room = target.room_for_new_ports(now_ns) if explores else 0
        new_count = min(_NEW_PORTS_AT_ONCE, room, max(most - len(due), most // 2))
        target.due_ns = now_ns + (_URGENT_INTERVAL_NS // 4 if explores or len(due) > most else interval_ns)
        known = []
        for route in due[: most - new_count]:
            assert route.port is not None
            known.append(route.port)
            route.probed_ns = now_ns
            # Silence counts only while other paths answer; otherwise it is the peer or the feedback.
            others_answer = paths.answered_ns > route.seen_ns + 2 * _URGENT_INTERVAL_NS
            if others_answer and not target.is_awaited(route.port, now_ns):
                route.unanswered_probes += 1
                self._note_silence(paths, route.port, route.unanswered_probes, now_ns, black_holes)
        ports = known + self._new_ports(target, new_count)
        ports += self._watch_unseen(target, max(1, most - len(ports)), now_ns, black_holes)
        suspects = [r.port for r in routes if r.port is not None and r.suspects and not r.black_holed]
        if suspects and not urgent:
            ports += [self._rng.choice(suspects)] * max(0, min(_SUSPECT_PROBES_AT_ONCE, most - len(ports)))
            target.due_ns = min(target.due_ns, now_ns + _URGENT_INTERVAL_NS)
        paths.foresight.note_probes(len(ports), now_ns)
        return self._numbered(target, ports, known if in_pairs else [], now_ns)

    def _new_ports(self, target: _Target, count: int) -> list[int]:
        ports = [self._rng.randint(FIRST_PORT, LAST_PORT) for _ in range(count)]
        target.new_ports.extend(ports)
        return ports

    def _watch_unseen(
        self, target: _Target, most: int, now_ns: int, black_holes: list[BlackHole]
    ) -> list[int]:
        paths, ports = target.paths, list(islice(target.unseen_ports, most))
        others_answer = now_ns - (paths.answered_ns or 0) <= 2 * _URGENT_INTERVAL_NS
        for port in ports:
            unanswered = target.unseen_ports.pop(port)
            self._note_silence(paths, port, unanswered + (unanswered == 1), now_ns, black_holes)
            if unanswered < _BLACK_HOLE_PROBES:
                is_missing = others_answer and not target.is_awaited(port, now_ns)
                target.unseen_ports[port] = unanswered + (is_missing or not unanswered)
        return ports

    def _note_silence(
        self, paths: PathMap, port: int, unanswered: int, now_ns: int, black_holes: list[BlackHole]
    ) -> None:
        if unanswered == _BLACK_HOLE_PROBES:
            if paths.foresight.trusts_silence(now_ns):
                black_holes.append((paths, port))
        elif 1 < unanswered < _BLACK_HOLE_PROBES:
            self.hurry(paths, now_ns, now_ns + _SEARCH_FOR_NS)

    def _numbered(self, target: _Target, ports: list[int], again: list[int], now_ns: int) -> list[Probe]:
        paths, probes = target.paths, []
        if len(target.next_psns) > 2 * (
            len(paths.by_port) + len(target.unseen_ports) + len(target.new_ports)
        ):
            in_use = {*paths.by_port, *target.new_ports, *target.unseen_ports}
            target.next_psns = {port: psn for port, psn in target.next_psns.items() if port in in_use}
            target.asked_ns = {port: ns for port, ns in target.asked_ns.items() if port in in_use}
        for after_ns, batch in ((0, ports), (_PAIR_GAP_NS, again)):
            for port in batch:
                # A random start, so that the receiver never joins this run to an older one on the same port.
                psn = target.next_psns[port] if port in target.next_psns else self._rng.getrandbits(24)
                target.next_psns[port] = (psn + 1) % (1 << 24)
                target.asked_ns.setdefault(port, now_ns)
                probes.append(Probe(paths.src, paths.dst, port, psn, paths.hop_format, after_ns))
        return probes
