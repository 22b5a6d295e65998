"""Which nodes a job gets, in what order, and what it is told."""

from dataclasses import replace
from itertools import groupby

import pytest

from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_controller.placement.holds import Expected
from hopsteer_controller.placement.needs import NoFitError
from hopsteer_controller.placement.patterns import Shape
from hopsteer_proto.placements import FreeGpus, Pattern
from hopsteer_proto.records import Cause
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import QpKey
from hopsteer_topology.importers import import_topology
from tests.support.placing import Site, hosts
from tests.support.stripped import hierarchy


@pytest.mark.parametrize(
    ("count", "free", "expected"),
    [
        pytest.param(2, "0-3,4-5,8-10", "4-5", id="the tightest leaf"),
        pytest.param(3, "0-3,4-5,8-10", "8-10", id="a whole leaf stays whole"),
        pytest.param(2, "0-1,4-11,12-14", "0-1", id="the tightest leaf before the tightest pod"),
        pytest.param(4, "0-3,12-23", "0-3", id="of equal leaves, that in the tightest pod"),
        pytest.param(6, "0-1,4-5,8-9,12-15,16-17", "12-17", id="the fewest leaves"),
        pytest.param(8, "0-3,4-5,8-9,12-15", "0-5,8-9", id="one pod before fewer leaves"),
        pytest.param(8, "0-11,12-19", "12-19", id="a whole pod stays whole"),
        pytest.param(1, "0-3,9", "9", id="one node takes a scrap"),
        pytest.param(7, "0,4-7,8-9", "4-9,0", id="the largest part has the first ranks"),
    ],
)
def test_by_the_cabling_alone(count, free, expected):
    assert Site().place(count, free=f"host[{free}]").nodes == hosts(expected)


def test_a_ring_leaves_each_leaf_and_each_pod_once_whatever_the_names():
    tree = {
        "top": ["p", "q"],
        "p": ["a", "c"],
        "q": ["b"],
        "a": ["n1", "n4"],
        "b": ["n2", "n5"],
        "c": ["n3", "n6"],
    }
    placement = Site(hierarchy(tree)).place(6, free="n[1-6]")
    assert [leaf for leaf, _ in groupby(share.leaf for share in placement.shares)] == ["a", "c", "b"]
    assert (placement.hostlist, placement.within, placement.tier) == ("n[1,4,3,6,2,5]", "top", 3)


@pytest.mark.parametrize("ends", [("leaf0", "spine1"), ("spine0", "leaf0")], ids=["up", "down"])
@pytest.mark.parametrize(
    "fault",
    [
        {},
        {"cause": Cause.SLOW_LINK, "speed_bps": 25e9},
        {"cause": Cause.LINK_DOWN},
        {"cause": Cause.PFC_STORM},
    ],
    ids=["loss", "slow", "down", "storm"],
)
def test_a_job_that_must_cross_uplinks_keeps_off_sick_ones_and_says_so(ends, fault):
    site = Site()
    assert "leaf0" in site.leaves(8)
    site.sicken(*ends, **fault)
    placement = site.place(8)
    assert "leaf0" not in site.leaves(8)
    assert placement.bottleneck.slowdown == 1
    assert " -> ".join(ends) in " ".join(placement.reasons)


def test_a_job_that_fits_in_a_leaf_takes_the_one_with_sick_uplinks_and_saves_the_sound_ones():
    site = Site()
    site.sicken("leaf4", "spine2")
    assert site.leaves(4) == {"leaf4": 4}


def test_neither_a_repaired_link_nor_a_collision_counts_as_sick():
    site = Site()
    site.sicken("leaf0", "spine0", active=False)
    site.sicken("leaf1", "spine0", cause=Cause.COLLISION)
    assert site.leaves(8) == {"leaf0": 4, "leaf1": 4}


def test_with_no_way_round_it_takes_the_milder_fault_and_predicts_its_cost():
    site = Site()
    site.sicken("leaf0", "spine0", cause=Cause.SLOW_LINK, speed_bps=10e9)
    site.sicken("leaf1", "spine0", cause=Cause.SLOW_LINK, speed_bps=50e9)
    placement = site.place(8, free="host[0-11]")
    # One of leaf1's two uplinks takes twice as long.
    assert (placement.nodes, placement.bottleneck.place) == (hosts("4-11"), "leaf1")
    assert (placement.bottleneck.slowdown, placement.bottleneck.gbps) == (1.5, 66.7)
    assert "leaf1 -> spine0 (slow link)" in placement.bottleneck.description


def test_a_node_whose_own_link_is_lossy_comes_last_and_one_that_is_cut_off_never():
    site = Site()
    site.sicken("leaf0", "host1")
    site.sicken("host2", "leaf0", "leaf0", "host2", cause=Cause.LINK_DOWN)
    assert site.place(3, free="host[0-3,12]").nodes == hosts("0,3,12")
    placement = site.place(3, free="host[0-3]")
    assert placement.bottleneck.place == "host1"
    assert placement.warnings == ("It takes nodes with sick links: leaf0 -> host1 (silent loss).",)
    with pytest.raises(NoFitError, match=r"only 3 can be used.*\(cut off .*\): host2"):
        site.place(4, free="host[0-3]")


