"""Ages a controller by hours in minutes, to show where its memory levels off.

The controller is the real one, in this process. Its agents are scripted and its clock is stepped. A job with
a new name and new QPs starts in every period, and links lose packets or queue, and are mended.
"""

import argparse
import asyncio
import gc
import logging
import os
import sys
import tempfile
from itertools import count
from pathlib import Path
from random import Random

from hopsteer_controller.gauges.settings import GaugeSettings
from hopsteer_controller.history.settings import HistorySettings
from hopsteer_controller.history.writer import BATCH_RECORDS
from hopsteer_runtime.heap import release_free_pages, share_one_heap
from hopsteer_topology.generators import LeafSpine

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.soak.flatness import sample
from tests.support.busy_fabric import Traffic, bench

JOBS_AT_ONCE, HOSTS_PER_JOB, TROUBLE_EVERY_S, TROUBLE_FOR_S = 5, 2, 4, 2
# The soak's, so that what is kept on purpose is soon full.
SHORT_HISTORIES = {
    "history": HistorySettings(keep_records=100, keep_events=200),
    "gauges": GaugeSettings(series_minutes=2, core_share=1),
}


class Churn:
    def __init__(self, traffic: Traffic, rng: Random) -> None:
        self._traffic, self._rng, self._qp_numbers = traffic, rng, count(256)

    def advance(self, time_s: int) -> None:
        traffic, rng = self._traffic, self._rng
        traffic.add_ring(f"job{time_s}", rng.sample(range(len(traffic.fabric.hosts)), HOSTS_PER_JOB), gbps=5)
        for flow in traffic.flows[-HOSTS_PER_JOB:]:
            flow.qp, flow.port = (
                flow.qp._replace(dest_qp=next(self._qp_numbers)),
                rng.randrange(49_152, 65_536),
            )
        del traffic.flows[: -JOBS_AT_ONCE * HOSTS_PER_JOB]
        if time_s % TROUBLE_EVERY_S == 0:
            troubles, size = rng.choice([(traffic.losses, 0.01), (traffic.queues, 200_000)])
            troubles[rng.choice(traffic.flows[-1].links[1:])] = size
        elif time_s % TROUBLE_EVERY_S == TROUBLE_FOR_S:
            traffic.losses.clear()
            traffic.queues.clear()


async def _run(hours: float, rows: int, has_short_histories: bool) -> None:
    traffic = Traffic(LeafSpine(leaves=4, spines=4, hosts_per_leaf=2).build())
    churn, periods = Churn(traffic, Random(1)), round(hours * 3600)
    settings = SHORT_HISTORIES if has_short_histories else {"gauges": GaugeSettings(core_share=1)}
    print("| Hours | Jobs so far | Findings kept | Python's objects, thousands | MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        async with bench(Path(folder), traffic, **settings) as state:
            for time_s in range(1, periods + 1):
                churn.advance(time_s)
                await state.step()
                # The store is paced by the real clock, so history would pile up ahead of it.
                # Waiting for it to drain could hang: after a trim, only the next period starts it again.
                if len(state.history.archive.writer) >= BATCH_RECORDS:
                    await asyncio.sleep(0.1)
                if time_s % max(1, periods // rows) == 0:
                    gc.collect()
                    release_free_pages()
                    blocks, memory_mb = sys.getallocatedblocks(), sample(os.getpid(), 0).memory_mb
                    kept = f"{len(state.diagnoser.findings()):,} | {blocks / 1000:,.0f} | {memory_mb:.1f}"
                    print(f"| {time_s / 3600:.3g} | {time_s:,} | {kept} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=5)
    parser.add_argument("--rows", type=int, default=10)
    parser.add_argument("--default-histories", action="store_true", help="Not the soak's short ones.")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    share_one_heap()
    asyncio.run(_run(arguments.hours, arguments.rows, not arguments.default_histories))


if __name__ == "__main__":
    main()
