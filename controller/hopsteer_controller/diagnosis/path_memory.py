"""The paths that data and probes have taken between each pair of addresses, and the ports that led there."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hopsteer_controller.diagnosis.cases import Pair
from hopsteer_controller.diagnosis.period import Sighting
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import PROBE_QP, Link, Path, QpKey

MAX_PAIRS = 500_000

_MAX_PATHS = 256
_MAX_PORTS = 1024
_MAX_DRAWS = 4096
_MAX_WITNESSES = 64
_PATH_LIFETIME_NS = 600 * SECOND_NS
# QPs and jobs come and go, so limits of size alone would let these tables grow for weeks.
_PORT_LIFETIME_NS, _DRAW_LIFETIME_NS = 300 * SECOND_NS, 3600 * SECOND_NS
# Most are probed only once. An agent probes those that it keeps each second, or forgets them in a minute.
_PROBED_PORT_LIFETIME_NS = 60 * SECOND_NS


class Rehash(NamedTuple):
    """The same port led along `path` before `time_ns`, and elsewhere after it."""

    qp: QpKey
    path: Path
    time_ns: int


class Witness(NamedTuple):
    """A path that was seen between a pair."""

    pair: Pair
    path: Path


@dataclass(slots=True)
class PairPaths:
    # When each was last seen.
    paths: dict[Path, int] = field(default_factory=dict)
    # By QP number and port, as one number: the path, and when it was last seen. The stalest comes first.
    ports: dict[int, tuple[Path, int]] = field(default_factory=dict)
    probed_ports: dict[int, tuple[Path, int]] = field(default_factory=dict)
    # When probes from new ports arrived. Each is a fresh draw of the switches' hashes.
    draws_ns: "array[int]" = field(default_factory=lambda: array("q"))
    last_ns: int = 0

    def forget_old(self, now_ns: int) -> None:
        """Call it after adding a port. The latest draw stays, however old."""
        for ports, life_ns in (self.ports, _PORT_LIFETIME_NS), (self.probed_ports, _PROBED_PORT_LIFETIME_NS):
            while ports and (len(ports) > _MAX_PORTS or now_ns - next(iter(ports.values()))[1] > life_ns):
                del ports[next(iter(ports))]
        if len(draws_ns := self.draws_ns) > 1:
            stale = bisect_left(draws_ns, now_ns - _DRAW_LIFETIME_NS, hi=len(draws_ns) - 1)
            del draws_ns[: max(stale, len(draws_ns) - _MAX_DRAWS)]

    def shared(self, path: Path) -> Path:
        """The copy that is kept already, since a thousand ports lead along a few paths."""
        return next((known for known in self.paths if known == path), path)


class PathMemory:
    def __init__(self) -> None:
        self.pairs: LruTable[Pair, PairPaths] = LruTable(MAX_PAIRS)
        self._by_link: dict[Link, dict[Witness, None]] = {}
        self._by_switch: dict[int | None, list[Link]] = {}

    def add(self, sightings: Iterable[Sighting]) -> list[Rehash]:
        rehashes = []
        for qp, port, path, first_ns, last_ns in sorted(sightings, key=lambda sighting: sighting.last_ns):
            if path[1].switch_id is None:  # links with no names cannot be matched between pairs
                continue
            known = self.pairs.touch(qp[:2], _new_pair)
            ports = known.probed_ports if qp.dest_qp == PROBE_QP else known.ports
            before, _ = ports.pop(key := qp.dest_qp << 16 | port, (None, 0))
            ports[key] = before if before == path else known.shared(path), last_ns
            if before is None and qp.dest_qp == PROBE_QP:
                known.draws_ns.append(last_ns)
            elif before is not None and before != path:
                rehashes.append(Rehash(qp, before, max(first_ns, known.paths.get(before, 0))))
            if before is None:
                known.forget_old(last_ns)
            if path not in known.paths:
                self._learn(Witness(qp[:2], path), known)
            known.paths[path] = known.last_ns = max(last_ns, known.paths.get(path, 0))
        return rehashes

    def note_stalled(self, stall: Rehash) -> None:
        """Learns a path from its sender's word alone."""
        if len(stall.path) > 1 and stall.path[1].switch_id is not None:
            known = self.pairs.touch(stall.qp[:2], _new_pair)
            if stall.path not in known.paths:
                self._learn(Witness(stall.qp[:2], stall.path), known)
                known.paths[stall.path] = stall.time_ns

    def _learn(self, witness: Witness, known: PairPaths) -> None:
        if len(known.paths) >= _MAX_PATHS:
            del known.paths[min(known.paths, key=known.paths.__getitem__)]
        for link in witness.path:
            witnesses = self._by_link.setdefault(link, {})
            if not witnesses:
                self._by_switch.setdefault(link.switch_id, []).append(link)
            witnesses[witness] = None
            if len(witnesses) > _MAX_WITNESSES:
                del witnesses[next(iter(witnesses))]

    def trim(self, most_pairs: int) -> None:
        """Forgets the pairs seen least lately. It is for when their paths can be recalled."""
        while len(self.pairs) > most_pairs:
            pair, known = self.pairs.popitem(last=False)
            for path in known.paths:
                for link in self._by_link.keys() & path:
                    self._by_link[link].pop(Witness(pair, path), None)
                    if not self._by_link[link]:
                        del self._by_link[link]
                        self._by_switch[link.switch_id].remove(link)

    def crossing(self, link: Link) -> Iterable[Witness]:
        """Some of the paths that have crossed it."""
        return self._by_link.get(link, ())

    def links_from(self, switch_id: int) -> list[Link]:
        return self._by_switch.get(switch_id, [])

    def between(self, pair: Pair, now_ns: int) -> Iterator[Path]:
        paths = self.pairs[pair].paths if pair in self.pairs else {}
        return (path for path, seen_ns in paths.items() if now_ns - seen_ns < _PATH_LIFETIME_NS)


def _new_pair(_: Pair) -> PairPaths:
    return PairPaths()
