"""Collects a large fleet's cyclic garbage in many short pauses and a few long ones.

Python collects young objects when there are 700 more than before. Each report here replaces about as many as
it makes, so hundreds of thousands would gather, and one collection would take 0.3 s. It would then go through
all the old ones every few seconds too, since it counts those that join them and not those that leave.
"""

import gc
import sys
import time

from hopsteer_runtime.heap import release_free_pages

_NEVER = 1 << 30
_COUNT_EVERY_S = 5
# All objects are searched once there are this many times more, or else for this share of the time.
_GROWTH, _SHARE = 1.5, 0.001
# While agents are waiting, it lets another 300 MB or so gather.
_BUSY_BLOCKS = 4_000_000


class Garbage:
    def __init__(self) -> None:
        self._thresholds = gc.get_threshold()
        self._most_blocks = _GROWTH * sys.getallocatedblocks()
        self._count_due_s = self._search_due_s = 0.0

    def tend(self, *, is_busy: bool) -> None:
        """Call it several times a second."""
        gc.set_threshold(*self._thresholds[:2], _NEVER)
        gc.collect(1)
        if (now_s := time.monotonic()) >= self._count_due_s:
            self._count_due_s, blocks = now_s + _COUNT_EVERY_S, sys.getallocatedblocks()
            is_crowded = blocks > self._most_blocks + (_BUSY_BLOCKS if is_busy else 0)
            if is_crowded or (now_s >= self._search_due_s and not is_busy):
                self._search_all()

    def close(self) -> None:
        """Leaves it to Python again."""
        gc.set_threshold(*self._thresholds)

    def _search_all(self) -> None:
        began_s = time.thread_time()
        gc.collect()
        release_free_pages()
        self._search_due_s = time.monotonic() + (time.thread_time() - began_s) / _SHARE
        self._most_blocks = _GROWTH * sys.getallocatedblocks()
