"""One scenario under several steering modes, on the same seeds."""

import multiprocessing
import os
import signal
import statistics
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

from hopsteer_runtime.errors import HopsteerError
from hopsteer_sim.results import RunResult
from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.simulation import Simulation


class Spread(NamedTuple):
    mean: float
    least: float
    most: float
    deviation: float
    by_seed: list[float]


@dataclass(frozen=True)
class ModeResult:
    """A figure is `None` if any seed lacks it: a mean of only the runs that finished would flatter."""

    steering: str
    runs: list[RunResult]
    figures: dict[str, Spread | None]


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=watch, daemon=True).start()


def _run(scenario: Scenario, task: tuple[str, int]) -> RunResult:
    return Simulation(scenario, steering=task[0], seed=task[1]).run()


def _spread(values: Iterable[float | None], unit: float = 1) -> Spread | None:
    listed = list(values)
    known = [value / unit for value in listed if value is not None]
    if len(known) < len(listed):
        return None
    return Spread(statistics.fmean(known), min(known), max(known), statistics.pstdev(known), known)


def _figures(runs: list[RunResult], baselines: list[RunResult]) -> dict[str, Spread | None]:
    steps_ns = [(run.step_ns, baseline.step_ns) for run, baseline in zip(runs, baselines, strict=True)]
    return {
        "step_us": _spread((run.step_ns for run in runs), 1000),
        "speed_up": _spread(theirs / ours if ours and theirs else None for ours, theirs in steps_ns),
        "mean_fct_us": _spread((run.mean_fct_ns for run in runs), 1000),
        "bus_gbytes_per_s": _spread((run.leading[0].bus_bytes_per_s for run in runs), 1e9),
        "moves": _spread(len(run.moves_ns) for run in runs),
    }


class Comparison:
    def __init__(self, scenario: Scenario, modes: Sequence[str], seeds: Sequence[int]) -> None:
        self._scenario = scenario
        self._modes = modes
        self._tasks = [(mode, seed) for mode in modes for seed in seeds]
        self._results: list[RunResult] = []

    def progress(self) -> float:
        return len(self._results) / len(self._tasks)

    def run(
        self, on_pause: Callable[[], None] = lambda: None, *, processes: int | None = None
    ) -> list[ModeResult]:
        count = min(processes or multiprocessing.cpu_count(), len(self._tasks))
        others = multiprocessing.active_children()
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _end_with_parent) as pool:
            try:
                self._collect({pool.submit(_run, self._scenario, task) for task in self._tasks}, on_pause)
            except BrokenExecutor:
                raise HopsteerError(
                    "a run's process was killed; if memory ran out, lower --processes"
                ) from None
            finally:
                for worker in set(multiprocessing.active_children()).difference(others):
                    worker.kill()
        by_seed = sorted(self._results, key=lambda run: run.seed)
        runs = {mode: [run for run in by_seed if run.steering == mode] for mode in self._modes}
        return [
            ModeResult(mode, runs[mode], _figures(runs[mode], runs[self._modes[0]])) for mode in self._modes
        ]

    def _collect(self, waiting: set[Future[RunResult]], on_pause: Callable[[], None]) -> None:
        while waiting:
            done, waiting = wait(waiting, timeout=0.2, return_when=FIRST_EXCEPTION)
            self._results += [future.result() for future in done]
            on_pause()
