"""Steering against plain ECMP in the kernel lab, over many seeds (needs root; about 9 s a run)."""

import argparse
import json
import statistics
import subprocess
import sys

VARIANTS = {
    "`ecmp`": ["--steering", "ecmp"],
    "`local`": ["--steering", "local"],
    "`local`, controller killed": ["--steering", "local", "--kill-controller"],
}


def run(scenario: str, flags: list[str], seed: int) -> dict:
    command = [
        sys.executable,
        "-m",
        "hopsteer",
        "lab",
        "run",
        scenario,
        *flags,
        "--seed",
        str(seed),
        "--json",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def spread(values: list[float], form: str) -> str:
    return (
        f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
        if values
        else "-"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=101)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print("| Trouble | Steering | Delivered | Moves | Last move, ms | Link named | Link and cause named |")
    print("|---|---|---|---|---|---|---|")
    for scenario in ("collision", "silent-loss"):
        for name, flags in VARIANTS.items():
            seeds = range(options.first_seed, options.first_seed + options.seeds)
            results = [run(scenario, flags, seed) for seed in seeds]
            causes = [
                [{f["cause"] for f in r["findings"] if link in f["links"]} for link in r["planted_links"]]
                for r in results
            ]
            named = [
                sum(map(all, causes)),
                sum(all(c == {scenario.replace("-", "_")} for c in run) for run in causes),
            ]
            cells = [
                spread([result["delivered_share"] for result in results], ".1%"),
                spread([result["moves"] for result in results], "g"),
                spread([result["settled_ms"] for result in results if result["moves"]], ",.0f"),
                *("-" if "--kill-controller" in flags else f"{count} of {len(results)}" for count in named),
            ]
            print(f"| {scenario} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
