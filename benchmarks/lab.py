"""Steering against plain ECMP in the kernel lab, over many seeds (needs root; about 16 minutes)."""

import argparse
import json
import statistics
import subprocess
import sys

VARIANTS = {
    # Nothing changes under ECMP, so a short run tells as much.
    "`ecmp`": ["--steering", "ecmp", "--seconds", "2"],
    "`local`": ["--steering", "local"],
    "`local`, controller killed": ["--steering", "local", "--kill-controller"],
    "`full`": ["--steering", "full"],
}
CAUSES = {"collision": "collision", "silent-loss": "silent_loss", "swap": "collision"}
# The other two troubles already show that `local` needs no controller.
LEFT_OUT = {("swap", "`local`, controller killed")}
CURED_SHARE = 0.99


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
    columns = ["Trouble", "Steering", "Delivered", f"{CURED_SHARE:.0%} or more", "Moves", "Planned moves"]
    columns += ["Last move, ms", "Link named", "Link and cause named"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for scenario, cause in CAUSES.items():
        for name, flags in VARIANTS.items():
            if (scenario, name) in LEFT_OUT:
                continue
            seeds = range(options.first_seed, options.first_seed + options.seeds)
            results = [run(scenario, flags, seed) for seed in seeds]
            causes = [
                [{f["cause"] for f in r["findings"] if link in f["links"]} for link in r["planted_links"]]
                for r in results
            ]
            named = [
                sum(map(all, causes)),
                sum(all(c == {cause} for c in run) for run in causes),
            ]
            cells = [
                spread([result["delivered_share"] for result in results], ".1%"),
                f"{sum(result['delivered_share'] >= CURED_SHARE for result in results)} of {len(results)}",
                spread([result["moves"] for result in results], "g"),
                spread([result["planned_moves"] for result in results], "g"),
                spread([result["settled_ms"] for result in results if result["moves"]], ",.0f"),
                *("-" if "--kill-controller" in flags else f"{count} of {len(results)}" for count in named),
            ]
            print(f"| {scenario} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
