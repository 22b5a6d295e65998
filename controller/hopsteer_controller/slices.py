"""Long work is a generator that yields wherever the controller's other work may come in between.

All such work shares one slice in each turn of the event loop. A query takes several turns, and each turn also
brings the reports that came during the last, so a few milliseconds more here are dozens to a caller.
"""

import asyncio
import time
from collections.abc import Generator, Iterator, Sequence
from typing import TypeVar
from weakref import WeakKeyDictionary

_Item = TypeVar("_Item")
Steps = Generator[None, None, _Item]

_SLICE_S = 0.002
_GIVING_WAY_S = 0.05
# For each agent that arrives, so that a few that keep reconnecting hold up little.
_WAY_S, _LONGEST_WAY_S = 0.02, 0.3

_floors: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


class _Crowd:
    until_s = 0.0


def give_way() -> None:
    """gRPC accepts one call in two turns of the event loop, so a returning fleet needs many short turns."""
    now_s = time.monotonic()
    _Crowd.until_s = min(max(_Crowd.until_s, now_s) + _WAY_S, now_s + _LONGEST_WAY_S)


def is_crowded() -> bool:
    return time.monotonic() < _Crowd.until_s


def batches(items: Sequence[_Item], size: int = 256) -> Iterator[Sequence[_Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


async def run_in_turns(steps: Iterator[None]) -> int:
    """Returns the processor time that the steps took, in nanoseconds."""
    floor = _floors.setdefault(asyncio.get_running_loop(), asyncio.Lock())
    spent_ns, is_done = _run_slice(steps)
    while not is_done:
        async with floor:
            await asyncio.sleep(_GIVING_WAY_S if is_crowded() else 0)
            slice_ns, is_done = _run_slice(steps)
        spent_ns += slice_ns
    return spent_ns


def _run_slice(steps: Iterator[None]) -> tuple[int, bool]:
    began_ns, ends_s = time.thread_time_ns(), time.monotonic() + _SLICE_S
    is_done = not any(time.monotonic() > ends_s for _ in steps)
    return time.thread_time_ns() - began_ns, is_done
