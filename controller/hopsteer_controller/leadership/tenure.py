"""Whether this controller may act. Whatever speaks to agents, callers or outputs asks first."""

import asyncio
import math
import time
from collections.abc import Callable

from hopsteer_proto.insight import Leadership

# Unlike the monotonic clock, it counts the time for which the machine was suspended.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_LOOK_EVERY_S = 0.1

DEPOSED = "it no longer leads"


def lease_clock_s() -> float:
    return time.clock_gettime(_CLOCK)


class Tenure:
    """With no arguments it is that of a controller on SQLite, which has term 0 and never ends.

    It reads the clock each time, so a process that was frozen knows before any of its timers has run.
    """

    def __init__(
        self,
        term: int = 0,
        name: str = "",
        until_s: float = math.inf,
        clock_s: Callable[[], float] = lease_clock_s,
    ) -> None:
        self.term, self.name = term, name
        self.standbys: tuple[str, ...] = ()
        self.why_ended: str | None = None
        self._until_s, self._clock_s = until_s, clock_s

    @property
    def status(self) -> Leadership | None:
        return Leadership(leader=self.name, term=self.term, standbys=self.standbys) if self.term else None

    def is_held(self) -> bool:
        if self._clock_s() >= self._until_s:
            self.end("its lease was not renewed in time")
        return self.why_ended is None

    def extend(self, until_s: float) -> None:
        """One that has lapsed stays so, since messages and writes were dropped meanwhile."""
        if self.is_held():
            self._until_s = until_s

    def end(self, why: str) -> None:
        self.why_ended = self.why_ended or why

    async def ended(self) -> None:
        while self.is_held():
            await asyncio.sleep(_LOOK_EVERY_S)