def test_no_job_spans_a_leaf_whose_uplinks_are_all_down():
    site = Site()
    site.sicken("leaf0", "spine0", "leaf0", "spine1", cause=Cause.LINK_DOWN)
    assert site.leaves(4, free="host[0-7]") == {"leaf0": 4}
    with pytest.raises(NoFitError, match="every uplink of leaf0 is down or isolated"):
        site.place(5, free="host[0-7]")


def test_it_keeps_off_other_jobs_uplinks_until_their_traffic_has_gone():
    site, free = Site(), "host[0-2,4-6,12-14,16-18]"
    site.send(("host3", "host7"), ("host7", "host3"), seconds=3)
    assert site.leaves(6, free=free) == {"leaf3": 3, "leaf4": 3}
    assert "which other jobs fill to 50%" in " ".join(site.place(6, free=free).reasons)
    site.send(seconds=90)
    assert site.leaves(6, free=free) == {"leaf0": 3, "leaf1": 3}


def test_a_switchs_count_reveals_the_traffic_of_hosts_with_no_agent():
    site, load = Site(), LinkLoad(None, None, sending_bps={QpKey("a", "b", 1): 2e10})
    for counted_bps, first_leaf in ((2.2e10, "leaf0"), (4e11, "leaf1")):
        load.throughput_bps.add(counted_bps, 1)
        site.placer.traffic.observe({site.link("spine0", "leaf0"): load}, lambda _: None, site.now_ns)
        site.outlook = replace(
            site.outlook, strangers=site.placer.traffic.strangers(site.layout, site.names.index_of)
        )
        assert site.place(8).shares[0].leaf == first_leaf


def test_traffic_within_a_leaf_or_of_nodes_now_free_is_no_load():
    site = Site()
    site.send(("host2", "host3"), ("host0", "host4"), seconds=3)
    assert site.place(5, free="host[0-1,4-6]").bottleneck.slowdown == 1


def test_with_no_list_of_free_nodes_those_that_send_or_run_a_job_come_last():
    site = Site(running=[Expected(hosts("4-19"), Shape(Pattern.UNKNOWN, 16, 1))])
    site.send(("host0", "host1"), ("host1", "host0"))
    assert set(site.place(6).nodes) == set(hosts("2-3,20-23"))
    assert "It takes 1 node (in use by another job)" in site.place(7).warnings[0]


def test_a_placement_just_handed_out_keeps_its_nodes_and_its_uplinks():
    site = Site()
    assert (
        site.place(2, free="host[3,7]", job="a", dry_run=False).held_until_ns == site.now_ns + 120 * SECOND_NS
    )
    assert site.leaves(6, free="host[0-2,4-6,12-14,16-18]") == {"leaf3": 3, "leaf4": 3}
    assert site.place(1, free="host[3,12-15]").nodes == ("host12",)
    assert "(held for a placement just handed out): host3" in site.place(1, free="host3").warnings[0]
    assert site.place(1, free="host[3,12-15]", job="a").nodes == ("host3",)


def test_requests_in_a_row_pack_as_if_the_earlier_jobs_were_running():
    site = Site()
    placed = [site.place(count, dry_run=False) for count in (3, 2, 1, 2, 4)]
    assert [each.nodes for each in placed] == list(map(hosts, ("0-2", "4-5", "3", "6-7", "8-11")))
    assert "it uses all that are free there" in placed[2].reasons[0]


def test_a_node_that_is_handed_out_again_leaves_the_earlier_hold():
    site = Site()
    for job, free in (("a", "0-1"), ("b", "2-5"), ("c", "0-2")):
        site.place(len(hosts(free)), free=f"host[{free}]", job=job, dry_run=False)
    assert [set(site.placer.holds.cancel(job)) for job in "abc"] == [set(), {*hosts("3-5")}, {*hosts("0-2")}]


@pytest.mark.parametrize("ending", ["cancelled", "expired", "started", "sent"])
def test_a_hold_ends(ending):
    site = Site()
    job = site.place(2, free="host[0-1]", dry_run=False).job
    site.send(("host0", "host1"), seconds=2)  # late reports of the nodes' last job
    assert site.place(2, free="host[0-1]").warnings
    if ending == "cancelled":
        assert site.placer.holds.cancel(job) == hosts("0-1")
    elif ending == "started":
        started = Expected(hosts("1,0"), Shape(Pattern.UNKNOWN, 2, 1), site.now_ns)
        site.outlook = replace(site.outlook, running=[started])
    else:
        site.send(*[("host0", "host1")] * (ending == "sent"), seconds=2 if ending == "sent" else 118)
    assert site.place(2, free="host[0-1]").warnings == ()


def test_locality_that_is_preferred_outweighs_a_fault_and_gives_way_when_there_is_no_room():
    site = Site()
    site.sicken("leaf0", "host0", loss_ratio=0.05)
    assert len(site.leaves(4, free="host[0-6]")) == 2
    assert site.leaves(4, free="host[0-6]", prefer="Leaf") == {"leaf0": 4}
    assert "not in one leaf, as was preferred" in site.place(5, free="host[0-6]", prefer="leaf").warnings[-1]


