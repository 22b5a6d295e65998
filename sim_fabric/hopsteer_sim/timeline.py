"""The simulation's timers. They keep two clocks, which part when a steady interval is skipped."""

import heapq
import itertools
from collections.abc import Callable

from hopsteer_sim.engines._engine import Engine

NEVER_NS = 1 << 62

_Timer = tuple[int, int, Callable[[], None]]


class Timeline:
    """Engines and agents live by `now_ns`, which ignores skips. A scenario's times are cluster time."""

    def __init__(self, engine: Engine) -> None:
        self.skipped_ns = 0
        self.scripted_events = 0
        self._engine = engine
        self._timers: list[_Timer] = []
        self._script: list[_Timer] = []
        self._order = itertools.count()

    @property
    def now_ns(self) -> int:
        return self._engine.now_ns

    @property
    def cluster_ns(self) -> int:
        return self._engine.now_ns + self.skipped_ns

    @property
    def until_scripted_ns(self) -> int:
        return self._script[0][0] - self.cluster_ns if self._script else NEVER_NS

    @property
    def next_ns(self) -> int:
        return min(self._timers[0][0] if self._timers else NEVER_NS, self.now_ns + self.until_scripted_ns)

    def after(self, delay_ns: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (self.now_ns + round(delay_ns), next(self._order), action))

    def every(self, interval_ns: float, action: Callable[[], None], *, first_ns: float | None = None) -> None:
        def repeat() -> None:
            action()
            self.after(interval_ns, repeat)

        self.after(interval_ns if first_ns is None else first_ns, repeat)

    def script(self, cluster_ns: float, action: Callable[[], None]) -> None:
        """For what the scenario makes happen. No skip passes one of these."""
        heapq.heappush(self._script, (round(cluster_ns), next(self._order), action))

    def fire_due(self) -> None:
        while self.next_ns <= self.now_ns:
            is_scripted = self.until_scripted_ns <= 0
            self.scripted_events += is_scripted
            heapq.heappop(self._script if is_scripted else self._timers)[2]()
