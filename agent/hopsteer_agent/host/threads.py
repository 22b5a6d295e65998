"""Reads that may hang in a driver, kept off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")


async def in_thread(read: Callable[[], _Result]) -> _Result:
    """Unlike `asyncio.to_thread`, a read that never returns holds up neither other reads nor the exit."""
    return await asyncio.wrap_future(_start(read))


def within(seconds: float, read: Callable[[], _Result]) -> _Result | None:
    try:
        return _start(read).result(seconds)
    except TimeoutError:
        return None


def _start(read: Callable[[], _Result]) -> Future[_Result]:
    future: Future[_Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(read())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
