"""Kills, freezes and cuts off real controllers, agents, etcd, InfluxDB and Mosquitto while traffic runs.

Run it as root: `python -m benchmarks.soak --minutes 30`. docs/soak.md says what each check requires.
"""

import argparse
import json
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random

from benchmarks.soak import faults, flatness, network
from benchmarks.soak.fabric import Fabric
from benchmarks.soak.faults import Fault
from benchmarks.soak.members import Site, find_program
from benchmarks.soak.run import CheckFailedError, Soak, cpu_s
from hopsteer_runtime.errors import HopsteerError
from hopsteer_sim.lab.namespaces import missing_requirements

_TELL_EVERY_S = 60


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--store", choices=("etcd", "sqlite"), default="etcd")
    parser.add_argument("--agents", type=int, choices=range(3, 33), default=4, metavar="N")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kill-any", action="store_true", help="spare no process, and judge no memory")
    parser.add_argument("--quick", action="store_true", help="only three short faults, on one of each kind")
    parser.add_argument("--plant-leak", action="store_true", help="make the spared leak, so that it fails")
    parser.add_argument("--keep", action="store_true", help="keep the logs even if it passes")
    return parser.parse_args()


def _schedule(soak: Soak, options: argparse.Namespace) -> Iterator[Fault]:
    site = soak.site
    if options.quick:
        yield from (Fault(kind, faults.one_of_each(site), 1) for kind in faults.KINDS)
        return
    ends_s = time.monotonic() + 60 * options.minutes
    dealt, rng = faults.dealt(site, Random(f"{options.seed} faults")), Random(f"{options.seed} usurpers")
    while time.monotonic() < ends_s:
        if site.spared and soak.leader and soak.leader not in site.spared:
            # The spared controller must do the work, or its flat memory would prove nothing.
            yield Fault(rng.choice(faults.KINDS), [soak.leader], rng.choice(faults.LENGTHS_S[2:]))
        else:
            yield next(dealt)


def _say(started_s: float, text: str) -> None:
    minutes, seconds = divmod(round(time.monotonic() - started_s), 60)
    print(f"{minutes:3}:{seconds:02}  {text}", file=sys.stderr, flush=True)


def _describe(name: str, trend: flatness.Trend) -> str:
    return (
        f"{name} after {trend.lived_s} s: {trend.memory_mb} MB ({trend.growth_mb:+}),"
        f" {trend.descriptors} descriptors ({trend.more_descriptors:+})"
    )


def _endure(soak: Soak, options: argparse.Namespace) -> None:
    started_s = told_s = time.monotonic()
    for fault in _schedule(soak, options):
        try:
            waits_s = soak.suffer(fault)
        except CheckFailedError:
            _say(started_s, f"{fault}: FAILED")
            raise
        _say(started_s, f"{fault}: {', '.join(f'{check} {wait_s} s' for check, wait_s in waits_s.items())}")
        if time.monotonic() - told_s > _TELL_EVERY_S:
            told_s = time.monotonic()
            for name, trend in sorted(soak.trends().items()):
                _say(started_s, f"    {_describe(name, trend)}")
    soak.finish()


def _run(options: argparse.Namespace, folder: Path) -> dict[str, object]:
    started_s, failures = time.monotonic(), []
    fabric = Fabric(options.agents, Random(f"{options.seed} jobs"))
    spares = not (options.kill_any or options.quick)
    site = Site(folder, fabric, on_etcd=options.store == "etcd", spares=spares, leaks=options.plant_leak)
    with ExitStack() as stack:
        soak = Soak(site, fabric, folder, Random(f"{options.seed} losses"), stack)
        try:
            _endure(soak, options)
        except CheckFailedError as error:
            failures.append(str(error))
        trends = soak.trends()
    judged = {name: trend for name, trend in trends.items() if trend.lived_s >= flatness.SHORTEST_LIFE_S}
    failures += [f"flatness: {_describe(*item)}" for item in judged.items() if not item[1].is_flat]
    if not failures and 60 * options.minutes >= 1.2 * flatness.SHORTEST_LIFE_S:
        failures += [
            f"flatness: {m.name} was not watched for long" for m in site.spared if m.name not in judged
        ]
    elapsed_s = time.monotonic() - started_s
    return {
        "failures": failures,
        "store": options.store,
        "seed": options.seed,
        "minutes": round(elapsed_s / 60, 1),
        "cores": round(cpu_s() / elapsed_s, 2),
        "faults": dict(sorted(soak.faults.items())),
        "slowest_s": soak.slowest_s,
        "acknowledged_isolation_calls": soak.isolations.acknowledged,
        **fabric.started,
        **soak.traffic.counts,
        "processes": {
            name: trend._asdict() | {"is_flat": trend.is_flat if name in judged else None}
            for name, trend in sorted(trends.items())
        },
    }


def main() -> None:
    options = _options()
    programs = ["influxd", "mosquitto", "setpriv", *(["etcd"] if options.store == "etcd" else [])]
    if missing := missing_requirements(["ip", "nft"]) + [name for name in programs if not find_program(name)]:
        sys.exit(f"the soak needs {', '.join(missing)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="hopsteer-soak-"))
    try:
        network.enter_namespace()
        result = _run(options, folder)
    except (CheckFailedError, HopsteerError, KeyboardInterrupt) as error:
        sys.exit(f"the soak stopped: {str(error) or 'interrupted'}; the logs are in {folder}")
    print(json.dumps(result, indent=1))
    if result["failures"] or options.keep:
        print(f"the logs are in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    sys.exit(bool(result["failures"]))


if __name__ == "__main__":
    main()
