"""The packet engine against uet-htsim, side by side. docs/benchmarks.md has the method."""

import argparse
import csv
import json
import re
import statistics
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from measuring import measure

from hopsteer_sim.scenario.scenario import load_scenario
from hopsteer_sim.simulation import Simulation

SCENARIO = """
[fabric]
kind = "leaf-spine"
leaves = 16
spines = 8
hosts_per_leaf = 8
[transport]
congestion_control = "none"
[workload]
kind = "flows"
file = "flows.csv"
"""
# Two tiers of 128 hosts are 16 leaves and 8 spines. PFC pauses at 15 packets and resumes at 12.
PEER_FLAGS = (
    "-tm matrix.cm -nodes 128 -tiers 2 -strat ecmp_host -paths 1 -mtu 4000 -linkspeed 100000"
    " -queue_type lossless_input -q 10000 -pfc_thresholds 12 15 -seed 1"
)


def write_inputs(matrix: Path) -> int:
    with matrix.open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    lines = [
        f"{row['src']}->{row['dst']} id {n} start 0 size {row['bytes']}" for n, row in enumerate(rows, 1)
    ]
    Path("matrix.cm").write_text("\n".join(["Nodes 128", f"Connections {len(rows)}", *lines, ""]))
    Path("flows.csv").write_bytes(matrix.read_bytes())
    Path("scenario.toml").write_text(SCENARIO)
    return len(rows)


def finish_times_us(output: str, flows: int) -> list[float]:
    times_us = [float(time_us) for time_us in re.findall(r"finished at ([\d.]+)", output)]
    if len(times_us) != flows:
        sys.exit(f"the peer finished {len(times_us)} of {flows} flows")
    return times_us


def engine_cpu_s() -> float:
    started_s = time.process_time()
    Simulation(load_scenario("scenario.toml")).run()
    return time.process_time() - started_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="uet-htsim's htsim_roce program")
    parser.add_argument("matrix", type=Path, help="src,dst,bytes for 128 hosts")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    peer, matrix = [str(options.peer.resolve()), *PEER_FLAGS.split()], options.matrix.resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        flows = write_inputs(matrix)
        # The peer runs to its end time, so a first run finds when its last flow finishes.
        peer_times_us = finish_times_us(measure(*peer, "-end", "50000").output, flows)
        peer += ["-end", str(int(max(peer_times_us)) + 2)]
        ours = [sys.executable, "-m", "hopsteer", "sim", "run", "scenario.toml", "--json"]
        rounds = [(measure(*peer), measure(*ours), engine_cpu_s()) for _ in range(options.repeats)]
    theirs_s = statistics.median(theirs.cpu_s for theirs, _, _ in rounds)
    command_s = statistics.median(command.cpu_s for _, command, _ in rounds)
    engine_s = statistics.median(cpu_s for _, _, cpu_s in rounds)
    mean_us = json.loads(rounds[0][1].output)["mean_fct_us"]
    print("| Program | CPU s | Speed | Mean flow, us |\n|---|---|---|---|")
    print(f"| uet-htsim | {theirs_s:.2f} | 1 | {statistics.mean(peer_times_us):,.0f} |")
    print(f"| `hopsteer sim run` | {command_s:.2f} | {theirs_s / command_s:.1f} | {mean_us:,.0f} |")
    print(f"| the same run, once Python has started | {engine_s:.2f} | {theirs_s / engine_s:.1f} | |")


if __name__ == "__main__":
    main()
