"""Keeps each turn of the event loop short, however many streams have work.

A backlog then waits here, in order, and not ahead of every query, timer and new connection.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from hopsteer_controller.slices import give_way
from hopsteer_runtime.units import MS_NS

# About 2 ms of reports, or of writes.
_PER_TURN = 6
_BEHIND_NS = 25 * MS_NS
_NARROW_FOR_NS = 20 * MS_NS


class Turnstile:
    def __init__(self) -> None:
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        self._room, self._is_turning = _PER_TURN, False
        self._narrow_until_ns = 0

    def enter(self, call: Callable[[], None]) -> None:
        """It is called in a later turn."""
        self._waiting.append((time.monotonic_ns(), call))
        self._keep_turning()

    async def wait(self) -> None:
        if self._room and not self._waiting:
            self._room -= 1
            self._keep_turning()
        else:
            admitted = asyncio.get_running_loop().create_future()
            self.enter(partial(_admit, admitted))
            await admitted

    def narrow(self) -> None:
        """For a newcomer. gRPC accepts one call in two turns, so a returning fleet needs very many."""
        self._narrow_until_ns = time.monotonic_ns() + _NARROW_FOR_NS
        give_way()

    def longest_wait_ns(self, now_ns: int) -> int:
        return now_ns - self._waiting[0][0] if self._waiting else 0

    def _keep_turning(self) -> None:
        if not self._is_turning:
            self._is_turning = True
            asyncio.get_running_loop().call_soon(self._turn)

    def _turn(self) -> None:
        now_ns, self._is_turning = time.monotonic_ns(), False
        self._room = 1 if now_ns < self._narrow_until_ns else _PER_TURN
        calls = [self._waiting.popleft()[1] for _ in range(min(self._room, len(self._waiting)))]
        if calls:
            self._room -= len(calls)
            self._keep_turning()
        if self.longest_wait_ns(now_ns) > _BEHIND_NS:
            give_way()
        for call in calls:
            call()


def _admit(admitted: asyncio.Future[None]) -> None:
    if not admitted.done():  # its stream has ended meanwhile
        admitted.set_result(None)
