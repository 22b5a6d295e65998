"""Long work is a generator that yields wherever the controller's other work may come in between.

All such work shares one slice in each turn of the event loop, since a query takes several turns.
"""

import asyncio
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import nullcontext
from typing import TypeVar
from weakref import WeakKeyDictionary

from hopsteer_runtime.units import SECOND_NS

_Item = TypeVar("_Item")
Steps = Generator[None, None, _Item]

_SLICE_S = 0.002
# While it gives way, it rests so many times as long as it has worked.
_REST_FACTOR = 20
# Each call adds a little, so that a few agents that keep reconnecting hold up little.
_WAY_S, _LONGEST_WAY_S = 0.02, 0.1

_floors: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


class _Way:
    until_s = 0.0


def give_way() -> None:
    """Agents are waiting, so for a moment long work gets only a small share of the time."""
    now_s = time.monotonic()
    _Way.until_s = min(max(_Way.until_s, now_s) + _WAY_S, now_s + _LONGEST_WAY_S)


def is_giving_way() -> bool:
    return time.monotonic() < _Way.until_s


def batches(items: Sequence[_Item], size: int = 256) -> Iterator[Sequence[_Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


async def run_in_turns(steps: Iterator[None], *, is_awaited: bool = False) -> int:
    """Returns the processor time that they took, in nanoseconds. Steps that control awaits give no way."""
    floor = nullcontext() if is_awaited else _floors.setdefault(asyncio.get_running_loop(), asyncio.Lock())
    spent_ns, is_done = _run_slice(steps)
    slice_ns = spent_ns
    while not is_done:
        async with floor:
            gives_way = is_giving_way() and not is_awaited
            await asyncio.sleep(_REST_FACTOR * slice_ns / SECOND_NS if gives_way else 0)
            slice_ns, is_done = _run_slice(steps)
        spent_ns += slice_ns
    return spent_ns


def _run_slice(steps: Iterator[None]) -> tuple[int, bool]:
    began_ns, ends_s = time.thread_time_ns(), time.monotonic() + _SLICE_S
    is_done = not any(time.monotonic() > ends_s for _ in steps)
    return time.thread_time_ns() - began_ns, is_done
