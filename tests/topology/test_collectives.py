import networkx as nx
import numpy as np
import pytest

from hopsteer_topology.collectives import COLLECTIVES

GPUS = np.arange(8).reshape(4, 2)


def sent(kind, gpus=GPUS):
    return {(src, dst): size for src, dst, size in zip(*COLLECTIVES[kind].transfers(gpus, 1600), strict=True)}


def test_a_ring_stays_on_its_rail_and_carries_its_part_twice():
    assert sent("ring-all-reduce") == {(nic, (nic + 2) % 8): 1400 for nic in range(8)}
    assert set(sent("all-gather").values()) == {700}


def test_all_to_all_leaves_out_gpus_of_the_same_host():
    assert sent("all-to-all") == {(a, b): 200 for a in range(8) for b in range(8) if a // 2 != b // 2}


@pytest.mark.parametrize("hosts", range(2, 40))
def test_the_two_trees_span_the_hosts_and_load_none_with_more_than_twice_the_size(hosts):
    src, dst, sizes = COLLECTIVES["tree-all-reduce"].transfers(np.arange(hosts)[:, None], 1600)
    for tree in np.split(np.stack([src, dst], axis=1), 2):
        graph = nx.Graph(tree.tolist())
        assert (nx.is_tree(graph), len(graph)) == (True, hosts)
    assert np.bincount(src, sizes).max() <= 2 * 1600


@pytest.mark.parametrize(
    ("kind", "factor"),
    [("ring-all-reduce", 1.75), ("tree-all-reduce", 1.75), ("all-gather", 0.875), ("all-to-all", 0.875)],
)
def test_bus_bandwidth_uses_the_factors_of_nccl_tests(kind, factor):
    assert COLLECTIVES[kind].bus_bytes(8, 1000) == 1000 * factor
