from collections import Counter
from random import Random

import networkx as nx
import pytest

from hopsteer_topology import TopologyError
from hopsteer_topology._routes import Routes
from hopsteer_topology.generators import (
    Dragonfly,
    DragonflyPlus,
    DualPlane,
    FatTree,
    LeafSpine,
    StarMesh,
    Torus,
)

SMALL = [
    LeafSpine(leaves=4, spines=3, hosts_per_leaf=2, nics_per_host=2, rail_optimised=True),
    FatTree(pods=3, leaves_per_pod=4, spines_per_pod=2, hosts_per_leaf=2, oversubscription=2),
    StarMesh(pods=2, blocks_per_pod=4, gpus_per_block=6, nics_per_host=2),
    DualPlane(
        pods=2,
        segments_per_pod=2,
        hosts_per_segment=2,
        spines_per_plane=3,
        nics_per_host=2,
        oversubscription=2,
    ),
    Dragonfly(groups=5, routers_per_group=2, hosts_per_router=2, global_links_per_router=2),
    DragonflyPlus(
        groups=3, leaves_per_group=2, spines_per_group=2, hosts_per_leaf=2, global_links_per_spine=2
    ),
    Torus(dimensions=[3, 4, 2]),
]


def neighbours(fabric, name):
    return Counter(
        fabric.link_ends(link)[1] for node in fabric.nodes_named(name) for link in fabric.links_from(node)
    )


def tiers(fabric, name):
    return Counter(other.rstrip("0123456789") for other in neighbours(fabric, name).elements())


def switch_graph(fabric):
    pairs = zip(fabric.link_sources.tolist(), fabric.link_targets.tolist(), strict=True)
    return nx.Graph(pair for pair in pairs if min(pair) >= fabric.nic_count)


def test_host_h_is_on_leaf_h_over_hosts_per_leaf():
    fabric = LeafSpine(leaves=16, spines=8, hosts_per_leaf=8, uplink_gbps=400).build()
    assert neighbours(fabric, "host127") == {"leaf15": 1}
    assert tiers(fabric, "leaf3") == {"host": 8, "spine": 8}
    assert Counter(fabric.link_gbps[::2].tolist()) == {100: 128, 400: 128}


def test_eight_nics_go_to_eight_leaves_only_when_rail_optimised():
    counts = {"leaves": 16, "spines": 2, "hosts_per_leaf": 4, "nics_per_host": 8}
    rails = LeafSpine(**counts, rail_optimised=True).build()
    assert list(neighbours(rails, "host5")) == [f"leaf{n}" for n in range(8, 16)]
    assert neighbours(LeafSpine(**counts).build(), "host5") == {"leaf1": 8}


def test_the_textbook_fat_tree_of_four_port_switches():
    fabric = FatTree(pods=4, leaves_per_pod=2, spines_per_pod=2, hosts_per_leaf=2).build()
    assert (len(fabric.hosts), len(fabric.switches)) == (16, 20)
    assert {len(neighbours(fabric, name)) for name in fabric.switches} == {4}


def test_a_star_mesh_pod_has_65536_gpus_on_switches_of_at_most_256_ports():
    fabric = StarMesh(blocks_per_pod=64).build()
    assert (fabric.nic_count, fabric.link_ports.max()) == (65_536, 256)
    assert tiers(fabric, "leaf0") == {"host": 128, "spine": 128}
    assert tiers(fabric, "spine0") == {"leaf": 64, "core": 64}
    assert len({address for addresses in fabric.nic_addresses for address in addresses}) == 2 * 65_536


def test_the_dual_plane_has_the_papers_counts_and_its_planes_never_meet():
    fabric = DualPlane(pods=2).build()
    assert fabric.nic_count == 2 * 15_360
    assert len(neighbours(fabric, "host0/nic0")) == 2
    assert tiers(fabric, "leaf0") == {"host": 128, "spine": 60}
    assert tiers(fabric, "spine0") == {"leaf": 120, "core": 8}
    assert nx.number_connected_components(switch_graph(fabric)) == 2


def test_a_full_dragonfly_joins_each_pair_of_groups_once():
    fabric = Dragonfly(groups=9, routers_per_group=4, hosts_per_router=2, global_links_per_router=2).build()
    graph = switch_graph(fabric)
    groups = Counter(frozenset((node - fabric.nic_count) // 4 for node in edge) for edge in graph.edges)
    assert Counter((len(pair), count) for pair, count in groups.items()) == {(1, 6): 9, (2, 1): 36}
    assert ({degree for _, degree in graph.degree}, nx.diameter(graph)) == ({5}, 3)


def test_a_torus_is_a_periodic_grid():
    assert nx.is_isomorphic(
        switch_graph(Torus(dimensions=[3, 5]).build()), nx.grid_graph((3, 5), periodic=True)
    )


@pytest.mark.parametrize("shape", SMALL, ids=lambda shape: shape.kind)
@pytest.mark.parametrize("broken", [0, 6])
def test_routes_are_all_the_shortest_ways_that_networkx_finds(shape, broken):
    fabric, rng = shape.build(), Random(1)
    routes, down = Routes(fabric), rng.sample(range(fabric.link_count), broken)
    for link in down:
        routes.set_usable(link, False)
    up = [link for link in range(fabric.link_count) if link not in down and link ^ 1 not in down]
    ends = {link: (int(fabric.link_sources[link]), int(fabric.link_targets[link])) for link in up}
    for nic in rng.sample(range(fabric.nic_count), 5):
        usable = {link: pair for link, pair in ends.items() if pair[1] >= fabric.nic_count or pair[1] == nic}
        graph = nx.DiGraph(usable.values())
        graph.add_node(nic)
        hops = nx.shortest_path_length(graph, target=nic)
        for node in set(range(fabric.node_count)) - {nic}:
            best = [k for k, (a, b) in usable.items() if a == node and hops.get(b) == hops.get(a, -1) - 1]
            assert sorted(routes.next_links(node, nic)) == best


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (
            LeafSpine(leaves=6, spines=1, hosts_per_leaf=1, nics_per_host=4, rail_optimised=True),
            "leaves is 6",
        ),
        (
            FatTree(pods=2, leaves_per_pod=4, spines_per_pod=1, hosts_per_leaf=1, oversubscription=3),
            "oversubscription is 3",
        ),
        (StarMesh(blocks_per_pod=1, gpus_per_block=100), "gpus_per_block is 100"),
        (
            Dragonfly(groups=9, routers_per_group=2, hosts_per_router=1, global_links_per_router=2),
            "too few to reach 8",
        ),
        (LeafSpine(leaves=10**6, spines=1, hosts_per_leaf=10**6), "NICs; the limit"),
        (LeafSpine(leaves=10**5, spines=10**5, hosts_per_leaf=1), "cables; the limit"),
    ],
)
def test_an_impossible_fabric_is_refused_by_name(shape, message):
    with pytest.raises(TopologyError, match=message):
        shape.build()
