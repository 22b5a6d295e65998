"""Runs the steering benchmarks' simulations on every core, and formats their spread."""

import argparse
import gc
import json
import math
import statistics
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from steering_cases import Case

from hopsteer_sim.results import RunResult
from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.simulation import Simulation

# These never change a path after the first step, so a shorter run gives the same settled step.
_STATIC_MODES = ("ecmp", "spray", "ideal")
_STATIC_SHARE = 0.2


class Outcome(NamedTuple):
    result: RunResult
    # Of the links between switches, over the last quarter of the run.
    link_share: float
    # For each stay of a QP's data on a lossy link: its start and end, from the start of the loss.
    lossy_stays_ms: list[list[float]]


class _LossWatch:
    def __init__(self, simulation: Simulation, case: Case) -> None:
        self.stays_ms: list[list[float]] = []
        self._simulation = simulation
        self._open_stays: dict[int, list[float]] = {}
        faults = case.get("faults", ())
        self._from_ms = next((fault["at_ms"] for fault in faults if fault["kind"] == "silent_loss"), math.inf)

    def look(self) -> None:
        engine = self._simulation.world.engine
        if (now_ms := engine.now_ns / 1e6 - self._from_ms) < 0:
            return
        rows = engine.queue_pairs(self._simulation.jobs[0].slots)[["src", "dst", "udp_sport", "number"]]
        for qp, row in enumerate(rows.tolist()):
            is_lossy = engine.links["loss"][engine.ecmp.path(*row)].any()
            if is_lossy and qp not in self._open_stays:
                self.stays_ms.append(self._open_stays.setdefault(qp, [now_ms, math.inf]))
            elif not is_lossy and qp in self._open_stays:
                self._open_stays.pop(qp)[1] = now_ms


def _simulate(case: Case, mode: str, seed: int) -> Outcome:
    gc.set_threshold(50_000)  # as the command does
    simulation = Simulation(Scenario.model_validate(case), steering=mode, seed=seed)
    engine, fabric, losses = simulation.world.engine, simulation.world.fabric, _LossWatch(simulation, case)
    between_switches = np.minimum(fabric.link_sources, fabric.link_targets) >= fabric.nic_count
    marks = []

    def mark() -> None:
        busy_ns = 8 * engine.links["sent_bytes"] / fabric.link_gbps
        marks.append((engine.now_ns, busy_ns[between_switches].mean()))

    def look() -> None:
        losses.look()
        if not marks and engine.now_ns >= 0.75 * case["duration_ms"] * 1e6:
            mark()

    result = simulation.run(look)
    mark()
    (start_ns, start_busy_ns), (end_ns, end_busy_ns) = marks
    return Outcome(result, (end_busy_ns - start_busy_ns) / (end_ns - start_ns), losses.stays_ms)


class Batch(NamedTuple):
    """One case and mode, seed by seed."""

    futures: list[Future[Outcome]]

    @property
    def outcomes(self) -> list[Outcome]:
        return [future.result() for future in self.futures]

    @property
    def results(self) -> list[RunResult]:
        return [outcome.result for outcome in self.outcomes]

    def speed_ups(self, other: "Batch", figure: str = "step_ns") -> list[float]:
        pairs = zip(self.results, other.results, strict=True)
        return [getattr(theirs, figure) / getattr(ours, figure) for ours, theirs in pairs]


class Runs:
    def __init__(self, options: argparse.Namespace) -> None:
        self._seeds = range(options.first_seed, options.first_seed + options.seeds)
        self._pool = ProcessPoolExecutor()
        self._futures: dict[str, Future[Outcome]] = {}
        self._started_s = time.monotonic()

    def start(self, case: Case, mode: str, *, in_full: bool = False) -> Batch:
        if mode in _STATIC_MODES and not in_full:
            case = case | {"duration_ms": case["duration_ms"] * _STATIC_SHARE}
        futures = []
        for seed in self._seeds:
            key = json.dumps([case, mode, seed], sort_keys=True)
            if key not in self._futures:
                self._futures[key] = self._pool.submit(_simulate, case, mode, seed)
            futures.append(self._futures[key])
        return Batch(futures)

    def close(self) -> None:
        self._pool.shutdown()
        print(f"\n{len(self._futures)} runs in {(time.monotonic() - self._started_s) / 60:.1f} minutes")


def seed_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=401, help="lower seeds were used in development")
    return parser


def spread(values: Iterable[float], form: str) -> str:
    """The mean, and the range if there is any."""
    values = list(values)
    mean, least, most = (f"{value:{form}}" for value in (statistics.mean(values), min(values), max(values)))
    return mean if least == most else f"{mean} ({least} to {most})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
