"""Runs targets at length, each in a process of its own, and prints a line of JSON for each.

benchmarks/fuzz.py starts it: with or without the sanitizer, which must be there before Python is.
"""

import json
import multiprocessing
import resource
import sys

from tests.fuzz.harness import fuzz
from tests.fuzz.targets import TARGETS

# A loop in C ends here. It is some thirty times what the slowest target takes.
_CPU_LIMIT_S = 1800


def _run(name, share, seed):
    limit_s = round(_CPU_LIMIT_S * max(share, 0.05))
    resource.setrlimit(resource.RLIMIT_CPU, (limit_s, limit_s))
    target = TARGETS[name]
    run = fuzz(target, max(target.quick, round(target.inputs * share)), seed=seed)
    figures = {key: getattr(run, key) for key in ("inputs", "outcomes", "cpu_s", "growth_mb")}
    print(json.dumps({"target": name, "faults": run.describe_faults(), **figures}), flush=True)


def main(share, seed, *names):
    for name in names:
        process = multiprocessing.get_context("fork").Process(
            target=_run, args=(name, float(share), int(seed))
        )
        process.start()
        process.join()
        if process.exitcode:
            print(
                json.dumps({"target": name, "faults": f"it died with status {process.exitcode}"}), flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
