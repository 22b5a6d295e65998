"""The packet engine against recorded runs of the HPCC authors' ns-3. docs/benchmarks.md has the method."""

import argparse
import csv
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.simulation import Simulation

_CONTROLS = {"pfc": "none", "hpcc": "hpcc", "dcqcn": "dcqcn"}
_DCQCN_SEEDS = 5


class Times(NamedTuple):
    mean_us: float
    slowest_us: float


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def peer_runs(folder: Path) -> list[dict[str, str]]:
    return [run for run in read_csv(folder / "results.csv") if run["peer"] == "hpcc-ns3"]


def write_flows(folder: Path, run: dict[str, str], path: Path) -> None:
    """The run's matrix, pinned to the spines that the peer's hash chose."""
    recorded = folder / "flows" / f"{run['run']}.csv"
    spines = {(row["src"], row["dst"]): row for row in read_csv(recorded)} if recorded.exists() else {}
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, ["src", "dst", "bytes", "spine", "ack_spine"], extrasaction="ignore")
        writer.writeheader()
        for row in read_csv(folder / "matrices" / f"{run['matrix']}.csv"):
            writer.writerow(row | spines.get((row["src"], row["dst"]), {}))


def our_times(folder: Path, run: dict[str, str], engine: str = "packet") -> Times:
    control = _CONTROLS[run["mode"].partition("_")[0]]
    leaves, spines = (16, 8) if run["hosts"] == "128" else (32, 32)
    with tempfile.TemporaryDirectory() as work:
        write_flows(folder, run, Path(work, "flows.csv"))
        scenario = Scenario.model_validate(
            {
                "engine": engine,
                "fabric": {
                    "kind": "leaf-spine",
                    "leaves": leaves,
                    "spines": spines,
                    "hosts_per_leaf": spines,
                },
                "transport": {"congestion_control": control, "payload_bytes": run["payload_bytes"]},
                "workload": {"kind": "flows", "file": Path(work, "flows.csv")},
            }
        )
        seeds = range(1, 1 + (_DCQCN_SEEDS if control == "dcqcn" else 1))
        results = [Simulation(scenario, seed=seed).run().workloads[0] for seed in seeds]
    return Times(
        statistics.median(result.mean_fct_ns for result in results) / 1000,
        statistics.median(result.max_fct_ns for result in results) / 1000,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds results.csv, matrices/ and flows/")
    parser.add_argument("--engine", choices=["packet", "flow"], default="packet")
    options = parser.parse_args()
    print("| Control | Traffic | Peer's mean, us | Our error | Peer's slowest, us | Our error |")
    print("|---|---|---|---|---|---|")
    for run in sorted(
        peer_runs(options.folder), key=lambda run: (run["mode"], int(run["flows"]), run["matrix"])
    ):
        peer = Times(float(run["fct_mean_us"]), float(run["fct_max_us"]))
        ours = our_times(options.folder, run, options.engine)
        cells = [f"{theirs:,.1f} | {mine / theirs - 1:+.1%}" for mine, theirs in zip(ours, peer, strict=True)]
        control, _, paths = run["mode"].partition("_")
        notes = [", planned"] * (paths == "planned") + [", 1,000 B"] * (run["payload_bytes"] == "1000")
        print(f"| {control.upper()} | {run['matrix']}{''.join(notes)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
