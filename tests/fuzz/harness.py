"""Feeds one parser changed inputs, and notes whatever is neither a result nor its documented refusal.

A fault is another exception, an exception that was logged, an input that takes seconds, or memory that grows.
"""

import ctypes
import logging
import resource
import signal
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

# Of the processor, so a busy machine makes nothing look hung.
HANG_AFTER_S = 5
MAX_GROWTH_MB = 400

_POOL = 256
_MAX_KEPT_BYTES = 8192
_BYTES_AT = bytes.__basicsize__ - 1


@dataclass(frozen=True)
class Target:
    """`start` is a generator: it takes the `Run`, yields the seeds and a reader, and then cleans up.

    A reader takes bytes. It may return a word for what it did, and may raise only `refusals`.
    `inputs` is the size of a full run, and `quick` of the one in the tests.
    """

    name: str
    start: Callable
    mutate: Callable
    refusals: tuple[type[Exception], ...] | type[Exception] = ()
    inputs: int = 10_000
    quick: int = 100
    is_compiled: bool = False


@dataclass
class Run:
    """`faults` has, for each place that failed, the first input and the traceback."""

    folder: Path
    inputs: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: dict[str, tuple[bytes, str]] = field(default_factory=dict)
    cpu_s: float = 0
    growth_mb: float = 0
    data: bytes = b""

    def note_fault(self, error):
        self.faults.setdefault(
            f"{type(error).__name__} at {_place(error)}",
            (self.data, "".join(traceback.format_exception(error, limit=-8))[-3000:]),
        )

    def describe_faults(self):
        return "\n".join(f"{key}, on {data!r:.600}\n{trace}" for key, (data, trace) in self.faults.items())


class HangError(BaseException):
    """No parser's own `except` may catch it."""


def fuzz(target, count, *, seed=1):
    """The same target, count and seed give the same inputs."""
    with tempfile.TemporaryDirectory(prefix="hopsteer-") as folder:
        run = Run(Path(folder))
        with _logs_watched(run), contextmanager(target.start)(run) as (seeds, read):
            began_s, began_mb = time.process_time(), _peak_mb()
            with _hangs_stopped(run):
                for run.data in seeds:
                    read(run.data)  # a seed that is refused would keep its changes shallow
                _feed(target, run, list(seeds), read, count, Random(f"{target.name} {seed}"))
        run.cpu_s, run.growth_mb = time.process_time() - began_s, _peak_mb() - began_mb
    if run.growth_mb > MAX_GROWTH_MB:
        run.faults["memory"] = b"", f"the process grew by {run.growth_mb:.0f} MB"
    return run


def _feed(target, run, seeds, read, count, rng):
    """Inputs that a parser took are changed again, so that changes build on each other."""
    pool, random, outcomes = [seeds[0]] * _POOL, rng.random, run.outcomes
    for run.inputs in range(1, count + 1):
        parents = pool if random() < 0.3 and run.inputs > _POOL else seeds
        parent, other = parents[int(random() * len(parents))], seeds[int(random() * len(seeds))]
        run.data = data = target.mutate(parent, other, rng)
        try:
            outcome = read(data)
        except target.refusals as error:
            outcomes[f"refused at {_place(_first_cause(error))}"] += 1
        except (Exception, HangError) as error:
            run.note_fault(error)
        else:
            if outcome:
                outcomes[outcome] += 1
            if len(parent) <= 2 * len(data) <= 2 * _MAX_KEPT_BYTES and outcome in (None, "read"):
                pool[run.inputs % _POOL] = data


def _first_cause(error):
    return _first_cause(error.__context__) if error.__context__ and error.__context__.__traceback__ else error


def _place(error):
    """The last line of ours that it passed."""
    steps = [(Path(frame.f_code.co_filename), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    ours = [step for step in steps if any(part.startswith("hopsteer") for part in step[0].parts[-5:])]
    path, line = (ours or steps)[-1]
    return f"{path.name}:{line}"


def _peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


@contextmanager
def _hangs_stopped(run):
    """A loop in C never sees the signal. Whoever runs the harness limits the whole process for that."""
    last_seen = None

    def look(*_):
        nonlocal last_seen
        if last_seen == run.inputs:
            raise HangError(f"one input took over {HANG_AFTER_S} s")
        last_seen = run.inputs

    handler = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_AFTER_S, HANG_AFTER_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


@contextmanager
def _logs_watched(run):
    """Daemons and event loops log what they did not expect, and go on."""

    class Watch(logging.Handler):
        def emit(self, record):
            if record.exc_info:
                run.note_fault(record.exc_info[1])

    root = logging.getLogger()
    handlers, root.handlers = root.handlers, [Watch()]
    try:
        yield
    finally:
        root.handlers = handlers


def _find_fence():
    poison = getattr(ctypes.PyDLL(None), "__asan_poison_memory_region", None)
    if poison is None:
        return lambda data: data
    poison.argtypes, poison.restype = (ctypes.c_size_t, ctypes.c_size_t), None

    def fence(data):
        if len(data) > 1:  # shorter ones are shared, and not allocated
            poison(id(data) + _BYTES_AT + len(data), 1)
        return data

    return fence


# Python ends `bytes` with a spare NUL, which would hide a read of one byte too many. Under AddressSanitizer
# this forbids that byte, so the allocation ends where the input does.
fenced = _find_fence()
