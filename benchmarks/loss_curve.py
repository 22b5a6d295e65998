"""One flow's goodput against the loss rate of one link. docs/benchmarks.md has the method."""

import statistics
import tempfile
from pathlib import Path

from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.simulation import Simulation

LOSS_RATES = (1e-5, 1e-4, 1e-3, 1e-2)
NO_CUT = {"nak_rate_cut": 0}
# Keys of [transport] and of [fabric], and the size of each message.
SETTINGS = {
    "DCQCN": ({}, {}, 10**9),
    "DCQCN, 400 Gb/s": ({}, {"link_gbps": 400}, 10**9),
    "DCQCN, no cut": (NO_CUT, {}, 10**9),
    "DCQCN, no cut, 400 Gb/s, 10 us cables": (NO_CUT, {"link_gbps": 400, "link_delay_us": 10}, 10**9),
    "DCQCN, no cut, 1 MB messages": (NO_CUT, {}, 10**6),
    "DCQCN, no cut, 1 s timeout": (NO_CUT | {"timeout_ms": 1000}, {}, 10**9),
    "HPCC": ({"congestion_control": "hpcc"}, {}, 10**9),
}
TOTAL_BYTES = 4 * 10**9
SEEDS = (1, 2, 3, 4, 5)


def time_ns(flows: Path, engine: str, setting: str, loss_rate: float, seed: int) -> int:
    transport, fabric, message_bytes = SETTINGS[setting]
    flows.write_text(f"src,dst,bytes\n0,1,{message_bytes}\n")
    scenario = {
        "engine": engine,
        "fabric": {"kind": "leaf-spine", "leaves": 2, "spines": 1, "hosts_per_leaf": 1} | fabric,
        "transport": transport,
        "workload": {"kind": "flows", "file": flows, "iterations": TOTAL_BYTES // message_bytes},
        "faults": {"kind": "silent_loss", "from": "leaf0", "to": "spine0", "rate": loss_rate},
    }
    result = Simulation(Scenario.model_validate(scenario), seed=seed).run()
    if result.ending != "finished":
        raise SystemExit(f"{setting} {result.ending} at a loss rate of {loss_rate}")
    return result.cluster_ns


def main() -> None:
    print(f"| Setting | {' | '.join(f'{rate * 100:g}%' for rate in LOSS_RATES)} |")
    print("|---" * (1 + len(LOSS_RATES)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        flows = Path(folder, "flows.csv")
        for setting in SETTINGS:
            clean_ns = {engine: time_ns(flows, engine, setting, 0, 1) for engine in ("packet", "flow")}
            cells = []
            for rate in LOSS_RATES:
                packet, flow = (
                    clean_ns[engine]
                    / statistics.mean(time_ns(flows, engine, setting, rate, seed) for seed in SEEDS)
                    for engine in clean_ns
                )
                cells.append(f"{packet:.0%} ({flow:.0%})")
            print(f"| {setting} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
