"""Flows of random size between random hosts, arriving at random. Nobody steers them."""

from pathlib import Path

import numpy as np

from hopsteer_runtime.csvfile import read_rows
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.units import MS_NS
from hopsteer_sim.scenario.workloads import MAX_BYTES, BackgroundFlows
from hopsteer_sim.workloads.hosts import choose_hosts, nic_table
from hopsteer_sim.world import World, random_ports

# Bytes and cumulative percent: Alizadeh et al.'s (DCTCP, SIGCOMM 2010), as the HPCC authors give them.
_WEB_SEARCH = (
    *((0, 0), (1e4, 15), (2e4, 20), (3e4, 30), (5e4, 40), (8e4, 53)),
    *((2e5, 60), (1e6, 70), (2e6, 80), (5e6, 90), (1e7, 97), (3e7, 100)),
)
_FLOWS_PER_BATCH = 256


def _read_sizes(path: Path) -> list[tuple[float, float]]:
    points: list[tuple[float, float]] = []
    for row in read_rows(path, required=("bytes", "cumulative_percent")):
        point = row.number("bytes", 0, MAX_BYTES), row.number("cumulative_percent", 0, 100)
        if points and (point[0] < points[-1][0] or point[1] < points[-1][1]):
            raise row.error("bytes and cumulative_percent may only rise from line to line")
        points.append(point)
    if not points or points[-1][1] != 100:
        raise BadInputError(f"{path}: cumulative_percent must end at 100")
    return [(points[0][0], 0), *points]


class Background:
    def __init__(self, world: World, settings: BackgroundFlows, index: int, place: str) -> None:
        self.name = settings.name or f"background{index}"
        self.nics = nic_table(world.fabric, choose_hosts(world.fabric, settings.hosts, place), place)
        self.finished = self.total_fct_ns = self.longest_fct_ns = 0
        self._world = world
        self._rng = np.random.default_rng(world.random(f"background {index}").getrandbits(64))
        self._port_rng = world.random(f"background ports {index}")
        self._sizes, self._percents = np.array(_read_sizes(settings.file) if settings.file else _WEB_SEARCH).T
        mean_bytes = max(1.0, np.trapezoid(self._sizes, self._percents) / 100)
        total_gbps = world.fabric.link_gbps[np.isin(world.fabric.link_sources, self.nics)].sum()
        self._gap_ns = 8 * mean_bytes / (settings.load * max(total_gbps, 1e-3))
        self._open = np.empty(0, dtype=np.int64)
        world.timeline.script(settings.start_ms * MS_NS, self._add_batch)

    def collect(self) -> None:
        """Counts the flows that have finished, and frees their QPs."""
        rows = self._world.engine.queue_pairs(self._open)
        done = rows["finish_ns"] >= 0
        times_ns = (rows["finish_ns"] - rows["start_ns"])[done]
        self.finished += len(times_ns)
        self.total_fct_ns += int(times_ns.sum())
        self.longest_fct_ns = int(times_ns.max(initial=self.longest_fct_ns))
        self._world.engine.disconnect(self._open[done])
        self._open = self._open[~done]

    def _add_batch(self) -> None:
        self.collect()
        # Batches grow with the backlog, so that collecting it stays a small part of the work.
        engine, rng, count = self._world.engine, self._rng, max(_FLOWS_PER_BATCH, len(self._open) // 4)
        hosts, rails = self.nics.shape
        src, rail = rng.integers(hosts, size=count), rng.integers(rails, size=count)
        dst = (src + rng.integers(1, hosts, size=count)) % hosts
        sizes_bytes = np.interp(rng.uniform(0, 100, count), self._percents, self._sizes).astype(np.int64)
        delays_ns = np.ceil(rng.exponential(self._gap_ns, count).cumsum()).astype(np.int64)
        ports = random_ports(self._port_rng, count), random_ports(self._port_rng, count)
        slots = engine.connect(self.nics[src, rail], self.nics[dst, rail], *ports)
        engine.post(slots, np.maximum(1, sizes_bytes), engine.now_ns + delays_ns)
        self._open = np.concatenate([self._open, slots])
        self._world.timeline.script(self._world.timeline.cluster_ns + delays_ns[-1], self._add_batch)
