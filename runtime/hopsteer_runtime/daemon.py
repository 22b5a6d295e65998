"""The shell around a daemon: logging, signals and a clean stop."""

import asyncio
import gc
import logging
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from hopsteer_runtime.heap import release_free_pages, share_one_heap

_Result = TypeVar("_Result")

_SWEEP_EVERY_S, _SWEEP_SHARE = 30, 0.001
# Giving pages back takes a hundredth of a search, so it need not wait for one.
_RELEASES_PER_SWEEP = 10
# Past this many more, a sweep would hold up the loop, and Python's own collections come often enough.
_MOST_SWEPT_BLOCKS = 500_000


def run_until_signalled(serve: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs `serve`, and cancels it on SIGINT or SIGTERM so that its clean-up runs."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    share_one_heap()

    async def supervise() -> None:
        task, sweeping = asyncio.create_task(serve()), asyncio.create_task(sweep_cycles())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task
        sweeping.cancel()

    asyncio.run(supervise())


async def sweep_cycles(every_s: float = _SWEEP_EVERY_S) -> None:
    """Python collects only as objects pile up, so a quiet daemon would keep dead connections for days."""
    most_blocks = sys.getallocatedblocks() + _MOST_SWEPT_BLOCKS

    async def repeat(chore: Callable[[], object], least_gap_s: float) -> None:
        spent_s = 0.0
        while True:
            await asyncio.sleep(max(least_gap_s, spent_s / _SWEEP_SHARE))
            began_s = time.thread_time()
            if sys.getallocatedblocks() < most_blocks:
                chore()
            spent_s = time.thread_time() - began_s

    await run_together(repeat(gc.collect, every_s), repeat(release_free_pages, every_s / _RELEASES_PER_SWEEP))


async def to_its_end(task: asyncio.Task[_Result]) -> _Result:
    """As `asyncio.shield`, but a failure that nobody waits for any more is not logged as a bug."""
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([task])
    return task.result()


async def run_together(*jobs: Coroutine[Any, Any, None]) -> None:
    """Runs until the first job ends, stops the rest, and raises whatever ended it."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    try:
        for task in done:
            task.result()
    finally:
        # The error's traceback holds this frame, and a task holds the error. In that cycle a gRPC call would
        # keep its closed channel dialling, and then connected, until the collector happened to run.
        del tasks, done, task, _
