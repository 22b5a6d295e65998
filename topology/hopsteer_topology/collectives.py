"""Who sends how much to whom in one collective.

Each NIC stands for one GPU. `gpus` is a table of NICs with a row for each host, in rank order.
Traffic inside a host takes NVLink and is left out. As in NCCL, each rail carries an equal part
of a ring or tree, and sizes are those that nccl-tests prints.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hopsteer_topology.fabric import Ints


class Transfers(NamedTuple):
    src: Ints
    dst: Ints
    bytes: Ints


class Collective(NamedTuple):
    transfers: Callable[[Ints, int], Transfers]
    # nccl-tests' bus bandwidth is size over time, times this, times (n - 1) / n for n GPUs.
    passes: int

    def bus_bytes(self, gpu_count: int, size_bytes: int) -> float:
        return size_bytes * self.passes * (gpu_count - 1) / gpu_count


def _equal(src: Ints, dst: Ints, each_bytes: float) -> Transfers:
    return Transfers(src.ravel(), dst.ravel(), np.full(src.size, max(1, round(each_bytes)), dtype=np.int64))


def _ring(passes: int) -> Collective:
    def transfers(gpus: Ints, size_bytes: int) -> Transfers:
        each_bytes = passes * size_bytes * (gpus.size - 1) / gpus.size / gpus.shape[1]
        return _equal(gpus, np.roll(gpus, -1, axis=0), each_bytes)

    return Collective(transfers, passes)


def _double_tree(gpus: Ints, size_bytes: int) -> Transfers:
    """Two binary trees carry half each, up and down. A host that is inner in one is a leaf in the other."""
    hosts = len(gpus)
    children = np.arange(1, hosts)
    lowest_bits = children & -children
    parents = (children ^ lowest_bits) | (lowest_bits << 1)
    parents = np.where(parents < hosts, parents, children ^ lowest_bits)
    first = np.stack([children, parents])
    second = (first + 1) % hosts if hosts % 2 else hosts - 1 - first
    src, dst = np.concatenate([first, first[::-1], second, second[::-1]], axis=1)
    return _equal(gpus[src], gpus[dst], size_bytes / 2 / gpus.shape[1])


def _all_to_all(gpus: Ints, size_bytes: int) -> Transfers:
    hosts = np.arange(gpus.size) // gpus.shape[1]
    src, dst = np.nonzero(hosts[:, None] != hosts)
    return _equal(gpus.ravel()[src], gpus.ravel()[dst], size_bytes / gpus.size)


COLLECTIVES = {
    "ring-all-reduce": _ring(2),
    "tree-all-reduce": Collective(_double_tree, 2),
    "all-gather": _ring(1),
    "all-to-all": Collective(_all_to_all, 1),
}
