"""What a real controller process spends on a fleet of scripted agents, over real gRPC on loopback.

Each agent has its own connection, and sends 64 rows every 5 s. A lossy link and some collisions are planted,
and must be found. With no --agents it prints every table, in about a quarter of an hour.
"""

import argparse
import gc
import json
import os
import sys
from dataclasses import replace

# gRPC's handlers can crash a child between fork and exec. It reads this as it loads.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

from controller_scale_agents import Agents
from controller_scale_load import NICS, Load
from controller_scale_run import Figures, Options, measure
from controller_scale_site import leave_half_the_cores

from hopsteer_runtime.descriptors import raise_descriptor_limit

_SPARE_DESCRIPTORS = 200
_SIZED_AGENTS = 262_144 // NICS
_COLUMNS = {
    "Reports sent": "reports_sent",
    "Ingested": "reports_ingested",
    "Shed while connecting": "reports_shed_while_connecting",
    "Cores": "controller_cores",
    "Peak MB": "controller_rss_mb",
    "Query p50, ms": "query_p50_ms",
    "p99, ms": "query_p99_ms",
    "Faults missed": "faults_missed",
    "False findings": "false_findings",
    "Found after, s": "faults_found_after_s",
    "Back after a restart, s": "back_after_restart_s",
}


def _run(hosts: int, cases: dict[str, Options]) -> list[Figures]:
    print(f"preparing {hosts:,} agents", file=sys.stderr)
    load = Load(hosts)
    agents, results = Agents(load), []
    gc.disable()  # a search for cycles among thousands of streams would pause them all
    for name, options in cases.items():
        print(f"{hosts:,} agents: {name}", file=sys.stderr)
        results.append(measure(load, agents, options) | {"case": name})
        gc.collect()
    return results


def _run_all(seconds: float) -> list[Figures]:
    plain = Options(seconds=seconds)
    cases = {"controller": replace(plain, restart=True), "bare gRPC": replace(plain, bare=True, seconds=20)}
    sharded = {"leader of 2 shards": replace(plain, shards=2, seconds=seconds / 2)}
    more = {
        "with TLS": replace(plain, tls=True, restart=True),
        "with a topology": replace(plain, topology=True),
    }
    return [*_run(1024, cases), *_run(2048, cases | sharded), *_run(8192, cases | more | sharded)]


def _extrapolate(small: Figures, large: Figures) -> Figures:
    """Along the line through the leader's two measurements, with shards like those of the larger."""
    steps = (_SIZED_AGENTS - large["agents"]) / (large["agents"] - small["agents"])
    leader = {
        key: large[key] + steps * (large[key] - small[key])
        for key in ("controller_cores", "controller_rss_mb")
    }
    return {
        "agents": _SIZED_AGENTS,
        "shards": large["shards"] * _SIZED_AGENTS // large["agents"],
        "shard_cores": large["shard_cores"],
        "shard_rss_mb": large["shard_rss_mb"],
        "controller_cores": round(leader["controller_cores"], 2),
        "controller_rss_mb": round(leader["controller_rss_mb"]),
    }


def _print_row(*cells: object) -> None:
    texts = ("" if cell is None else f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |")


def _print_tables(results: list[Figures], sized: Figures | None) -> None:
    _print_row("Agents", "Case", *_COLUMNS)
    print("|---" * (2 + len(_COLUMNS)) + "|")
    for figures in results:
        _print_row(figures["agents"], figures["case"], *map(figures.get, _COLUMNS.values()))
    rows = [(figures, "measured") for figures in results if "shards" in figures]
    if rows:
        print(
            "\n| GPUs | Shards | Cores each | MB each | Leader's cores | Leader's MB | |\n" + "|---" * 7 + "|"
        )
    for figures, how in rows + ([(sized, "extrapolation")] if sized else []):
        keys = ("shards", "shard_cores", "shard_rss_mb", "controller_cores", "controller_rss_mb")
        _print_row(figures["agents"] * NICS, *map(figures.get, keys), how)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, help="Measure this one size.")
    parser.add_argument("--seconds", type=float, default=60, help="How long to measure, after warming up.")
    parser.add_argument("--tls", action="store_true", help="Use TLS on every connection.")
    parser.add_argument("--topology", action="store_true", help="Give the controller the fabric's file.")
    parser.add_argument("--restart", action="store_true", help="Then kill it, and time the agents' return.")
    parser.add_argument("--shards", type=int, default=0, help="Put this many shards before it.")
    parser.add_argument("--bare", action="store_true", help="Measure a gRPC server that only parses.")
    parser.add_argument("--logs", action="store_true", help="Print the processes' logs on standard error.")
    parser.add_argument("--json", action="store_true", help="Print one JSON document.")
    flags = vars(parser.parse_args())
    hosts, as_json = flags.pop("agents"), flags.pop("json")
    options = Options(**flags)
    if not (
        0 < options.seconds <= 86_400
        and options.shards >= 0
        and (hosts is None or 0 < hosts <= _SIZED_AGENTS)
    ):
        parser.error(
            f"--agents is 1 to {_SIZED_AGENTS:,}, --seconds is above 0, and --shards is not negative"
        )
    if hosts is None and options != Options(seconds=options.seconds):
        parser.error("that flag needs --agents")
    if options.bare and options != Options(seconds=options.seconds, bare=True, logs=options.logs):
        parser.error("--bare goes only with --agents and --seconds")
    if (limit := raise_descriptor_limit()) < (hosts or 8192) + _SPARE_DESCRIPTORS:
        sys.exit(f"each agent needs a descriptor, and the hard limit is {limit:,}; raise it with ulimit -Hn")
    leave_half_the_cores()
    if hosts:
        results, sized = _run(hosts, {"bare gRPC" if options.bare else "controller": options}), None
    else:
        results = _run_all(options.seconds)
        sized = _extrapolate(*(figures for figures in results if "shards" in figures))
    if as_json:
        print(json.dumps(results[0] if hosts else {"measured": results, "extrapolated": sized}))
    else:
        _print_tables(results, sized)


if __name__ == "__main__":
    main()
