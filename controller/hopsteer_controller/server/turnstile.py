"""Keeps each turn of the event loop short, however many streams have work.

A backlog then waits here, in order, and not ahead of every query, timer and new connection. And work of one
kind runs back to back, which halves its cost: in between, gRPC would empty the processor's caches.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from hopsteer_controller.slices import give_way
from hopsteer_runtime.units import MS_NS

_Result = TypeVar("_Result")

_TURN_NS = 4 * MS_NS
_BEHIND_NS = 50 * MS_NS
_YIELD_FOR_NS, _YIELDING_GAP_S = 20 * MS_NS, 0.006
# Short of what counts as overload, which would cost a message to every agent.
_YIELDING_UP_TO_NS = 250 * MS_NS


class Turnstile:
    """Each call sets something going for the next turn, so `width` bounds their number too."""

    def __init__(self, width: int = 32) -> None:
        self._width = width
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        self._is_turning = False
        self._yielding_until_ns = 0

    def enter(self, call: Callable[[], None]) -> None:
        """It is called in a later turn."""
        self._waiting.append((time.monotonic_ns(), call))
        self._keep_turning()

    def run(self, work: Callable[[], _Result]) -> asyncio.Future[_Result]:
        """The work is not done if the future has been cancelled by its turn."""
        done = asyncio.get_running_loop().create_future()
        self.enter(partial(_settle, done, work))
        return done

    def make_way(self) -> None:
        """For a newcomer. gRPC accepts one call in two turns, so a returning fleet needs many empty ones."""
        self._yielding_until_ns = time.monotonic_ns() + _YIELD_FOR_NS
        give_way()

    def longest_wait_ns(self, now_ns: int) -> int:
        return now_ns - self._waiting[0][0] if self._waiting else 0

    def _keep_turning(self) -> None:
        if self._waiting and not self._is_turning:
            self._is_turning, loop = True, asyncio.get_running_loop()
            now_ns = time.monotonic_ns()
            if now_ns < self._yielding_until_ns and self.longest_wait_ns(now_ns) < _YIELDING_UP_TO_NS:
                loop.call_later(_YIELDING_GAP_S, self._turn)
            else:
                loop.call_soon(self._turn)

    def _turn(self) -> None:
        began_ns = time.monotonic_ns()
        if self.longest_wait_ns(began_ns) > _BEHIND_NS:
            give_way()
        try:
            for _ in range(min(self._width, len(self._waiting))):
                self._waiting.popleft()[1]()
                if time.monotonic_ns() - began_ns > _TURN_NS:
                    break
        finally:
            self._is_turning = False
            self._keep_turning()


def _settle(done: asyncio.Future[_Result], work: Callable[[], _Result]) -> None:
    if not done.cancelled():
        try:
            done.set_result(work())
        except Exception as error:  # whoever waits raises it
            done.set_exception(error)
