"""Turns a port's readings into totals that only rise, through wraps, resets and gaps. It does no I/O.

Where the truth cannot be known it counts too little: a false spike would move traffic and wake people.
"""

from collections import Counter, deque
from typing import NamedTuple

from hopsteer_agent.host.meanings import interpret
from hopsteer_agent.host.readings import Reading
from hopsteer_runtime.units import SECOND_NS

LATELY_NS = 10 * SECOND_NS

_WRAPS_AT = (1 << 32, 1 << 64)
# A fall is a wrap if the counter was this near its top, or would have reached it at a few times its pace.
_NEAR_THE_TOP = 4096
_FASTER_BY = 4
# The InfiniBand counters stop at their top, and a driver gives all ones for what it cannot count.
_STUCK = ((1 << 32) - 1, (1 << 64) - 1)


class Rises(NamedTuple):
    """By meaning. One that could not be read at both ends of any interval is absent."""

    span_ns: int
    counts: dict[str, int]


class Totals:
    """`counts` are by meaning, since the first reading. `latest` covers the last interval."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.latest = Rises(0, {})
        self.reading: Reading | None = None
        self.resets = 0
        self._readings = 0
        self._steps: dict[str, int] = {}
        # Of each counter, the latest value that a failed read could not give, and that reading's number.
        self._believed: dict[str, tuple[int, int]] = {}
        self._recent: deque[tuple[int, Rises]] = deque()

    def take(self, reading: Reading) -> None:
        last, self.reading = self.reading, reading
        if last is None:
            return
        before = self._baselines(last, reading)
        steps = {
            name: self._step(name, before[name], value)
            for name, value in reading.values.items()
            if name in before and not value == before[name] in _STUCK
        }
        # A driver resets its counters together, so beside one that was reset, no fall is a wrap.
        is_reset = None in steps.values()
        fallen = {name: before[name] for name in steps if is_reset and reading.values[name] < before[name]}
        self.resets += is_reset
        self._steps = {name: step for name, step in steps.items() if step is not None and name not in fallen}
        counts = interpret(self._steps, (*reading.values, *reading.unreadable))
        self.latest = Rises(reading.time_ns - last.time_ns, counts)
        self.counts.update(counts)
        self._recent.append((reading.time_ns, self.latest))
        while self._recent[0][0] <= reading.time_ns - LATELY_NS:
            self._recent.popleft()

    def lately(self, now_ns: int, within_ns: int = LATELY_NS) -> Rises:
        recent = [rises for end_ns, rises in self._recent if end_ns > now_ns - within_ns]
        counts: Counter[str] = Counter()
        for rises in recent:
            counts.update(rises.counts)
        return Rises(sum(rises.span_ns for rises in recent), dict(counts))

    def _baselines(self, last: Reading, reading: Reading) -> dict[str, int]:
        """A driver in trouble can give zero for a while, and then the true count again."""
        before = dict(last.values)
        for name, value in last.values.items():
            if value and value not in _STUCK:
                self._believed[name] = value, self._readings
            elif not value and name in self._believed:
                believed, number = self._believed[name]
                if reading.values.get(name, 0) < believed:
                    continue
                if number == self._readings - 1:
                    before[name] = believed
                else:  # the rise belongs to a longer time than this interval
                    del before[name]
        self._readings += 1
        return before

    def _step(self, name: str, before: int, value: int) -> int | None:
        """`None` for a reset."""
        if value in _STUCK and value - before > _NEAR_THE_TOP + _FASTER_BY * self._steps.get(name, 0):
            return None
        if value >= before:
            return value - before
        if before in _STUCK and name not in self._steps:
            return None
        wrapped = value + next(top for top in _WRAPS_AT if before < top) - before
        return wrapped if wrapped <= _NEAR_THE_TOP + _FASTER_BY * self._steps.get(name, 0) else None
