"""Building and simulating large fabrics. docs/benchmarks.md has the method."""

import json
import sys
import tempfile
from pathlib import Path

from measuring import measure

BUILD = "import hopsteer_topology.generators as g; print(g.StarMesh(**{}).build().nic_count)"
READ = "import sys, hopsteer_topology as t; print(t.parse_topology(open(sys.argv[1]).read()).nic_count)"
HOPSTEER = (sys.executable, "-m", "hopsteer")


def report(what: str, *command: str) -> str:
    run = measure(*command)
    print(f"| {what} | {run.cpu_s:.1f} | {run.peak_mb:,.0f} |", flush=True)
    return run.output


def main() -> None:
    print("| Job | CPU s | Peak MB |\n|---|---|---|")
    for pods in (1, 4):
        gpus, size = 65_536 * pods, ("--set", f"fabric.pods={pods}", "--set", "fabric.blocks_per_pod=64")
        built = report(
            f"build {gpus:,} GPUs", sys.executable, "-c", BUILD.format({"pods": pods, "blocks_per_pod": 64})
        )
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "fabric.json"))
            report("build and save them", *HOPSTEER, "topology", "generate", "star-mesh", *size, "-o", path)
            read = report("read that file", sys.executable, "-c", READ, path)
        if not int(built) == int(read) == gpus:
            sys.exit(f"the fabric has {built} GPUs, and its file {read}")
    for pods, blocks in ((1, 16), (1, 64), (4, 64)):
        size = ("--set", f"fabric.pods={pods}", "--set", f"fabric.blocks_per_pod={blocks}")
        gpus = 1024 * pods * blocks
        output = report(
            f"one ring step over {gpus:,} GPUs", *HOPSTEER, "sim", "run", "star-mesh", *size, "--json"
        )
        if json.loads(output)["workloads"][0]["flows"] != gpus:
            sys.exit("the step did not finish")


if __name__ == "__main__":
    main()
