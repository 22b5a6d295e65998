"""Progress through a long job, on standard error."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

_BAR_EVERY_S = 0.2
_LINE_EVERY_S = 2.0


@contextmanager
def showing(label: str, share_done: Callable[[], float]) -> Iterator[Callable[[], None]]:
    """Yields a function to call often. It draws a bar on a terminal, and writes rare lines to a log.

    A quick job shows nothing.
    """
    every_s = _BAR_EVERY_S if sys.stderr.isatty() else _LINE_EVERY_S
    due = time.monotonic() + every_s
    show: Callable[[float], None] | None = None

    def advance() -> None:
        nonlocal due, show
        if time.monotonic() >= due:
            show = show or (_start_bar(stack, label) if sys.stderr.isatty() else partial(_print_line, label))
            show(share_done())
            due = time.monotonic() + every_s

    with ExitStack() as stack:
        yield advance


def reading(stream: io.BufferedReader) -> AbstractContextManager[Callable[[], None]]:
    """A pipe has no size, so it shows nothing."""
    total_bytes = os.fstat(stream.fileno()).st_size if stream.seekable() else 0
    return (
        showing("Reading", lambda: stream.tell() / total_bytes) if total_bytes else nullcontext(lambda: None)
    )


def _print_line(label: str, share: float) -> None:
    print(f"{label}: {share:.0%}", file=sys.stderr)


def _start_bar(stack: ExitStack, label: str) -> Callable[[float], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    bar = stack.enter_context(
        Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    )
    task = bar.add_task("", total=1)
    return lambda share: bar.update(task, completed=share, refresh=True)
