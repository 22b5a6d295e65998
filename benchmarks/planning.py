"""The planner's time and result, and what it costs reports and queries. docs/benchmarks.md has the method."""

import argparse
import gc
import statistics
import time
from collections.abc import Iterable

import numpy as np
from planning_fleet import Clos, Fleet
from planning_latency import measure_latency

from hopsteer_controller.diagnosis.diagnoser import DEFAULT_QUEUE_BYTES
from hopsteer_controller.planning.planner import Planner
from hopsteer_controller.server import planning_worker as worker
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS

LARGEST = Clos(tiers=2, nics=16_384, width=64)
FABRICS = (Clos(tiers=2, nics=4096, width=64), LARGEST, Clos(tiers=3, nics=16_384, width=32))
NICS_PER_HOST = 8
SETTLING_PERIODS = 3
REHASHED_SHARE = 0.01


class Periods:
    """The planner's process without its pipes: messages in, messages out."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._replies: list[worker.Reply] = []
        self._worker = worker.Worker(Planner(queue_bytes=DEFAULT_QUEUE_BYTES), self._replies.append)
        self._now_ns = 1000 * SECOND_NS

    def take_maps(self) -> float:
        return self._cpu_s(
            worker.Offered(agent, offer.SerializeToString(), self._now_ns)
            for agent in self._fleet.agents
            for offer in self._fleet.first_offers(agent)
        )

    def run_one(self) -> dict[str, float]:
        fleet = self._fleet
        self._now_ns += SECOND_NS
        news: list[worker.Request] = []
        for agent in fleet.agents:
            report = worker.Reported(fleet.report(agent).SerializeToString())
            for _ in range(2):
                news += [report, worker.Offered(agent, fleet.offer(agent).SerializeToString(), self._now_ns)]
        figures = {
            "intake s": self._cpu_s(news),
            "pass s": self._cpu_s([worker.StartRound((), self._now_ns)]),
        }
        plans = {
            r.agent: pb.Plan.FromString(r.message) for r in self._replies if isinstance(r, worker.Planned)
        }
        self._replies.clear()
        before = max(fleet.loads)
        moves = fleet.follow(plans)
        return figures | {"busiest before": before} | _result(fleet.loads, moves)

    def _cpu_s(self, requests: Iterable[worker.Request]) -> float:
        listed = list(requests)
        start_s = time.process_time()
        for request in listed:
            self._worker.handle(request)
        return time.process_time() - start_s


def _result(loads: list[int], moves: int) -> dict[str, float]:
    return {"after": max(loads), "shared links": sum(load > 1 for load in loads), "moves": moves}


def greedy(fleet: Fleet) -> dict[str, float]:
    """Each QP on a shared link takes its cheapest path, by the planner's own cost, until none gains."""
    loads, taken = np.array(fleet.loads), [np.array(path) for path in fleet.taken]
    has_moved = True
    while has_moved:
        has_moved = False
        for index, paths in enumerate(fleet.choices):
            if loads[taken[index]].max() > 1:
                loads[taken[index]] -= 1
                rows = np.vstack([taken[index], paths])
                best = int(((loads[rows] + 1) ** 4 - np.maximum(loads[rows], 1) ** 4).sum(axis=1).argmin())
                taken[index], has_moved = rows[best], has_moved or best > 0
                loads[taken[index]] += 1
    moves = sum(new.tolist() != old for new, old in zip(taken, fleet.taken, strict=True))
    return {"busiest before": max(fleet.loads)} | _result(loads.tolist(), moves)


def measure_passes(clos: Clos, seed: int) -> dict[str, dict[str, float]]:
    fleet = Fleet(clos, qps_per_agent=NICS_PER_HOST, seed=seed)
    gc.freeze()  # the fleet's objects are no part of the planner's heap
    periods = Periods(fleet)
    rows = {"path maps, once": {"intake s": periods.take_maps()}, "greedy from a random start": greedy(fleet)}
    rows["random start"] = periods.run_one()
    for _ in range(SETTLING_PERIODS):
        periods.run_one()
    rows["steady state"] = periods.run_one()
    fleet.rehash(REHASHED_SHARE)
    rows[f"{REHASHED_SHARE:.0%} of QPs rehashed"] = periods.run_one()
    gc.unfreeze()
    return rows


def _spread(values: list[float], digits: int) -> str:
    low, middle, high = (f"{v:,.{digits}f}" for v in (min(values), statistics.median(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


def print_passes(seeds: int) -> None:
    columns = {"pass s": 2, "intake s": 2, "busiest before": 0, "after": 0, "shared links": 0, "moves": 0}
    print("| fabric | case |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 2) + "|")
    for clos in FABRICS:
        runs = [measure_passes(clos, seed) for seed in range(1, seeds + 1)]
        for case, first in runs[0].items():
            cells = [
                _spread([run[case][name] for run in runs], digits) if name in first else ""
                for name, digits in columns.items()
            ]
            print(f"| {clos.tiers} tiers, {clos.nics:,} QPs | {case} |", " | ".join(cells), "|", flush=True)


def print_latencies(duration_s: float) -> None:
    print(
        "\n| each QP reported every | planning | rounds with plans | receipt ms | query ms | server cores |"
    )
    print("|---" * 6 + "|")
    # Agents report each QP twice a second. The slower pace is for a server that cannot keep up with that.
    for interval_s, repeats in ((8, 2), (0.5, 1)):
        for plans in (False, True) * repeats:
            run = measure_latency(LARGEST, plans=plans, qp_interval_s=interval_s, duration_s=duration_s)
            cells = [
                " / ".join(f"{s * 1e3:,.0f}" for s in np.percentile(values, (50, 95, 100)))
                if values
                else "none"
                for values in (run.receipts_s, run.queries_s)
            ]
            row = (f"{interval_s} s", "on" if plans else "off", run.rounds, *cells, f"{run.server_cores:.2f}")
            print("|", " | ".join(map(str, row)), "|", flush=True)
    print("Latencies are the median / 95th percentile / longest.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("passes", "latency"))
    parser.add_argument("--seeds", type=int, default=1, help="each takes about two minutes")
    parser.add_argument("--seconds", type=float, default=15, help="of each latency run")
    arguments = parser.parse_args()
    gc.set_threshold(worker.GC_THRESHOLD)
    if arguments.only != "latency":
        print_passes(arguments.seeds)
    if arguments.only != "passes":
        print_latencies(arguments.seconds)


if __name__ == "__main__":
    main()
