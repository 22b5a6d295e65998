"""One scenario under several steering modes, on the same seeds."""

import multiprocessing
import signal
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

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
        # Ctrl-C is this process's to handle: leaving the pool ends the others.
        with multiprocessing.get_context("spawn").Pool(
            count, signal.signal, (signal.SIGINT, signal.SIG_IGN)
        ) as pool:
            results = pool.imap_unordered(partial(_run, self._scenario), self._tasks)
            while len(self._results) < len(self._tasks):
                try:
                    self._results.append(results.next(timeout=0.2))
                except multiprocessing.TimeoutError:
                    on_pause()
        by_seed = sorted(self._results, key=lambda run: run.seed)
        runs = {mode: [run for run in by_seed if run.steering == mode] for mode in self._modes}
        return [
            ModeResult(mode, runs[mode], _figures(runs[mode], runs[self._modes[0]])) for mode in self._modes
        ]
