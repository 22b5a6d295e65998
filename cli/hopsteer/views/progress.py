"""Progress through a large file, on standard error."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from hopsteer_runtime.units import format_bytes

_BAR_EVERY_S = 0.2
_LINE_EVERY_S = 2.0


@contextmanager
def reading(stream: io.BufferedReader) -> Iterator[Callable[[], None]]:
    """Yields a function to call often. It draws a bar on a terminal, and writes rare lines to a log.

    A pipe has no size, and a quick read needs no bar, so neither shows anything.
    """
    total_bytes = os.fstat(stream.fileno()).st_size if stream.seekable() else 0
    every_s = _BAR_EVERY_S if sys.stderr.isatty() else _LINE_EVERY_S
    due = time.monotonic() + every_s
    show: Callable[[int], None] | None = None

    def advance() -> None:
        nonlocal due, show
        if total_bytes and time.monotonic() >= due:
            show = show or (
                _start_bar(stack, total_bytes) if sys.stderr.isatty() else partial(_print_line, total_bytes)
            )
            show(stream.tell())
            due = time.monotonic() + every_s

    with ExitStack() as stack:
        yield advance


def _print_line(total_bytes: int, done_bytes: int) -> None:
    print(f"read {format_bytes(done_bytes)} of {format_bytes(total_bytes)}", file=sys.stderr)


def _start_bar(stack: ExitStack, total_bytes: int) -> Callable[[int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Reading", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    bar = stack.enter_context(
        Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    )
    task = bar.add_task("", total=total_bytes)
    return lambda done_bytes: bar.update(task, completed=done_bytes, refresh=True)