def test_nodes_that_the_job_has_draw_the_rest_to_them():
    assert Site().place(3, free="host[0-2,13-15]", include="host12").nodes == hosts("12-14")


def test_names_match_across_case_and_domain_and_come_back_as_they_were_given():
    placement = Site(isolated={"host1"}).place(2, free="HOST0,host1.example.org,host2.example.org,login1")
    assert placement.nodes == ("HOST0", "host2.example.org")
    assert placement.warnings == ("Left out 1 node (not in the topology): login1.",)


def test_a_hierarchy_is_not_spanned_where_no_switch_joins_it():
    site = Site(hierarchy({"a": ["n1", "n2"], "b": ["n3", "n4", "n5"]}))
    assert site.leaves(3) == {"b": 3}
    with pytest.raises(
        NoFitError, match="parts that no switch joins, and the most that one has is 3 usable nodes, in b"
    ):
        site.place(4)


def test_rails_do_not_collide_and_a_front_end_network_is_no_rail():
    cables = [f"n{n}:eth{rail} -- leaf{n // 2}r{rail}" for n in range(4) for rail in range(4)]
    cables += [f"leaf{leaf}r{rail} -- spine0" for leaf in range(2) for rail in range(4)]
    cables += [f"n{n}:eth9 -- leaf9" for n in range(4)]
    tree = "".join(f"SwitchName=l{leaf} Nodes=n{leaf // 2}x[0-1]\n" for leaf in range(4))
    for text, rails in (("graph {" + "\n".join(cables) + "}", 4), (tree + "SwitchName=s Switches=l[0-3]", 2)):
        site = Site(import_topology([("file", text)]).fabric)
        assert (site.layout.rails, site.place(4).bottleneck.slowdown) == (rails, 1)


@pytest.mark.parametrize("pattern", Pattern)
def test_every_pattern_stays_in_one_leaf_if_it_can_and_in_one_pod_if_not(pattern):
    assert [Site().place(count, pattern=pattern).tier for count in (4, 8, 12)] == [1, 2, 2]


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"nodes": 25}, "25 nodes are wanted, but only 23 can be used. Left out: 1 node (isolated): host5"),
        ({"nodes": 1, "free": ""}, "1 node is wanted, but none can be used"),
        ({"nodes": 2, "free": "host[0-1]", "exclude": "host1,x"}, "1 node (excluded): host1"),
        (
            {"nodes": 5, "require": "leaf"},
            "in one leaf, but the most that one has is 4 usable nodes, in leaf0",
        ),
        (
            {"nodes": 13, "require": "2"},
            "in one pod, but the most that one has is 12 usable nodes, in spine2",
        ),
        (
            {"nodes": 3, "require": "leaf", "include": "host0,host4"},
            "none with room has all of host0, host4",
        ),
    ],
)
def test_when_nothing_fits_it_says_why(asked, said):
    site = Site(isolated={"host5"})
    with pytest.raises(NoFitError) as refusal:
        site.place(**asked, dry_run=False)
    assert said in str(refusal.value)
    assert site.placer.holds.jobs == {}


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({}, "give the number of nodes, or of GPUs"),
        ({"nodes": -1}, "nodes must be from 1 to 32,768"),
        ({"nodes": 2**31}, "nodes must be from 1 to 32,768"),
        ({"gpus": 2**20, "gpus_per_node": 1}, "more than the limit"),
        ({"gpus": 16}, "how many GPUs a node has is not known"),
        ({"nodes": 4, "gpus": 3}, "3 GPUs do not make 4 nodes"),
        ({"nodes": 3, "gpus": 16, "gpus_per_node": 8}, "16 GPUs at 8 a node do not make 3 nodes"),
        ({"nodes": 1, "require": "rack"}, "require must be leaf, pod or a tier"),
        ({"nodes": 1, "free": "host[3-1]"}, "free: the range 3-1"),
        ({"nodes": 1, "exclude": "a[1-9999]b[1-9999]"}, "exclude: the host list has more names"),
        ({"nodes": 1, "free": "host1,a\x1b"}, "no control characters"),
        ({"nodes": 1, "free": "gpu[1-4]"}, "no node is in the topology; the first is 'gpu1'"),
        ({"nodes": 1, "include": "gpu1"}, "include: 'gpu1' is not in the topology"),
        ({"nodes": 1, "include": "host[0-1]"}, "include names 2 nodes, and the job has 1"),
        ({"nodes": 1, "include": "host0", "exclude": "HOST0"}, "'host0' is in both include and exclude"),
        ({"gpus": 1, "free_gpus": (FreeGpus(node="a,b", gpus=("0",)),)}, "not one node's name"),
        ({"gpus": 1, "free_gpus": (FreeGpus(node="host0", gpus=("\n",)),)}, "is not a name"),
        ({"nodes": 1, "job": "a\nb"}, "job must be at most 512 characters"),
    ],
)
def test_an_unsound_request_names_its_fault(asked, said):
    with pytest.raises(ValueError, match=said):
        Site().place(**asked)
