"""How often agents should report, given their number and whether the controller keeps up. It does no I/O.

A routine report costs the controller much the same whatever it holds, so a larger fleet sends fewer, longer
ones. What cannot wait is sent early by the agent that sees it.
"""

from collections import Counter

from hopsteer_proto.census import CENSUS_EVERY_REPORTS
from hopsteer_runtime.units import MS_NS, SECOND_NS

# Up to so many agents, a report this often. The smallest fleets report twice a period.
_STEPS_NS = ((128, 0), (256, SECOND_NS), (512, 2 * SECOND_NS))
_LARGE_FLEET_NS = 5 * SECOND_NS
# Within the 10 s after which a silent link or agent counts as unknown.
_OVERLOADED_NS = 8 * SECOND_NS
_OVERLOADED_URGENT_GAP_NS = 2 * SECOND_NS
# A census costs about as much as five reports.
_LARGE_FLEET_CENSUS_NS = 60 * SECOND_NS
# Each change costs a message to every agent, so the pace quickens only after this long with room to.
_QUICKEN_AFTER_NS = 30 * SECOND_NS
# Overload is work waiting this long for its turn, without a break, for that long. A pause is not one.
_LONG_WAIT_NS, _OVERLOADED_AFTER_NS = 500 * MS_NS, 5 * SECOND_NS
_LEAST_LONG_WAITS = 4
_RECOVERED_AFTER_NS = 10 * SECOND_NS


class Pace:
    def __init__(self, period_ms: int) -> None:
        self.quickest_ns = period_ms // 2 * MS_NS  # so that no period misses an agent
        self.interval_ns = self.quickest_ns
        self.is_overloaded = False
        # Whether work is waiting even now, so that what is routine had better be dropped.
        self.is_shedding = False
        self.shed = Counter(routine_reports=0, censuses=0)
        self._needed_ns = 0
        self._long_waits = self._first_long_wait_ns = self._last_long_wait_ns = 0

    @property
    def is_slowed(self) -> bool:
        return self.interval_ns > self.quickest_ns

    @property
    def urgent_gap_ns(self) -> int:
        """Short of a period, so that each has the rows of any trouble that lasts."""
        return _OVERLOADED_URGENT_GAP_NS if self.is_overloaded else self.quickest_ns * 3 // 2

    @property
    def census_interval_ns(self) -> int:
        is_large = self.interval_ns >= _LARGE_FLEET_NS
        return _LARGE_FLEET_CENSUS_NS if is_large else CENSUS_EVERY_REPORTS * self.interval_ns

    def note_wait(self, wait_ns: int, now_ns: int) -> None:
        """Call it several times a second, with how long a piece of work has just waited for its turn."""
        if wait_ns >= _LONG_WAIT_NS:
            if not self._long_waits:
                self._first_long_wait_ns = now_ns - wait_ns
            self._long_waits += 1
            self._last_long_wait_ns = now_ns
            is_lasting = now_ns - self._first_long_wait_ns >= _OVERLOADED_AFTER_NS
            self.is_overloaded |= is_lasting and self._long_waits >= _LEAST_LONG_WAITS
        else:
            self._long_waits = 0
            self.is_overloaded &= now_ns - self._last_long_wait_ns < _RECOVERED_AFTER_NS
        self.is_shedding = self.is_overloaded and self._long_waits > 0

    def adjust(self, agents: int, now_ns: int) -> None:
        step_ns = next((ns for most, ns in _STEPS_NS if agents <= most), _LARGE_FLEET_NS)
        wanted_ns = _OVERLOADED_NS if self.is_overloaded else max(step_ns, self.quickest_ns)
        if wanted_ns >= self.interval_ns or now_ns - self._needed_ns >= _QUICKEN_AFTER_NS:
            self.interval_ns, self._needed_ns = wanted_ns, now_ns
