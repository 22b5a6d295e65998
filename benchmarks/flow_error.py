"""The flow engine against the packet engine. docs/benchmarks.md has the method."""

import argparse
import statistics

from hopsteer_sim.results import RunResult
from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.simulation import Simulation

MB = 10**6
LEAF_SPINE = {"kind": "leaf-spine", "leaves": 16, "spines": 8, "hosts_per_leaf": 8}
FAT_TREE = {"kind": "fat-tree", "pods": 4, "leaves_per_pod": 4, "spines_per_pod": 4, "hosts_per_leaf": 4}
SMALL = {"kind": "leaf-spine", "leaves": 4, "spines": 4, "hosts_per_leaf": 4}
DRAGONFLY = {"kind": "dragonfly", "groups": 9, "routers_per_group": 4, "hosts_per_router": 2}
DRAGONFLY["global_links_per_router"] = 4
# The fabric and the workload. In each, a flow has 20 MB or more, except where the name says otherwise.
CASES = {
    "permutation, one step": (LEAF_SPINE, {"kind": "permutation", "bytes": 20 * MB, "iterations": 1}),
    "permutation": (LEAF_SPINE, {"kind": "permutation", "bytes": 20 * MB}),
    "permutation of 100 MB, 16 hosts": (SMALL, {"kind": "permutation", "bytes": 100 * MB}),
    "ring, 2:1 fat-tree": (
        FAT_TREE | {"oversubscription": 2},
        {"kind": "ring-all-reduce", "bytes": 20 * MB, "shuffle": True},
    ),
    "tree, fat-tree": (FAT_TREE, {"kind": "tree-all-reduce", "bytes": 40 * MB}),
    "all-to-all, 16 hosts": (SMALL, {"kind": "all-to-all", "bytes": 320 * MB, "iterations": 2}),
    "permutation, Dragonfly": (DRAGONFLY, {"kind": "permutation", "bytes": 20 * MB}),
    "permutation, torus": (
        {"kind": "torus", "dimensions": [4, 4, 4]},
        {"kind": "permutation", "bytes": 20 * MB},
    ),
    "incast of 8": (LEAF_SPINE, {"kind": "incast", "bytes": 20 * MB, "senders": 8}),
    "permutation of 2 MB, one step": (LEAF_SPINE, {"kind": "permutation", "bytes": 2 * MB, "iterations": 1}),
}
CONTROLS = {"none": "PFC alone", "hpcc": "HPCC", "dcqcn": "DCQCN"}


def run(engine: str, control: str, case: str, seed: int) -> RunResult:
    fabric, workload = CASES[case]
    scenario = {
        "engine": engine,
        "fabric": fabric,
        "transport": {"congestion_control": control},
        "workload": {"iterations": 4} | workload,
    }
    return Simulation(Scenario.model_validate(scenario), seed=seed).run()


def errors(control: str, case: str, seed: int) -> tuple[float, float] | None:
    """In the mean step time, and in the mean flow's completion time. None if PFC deadlocked."""
    results = [run(engine, control, case, seed) for engine in ("flow", "packet")]
    if results[1].ending == "stalled":
        return None
    flow, packet = (result.workloads[0] for result in results)
    return flow.mean_step_ns / packet.mean_step_ns - 1, flow.mean_fct_ns / packet.mean_fct_ns - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=301, help="the model was fitted on seeds 1 to 10")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(f"| Traffic | {' | '.join(f'{name}: step | flow' for name in CONTROLS.values())} |")
    print("|---" * (1 + 2 * len(CONTROLS)) + "|")
    for case in CASES:
        cells = []
        for control in CONTROLS:
            steps, flows = zip(*filter(None, (errors(control, case, seed) for seed in seeds)), strict=True)
            stalls = f", {len(seeds) - len(steps)} deadlocked" * (len(steps) < len(seeds))
            cells.append(f"{statistics.mean(steps):+.0%} ({max(steps, key=abs):+.0%}){stalls}")
            cells.append(f"{statistics.mean(flows):+.0%}")
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
