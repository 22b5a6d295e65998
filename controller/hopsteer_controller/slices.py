"""Long work is a generator that yields wherever the controller's other work may come in between."""

import asyncio
import time
from collections.abc import Generator, Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
Steps = Generator[None, None, _Item]

_TURN_S = 0.005
_GIVING_WAY_S, _CROWD_GAP_S = 0.02, 0.2


class _Crowd:
    until_s = 0.0


def give_way() -> None:
    """gRPC accepts one call in two turns of the event loop, so a returning fleet needs many short turns."""
    _Crowd.until_s = time.monotonic() + _CROWD_GAP_S


def batches(items: Sequence[_Item], size: int = 256) -> Iterator[Sequence[_Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


async def run_in_turns(steps: Iterator[None]) -> int:
    """Returns the processor time that the steps took, in nanoseconds."""
    spent_ns, began_ns, began_s = 0, time.thread_time_ns(), time.monotonic()
    for _ in steps:
        if time.monotonic() - began_s > _TURN_S:
            spent_ns += time.thread_time_ns() - began_ns
            await asyncio.sleep(_GIVING_WAY_S if time.monotonic() < _Crowd.until_s else 0)
            began_ns, began_s = time.thread_time_ns(), time.monotonic()
    return spent_ns + time.thread_time_ns() - began_ns
