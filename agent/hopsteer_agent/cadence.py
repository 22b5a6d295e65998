"""When reports are due, at the pace that the controller has set. It does no I/O.

In a small fleet every row goes twice a period. In a large one rows wait for seconds, so those that tell of
trouble or of a change go ahead in reports of their own, for as long as that lasts.
"""

from random import Random

from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import QpSummary

_SHORTEST_INTERVAL_MS = 10
_MAX_REMEMBERED_PATHS = 65_536


class Cadence:
    def __init__(self, rng: Random, now_ns: int) -> None:
        self.census_interval_ns = 0
        self._rng = rng
        self._interval_ns = 500 * MS_NS
        self._urgent_gap_ns = self._queue_bytes = 0
        self._routine_ns = self._sealed_ns = now_ns
        # Each QP's links and their speeds, in this interval and the last.
        self._paths: dict[object, int] = {}
        self._earlier_paths: dict[object, int] = {}

    @property
    def is_slowed(self) -> bool:
        return self._urgent_gap_ns > 0

    def adopt(self, welcome: pb.Welcome) -> None:
        interval_ns = max(welcome.report_interval_ms, _SHORTEST_INTERVAL_MS) * MS_NS
        if welcome.urgent_gap_ms and interval_ns > self._interval_ns:
            # Agents that are told together must not go on to report together.
            self._routine_ns -= self._rng.randrange(interval_ns - self._interval_ns)
        self._interval_ns, self._urgent_gap_ns = interval_ns, welcome.urgent_gap_ms * MS_NS
        self._queue_bytes = welcome.urgent_queue_bytes
        self.census_interval_ns = welcome.census_interval_ms * MS_NS

    def is_urgent(self, summary: QpSummary) -> bool:
        if not self.is_slowed:
            return False
        has_changed = bool(summary.current and summary.samples) and self._note_path(summary)
        if has_changed or summary.lost or summary.gaps or summary.naks:
            return True
        rate_bps = summary.rate_bps or 0.0
        return any((hop.mean_backlog_bytes(rate_bps) or 0) >= self._queue_bytes > 0 for hop in summary.hops)

    def is_routine_due(self, now_ns: int) -> bool:
        return now_ns - self._routine_ns >= self._interval_ns

    def may_hurry(self, now_ns: int) -> bool:
        return self.is_slowed and now_ns - self._sealed_ns >= self._urgent_gap_ns

    def note_sealed(self, now_ns: int, *, is_whole: bool) -> None:
        self._sealed_ns = now_ns
        if is_whole:
            self._routine_ns = now_ns
            self._paths, self._earlier_paths = {}, self._paths

    def _note_path(self, summary: QpSummary) -> bool:
        """Whether it has changed. A probe tries many ports, and each has its own path."""
        key = summary.qp, summary.echoed, summary.is_probe and summary.udp_sport
        seen = hash((summary.path, tuple([hop.speed_bps for hop in summary.hops])))
        before = self._paths.get(key, self._earlier_paths.get(key, seen))
        if key in self._paths or len(self._paths) < _MAX_REMEMBERED_PATHS:
            self._paths[key] = seen
        return seen != before
