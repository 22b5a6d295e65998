"""Recent roll-ups, in a fixed amount of memory, so that the page has a history with no database.

Each roll-up leaves a frame. Where not everything fits, it keeps the worst, and whatever was asked for lately.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hopsteer_controller.gauges.digest import CODES, HEALTHS, combine
from hopsteer_controller.gauges.records import Rollup
from hopsteer_controller.gauges.settings import GaugeSettings
from hopsteer_controller.gauges.sheet import Sheet
from hopsteer_controller.slices import Steps
from hopsteer_proto.gauges import Load, Point
from hopsteer_proto.records import Health
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import SECOND_NS
from hopsteer_topology.fabric import Floats, Ints

_ROW_BYTES = 8 + 1 + 4 * len(Load._fields)
# It bounds the size of an answer. Roll-ups that come faster than this allows leave no frame.
_MAX_FRAMES = 1200
_MAX_WATCHED = 256


class _Frame(NamedTuple):
    time_ns: int
    keys: Ints
    healths: NDArray[np.int8]
    loads: NDArray[np.float32]


def key_of(kind: str, name: str) -> int:
    """A link's key is its row. These are negative, and two of a million collide once in ten million runs."""
    return hash((kind, name)) | -(1 << 63)


class RecentSeries:
    def __init__(self, settings: GaugeSettings) -> None:
        self._kept_ns = round(settings.series_minutes * 60 * SECOND_NS)
        self.interval_ns = max(round(settings.interval_s * SECOND_NS), self._kept_ns // _MAX_FRAMES)
        self._room = settings.series_mb * 1_000_000 // _ROW_BYTES
        self._frame_rows = self._room // (self._kept_ns // self.interval_ns + 1)
        self._frames: deque[_Frame] = deque()
        self._watched: LruTable[int, bool] = LruTable(_MAX_WATCHED)
        self._rows = 0

    @property
    def size_bytes(self) -> int:
        return self._rows * _ROW_BYTES

    def add(self, rollup: Rollup, sheet: Sheet) -> Steps[None]:
        fleet, watched = rollup.fleet, self._watched
        if self._frames and fleet.time_ns - self._frames[-1].time_ns < self._kept_ns // _MAX_FRAMES:
            return
        worst = max(
            (Health(health) for health, count in fleet.links.items() if count),
            key=CODES.__getitem__,
            default=Health.UNKNOWN,
        )
        named = [(key_of("fabric", ""), worst, fleet.load)]
        for kind, members in (("job", rollup.jobs), ("host", rollup.hosts), ("switch", rollup.switches)):
            keys = [key_of(kind, getattr(member, kind)) for member in members]
            kept = (at for at, key in enumerate(keys) if at < self._frame_rows // 6 or key in watched)
            named += [(keys[at], members[at].health, members[at].load) for at in kept]
            yield
        asked = np.array([key for key in watched if 0 <= key < sheet.size], np.int64)
        room = max(0, self._frame_rows - len(named) - len(asked))
        rows = np.union1d(sheet.order[: min(room, len(rollup.links))], asked)
        named.sort(key=lambda item: item[0])
        named_keys, healths, loads = zip(*named, strict=True)
        frame = _Frame(
            fleet.time_ns,
            np.concatenate([np.array(named_keys, np.int64), rows]),
            np.concatenate([[CODES[health] for health in healths], sheet.healths[rows]], dtype=np.int8),
            np.concatenate([np.array(loads, np.float64), sheet.loads[:, rows].T], dtype=np.float32),
        )
        self._frames.append(frame)
        self._rows += len(frame.keys)
        while self._rows > self._room or self._frames[0].time_ns < frame.time_ns - self._kept_ns:
            self._rows -= len(self._frames.popleft().keys)

    def points(self, keys: Sequence[int], after_ns: int) -> list[Point]:
        """Several keys are combined, as the links of one subject."""
        for key in keys[:_MAX_WATCHED]:
            self._watched.touch(key, lambda _: True)
        wanted, found = np.array(keys, np.int64), []
        for frame in self._frames:
            if frame.time_ns > after_ns:
                at = np.minimum(frame.keys.searchsorted(wanted), len(frame.keys) - 1)
                if len(at := at[frame.keys[at] == wanted]):
                    found.append((frame.time_ns, HEALTHS[frame.healths[at].max()], frame.loads[at]))
        if not found:
            return []
        groups = np.repeat(np.arange(len(found)), [len(loads) for _, _, loads in found])
        columns = np.concatenate([loads for _, _, loads in found], dtype=np.float64).T
        combined = combine(columns, np.arange(len(groups)), groups, len(found))
        return [
            Point(time_ns=time_ns, health=health, load=_rounded(figures))
            for (time_ns, health, _), figures in zip(found, combined.T, strict=True)
        ]


def _rounded(figures: Floats) -> Load:
    """To the digits that single precision has kept."""
    return Load(*[float(f"{figure:.6g}") if figure == figure else None for figure in figures.tolist()])
