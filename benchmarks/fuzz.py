"""Fuzzes every parser, the compiled ones under AddressSanitizer, and then the REST API with schemathesis.

It first plants reads of one byte too many in a copy of the decoders, and fails unless they are found.
The targets are in tests/fuzz. A seed gives the same inputs again, but for the ports and times in a few.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.fuzz import sanitized
from tests.fuzz.rest import controller_with_traffic, run_schemathesis
from tests.fuzz.targets import TARGETS

_BUILD = sanitized.PROJECT / "build/fuzz"
_REST = "schemathesis"
_REST_EXAMPLES = 100


def _worker(names: Sequence[str], share: float, seed: int, copy: Path | None) -> dict[str, Any]:
    return {
        "args": [sys.executable, "-m", "tests.fuzz.worker", str(share), str(seed), *names],
        "env": sanitized.environment(copy) if copy else None,
        "cwd": sanitized.PROJECT,
        "text": True,
    }


def finds_plants(seed: int) -> bool:
    found = []
    for plant in sanitized.PLANTS:
        sanitized.build_planted(_BUILD / "planted", plant)
        said = subprocess.run(
            **_worker([plant.target], 1, seed, _BUILD / "planted"), capture_output=True
        ).stderr
        found.append("heap-buffer-overflow" in said and f"{plant.module}.c" in said)
        print(f"A read planted in {plant.file}: {'found' if found[-1] else f'NOT FOUND {said}'}", flush=True)
    return all(found)


def results_of(names: Sequence[str], share: float, seed: int, copy: Path | None) -> Iterator[dict[str, Any]]:
    with subprocess.Popen(**_worker(names, share, seed, copy), stdout=subprocess.PIPE) as worker:
        yield from map(json.loads, worker.stdout or ())
    if worker.returncode:
        yield {"target": "the worker", "faults": f"it died with status {worker.returncode}"}


def is_sound(names: Sequence[str], options: argparse.Namespace, copy: Path | None) -> bool:
    """`Read` counts the inputs, or their packets, that were taken; `Outcomes` the kinds of result."""
    print(
        f"\n{'Under the sanitizer' if copy else 'Python':24}     Inputs       Read Outcomes   CPU s  Grew MB"
    )
    total, faulty = Counter[str](), 0
    for result in results_of(names, options.share, options.seed, copy):
        if outcomes := result.get("outcomes"):
            total.update(inputs=result["inputs"], cpu_s=result["cpu_s"])
            print(
                f"{result['target']:24}{result['inputs']:11,}{outcomes.get('read', 0):11,}{len(outcomes):9}"
                f"{result['cpu_s']:8.1f}{result['growth_mb']:9.0f}",
                *(f"\n{count:35,} {name}" for name, count in sorted(outcomes.items()) if options.outcomes),
                flush=True,
            )
        if result["faults"]:
            faulty += 1
            print(f"FAULT in {result['target']}: {result['faults']}", flush=True)
    print(f"{total['inputs']:,} inputs in {total['cpu_s']:.0f} CPU s; targets with faults: {faulty}")
    return not faulty


def rest_is_sound(share: float, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as folder, controller_with_traffic(Path(folder)) as controller:
        result, report = run_schemathesis(controller, f"-n{max(1, round(_REST_EXAMPLES * share))}", seed=seed)
    cases, routes = report["test_cases"]["generated"], report["operations"]["tested"]
    print(
        f"\nschemathesis: {cases:,} cases on {routes} routes;",
        result.stdout if result.returncode else "no failure",
    )
    return not result.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"only these: {', '.join(TARGETS)}, {_REST}")
    parser.add_argument("--share", type=float, default=1, help="of a full run's inputs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--compiled", action="store_true", help="only what runs under the sanitizer")
    parser.add_argument(
        "--outcomes", action="store_true", help="count each outcome, to show how deep inputs got"
    )
    options = parser.parse_args()
    names = options.targets or [*TARGETS, _REST]
    if unknown := set(names) - {*TARGETS, _REST}:
        parser.error(f"there is no target {min(unknown)}")
    compiled = [name for name, target in TARGETS.items() if name in names and target.is_compiled]
    others = [name for name in TARGETS if name in names and name not in compiled]
    verdicts = [] if options.targets else [finds_plants(options.seed)]
    if compiled:
        sanitized.build(_BUILD / "sanitized")
        verdicts.append(is_sound(compiled, options, _BUILD / "sanitized"))
    if others and not options.compiled:
        verdicts.append(is_sound(others, options, None))
    if _REST in names and not options.compiled:
        verdicts.append(rest_is_sound(options.share, options.seed))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
