"""The shell around a daemon: logging, signals and a clean stop."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def run_until_signalled(serve: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs `serve`, and cancels it on SIGINT or SIGTERM so that its clean-up runs."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

    async def supervise() -> None:
        task = asyncio.create_task(serve())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(supervise())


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
