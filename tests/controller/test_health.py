"""Hosts and paths, judged from their links. networkx lists the paths that the controller only counts."""

import asyncio
import random
from collections import Counter
from itertools import pairwise, product

import networkx
import pytest

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.fleet import Fleet
from hopsteer_controller.health import paths
from hopsteer_controller.health.devices import Devices
from hopsteer_controller.health.nodes import node_status
from hopsteer_controller.link_names import LinkNames, read_topology
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_controller.service.nodes import get_path_quality, list_nodes
from hopsteer_controller.store.audit import Actor
from hopsteer_proto.health import NodesRequest, PathRequest, Tally
from hopsteer_proto.isolations import IsolateRequest
from hopsteer_proto.nic_links import nic_link
from hopsteer_proto.records import AgentStatus, Health, LinkStatus
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary
from hopsteer_topology.generators import DualPlane, FatTree, LeafSpine, Torus
from tests.support import needs

BEST_FIRST = ["healthy", "unknown", "congested", "degraded", "failed", "isolated"]
A, B, C = (Link(1, port) for port in range(3))


def status(link, health, **fields):
    blank = dict.fromkeys(["far_end", "traffic_bps", "mean_queue_bytes", "max_queue_bytes", "mean_delay_ns"])
    usual = blank | {"reason": "", "age_ns": 0, "queue_pairs": 0}
    return LinkStatus(link=link, health=Health(health), **usual | fields)


def agent(age_s=0, connected=True):
    return AgentStatus(name="h", mode="shadow", connected=connected, age_ns=age_s * SECOND_NS, reports={})


@pytest.mark.parametrize(
    ("links", "its_agent", "health", "reason"),
    [
        ("healthy healthy", agent(), "healthy", ""),
        ("healthy healthy unknown unknown", agent(), "healthy", "no telemetry lately on 2 of its 4 links"),
        ("unknown unknown", agent(), "unknown", "no telemetry has crossed its links lately"),
        ("", agent(), "unknown", "no telemetry has crossed its links lately"),
        ("healthy congested unknown", agent(), "congested", "switch 1 port 1 is congested"),
        ("congested failed degraded", agent(), "failed", "switch 1 port 1 is failed"),
        ("healthy healthy", None, "unknown", "no agent has connected"),
        ("healthy healthy", agent(age_s=11), "unknown", "its agent has been silent for 11"),
        ("healthy congested", agent(connected=False), "unknown", "its agent is disconnected"),
        ("degraded healthy", None, "degraded", "switch 1 port 0 is degraded"),
    ],
)
def test_a_host_is_as_bad_as_its_worst_link_and_silence_is_not_health(links, its_agent, health, reason):
    statuses = [status(Link(1, port), word) for port, word in enumerate(links.split())]
    by_link = {status.link: status for status in statuses}
    node = node_status(
        "h",
        {link: status.health for link, status in by_link.items()},
        its_agent,
        isolation_reason=None,
        isolated_links=set(),
        status_of=by_link.get,
    )
    assert (node.health, node.reason[: len(reason) or None]) == (health, reason)
    assert node.links == Tally(**Counter(links.split()))


def listed_paths(fabric, pairs):
    cables = {}
    for link, ends in enumerate(zip(fabric.link_sources.tolist(), fabric.link_targets.tolist(), strict=True)):
        cables.setdefault(ends, []).append(link)
    for pair in pairs:
        graph = networkx.DiGraph(
            [ends for ends in cables if min(ends) >= fabric.nic_count or min(ends) in pair]
        )
        for nodes in networkx.all_shortest_paths(graph, *pair):
            yield from product(*(cables[ends] for ends in pairwise(nodes)))


@pytest.mark.parametrize(
    "shape",
    [
        LeafSpine(leaves=4, spines=3, hosts_per_leaf=2, nics_per_host=2, rail_optimised=True),
        FatTree(pods=2, leaves_per_pod=3, spines_per_pod=3, hosts_per_leaf=2),
        DualPlane(segments_per_pod=2, hosts_per_segment=2, spines_per_plane=3, nics_per_host=2),
        Torus(dimensions=(5, 5), hosts_per_switch=1),
    ],
    ids=lambda shape: shape.kind,
)
def test_paths_are_counted_as_if_listed_one_by_one(shape):
    fabric, dice = shape.build(), random.Random(1)
    names = LinkNames(fabric)
    devices = Devices(names, Fleet(), Diagnoser())
    for _ in range(8):
        source, target = dice.sample(fabric.hosts, 2)
        words = dice.choices(BEST_FIRST, weights=[20, 1, 1, 1, 1, 1], k=fabric.link_count)
        speeds = dice.choices([25e9, 100e9, 400e9], weights=[1, 2, 5], k=fabric.link_count)
        graph = devices.paths(source, target)
        indexes = {link: names.index_of(link) for link in graph.links()}
        statuses = [
            status(link, words[n].replace("isolated", "healthy"), speed_bps=speeds[n])
            for link, n in indexes.items()
        ]
        isolated = {link for link, n in indexes.items() if words[n] == "isolated"}
        quality = paths.path_quality(source, target, graph, statuses, isolated)

        rails = zip(fabric.nodes_named(source), fabric.nodes_named(target), strict=True)
        worst = {p: max((words[n] for n in p), key=BEST_FIRST.index) for p in listed_paths(fabric, rails)}
        usable = [min(speeds[n] for n in path) for path, word in worst.items() if word in BEST_FIRST[:4]]
        assert quality.paths == Tally(**Counter(worst.values()))
        assert quality.links == Tally(**Counter(words[n] for n in set().union(*worst)))
        assert quality.best_path_bps == max(usable, default=None)


@pytest.mark.parametrize(
    ("words", "isolated", "health", "bottleneck"),
    [
        ("healthy healthy healthy", (), "healthy", C),
        ("healthy unknown healthy", (), "unknown", C),
        ("unknown unknown unknown", (), "unknown", None),
        ("healthy congested unknown", (), "congested", B),
        ("healthy failed healthy", (), "degraded", B),
        ("healthy failed healthy", (B,), "healthy", C),
        ("healthy failed healthy", (C,), "failed", B),
        ("failed healthy healthy", (), "failed", A),
    ],
)
def test_two_paths_are_judged_by_those_in_service(words, isolated, health, bottleneck):
    graph = paths.seen_paths([(A, B), (A, C), (A, B)])
    statuses = [
        status(link, word, speed_bps=speed_bps, traffic_bps=traffic_bps, age_ns=age_ns)
        for link, word, speed_bps, traffic_bps, age_ns in zip(
            (A, B, C), words.split(), (400, 100, 100), (110, 20, 90), (1, 7, 3), strict=True
        )
    ]
    quality = paths.path_quality("a", "b", graph, statuses, isolated)
    assert (quality.health, quality.bottleneck and quality.bottleneck.link) == (health, bottleneck)
    assert (quality.reason[:7], quality.age_ns) == ("2 paths", 7)


def test_no_path_seen_is_unknown_and_too_many_are_refused(monkeypatch):
    assert paths.path_quality("a", "b", paths.seen_paths([]), [], ()).health == "unknown"
    monkeypatch.setattr(paths, "MAX_STEPS", 10)
    devices = Devices(
        LinkNames(LeafSpine(leaves=2, spines=5, hosts_per_leaf=1).build()), Fleet(), Diagnoser()
    )
    with pytest.raises(ValueError, match="name one NIC at each end"):
        devices.paths("host0", "host1")


def test_an_agent_belongs_to_the_host_that_has_its_address():
    fabric, fleet = LeafSpine(leaves=2, spines=1, hosts_per_leaf=1).build(), Fleet()
    for name, addresses in (("gpu.example", fabric.nic_addresses[1]), ("stray", ())):
        fleet.join(name, boot_id=1, mode="", nic_addresses=addresses, feedback_endpoint="", now_ns=0)
    assert Devices(LinkNames(fabric), fleet, None).agents() == {"host1": "gpu.example", "stray": "stray"}


def test_without_a_topology_a_host_is_known_by_its_agents_addresses(tmp_path):
    async def run():
        state = State(ControllerSettings(state_dir=tmp_path, plan=False), None)
        for name, address in (("a", "10.0.0.1"), ("b", "10.0.1.1"), ("idle", "10.0.2.1")):
            hello = {"boot_id": 1, "mode": "", "nic_addresses": [address], "feedback_endpoint": ""}
            state.fleet.join(name, now_ns=state.clock_ns(), **hello)
            state.rulebook.note_agents([name], state.clock_ns())
        counts = {"packets": 900, "requests": 900, "samples": 900, "first_ns": state.clock_ns()}
        state.diagnoser.observe(
            QpSummary(
                QpKey("10.0.0.1", "10.0.1.1", port),
                50_000,
                hops=(HopSummary(101, 1, port, 0, 0), HopSummary(102, port, 1, 0, 0)),
                last_ns=state.clock_ns(),
                **counts,
            )
            for port in (11, 12)
        )
        state.diagnoser.close_period(state.clock_ns())
        await state.store.close()
        nodes = (await list_nodes.answer(state, None, NodesRequest())).nodes
        assert {node.node: node.health for node in nodes} == {
            "a": "healthy",
            "b": "healthy",
            "idle": "unknown",
        }
        return [
            await get_path_quality.answer(state, None, PathRequest(source="a", target=target))
            for target in ("b", "idle")
        ]

    seen, unseen = asyncio.run(run())
    assert (seen.is_from_topology, seen.paths, seen.links) == (False, Tally(healthy=2), Tally(healthy=4))
    assert (unseen.health, unseen.paths) == ("unknown", Tally())


def test_a_nics_link_is_one_link_whichever_of_its_addresses_sends(tmp_path):
    async def run():
        names = LinkNames(read_topology(needs.PROJECT / "examples/topology.json"))
        state = State(ControllerSettings(state_dir=tmp_path, plan=False), names)
        hops = tuple(HopSummary(*hop, 0, 0) for hop in ((101, 1, 49), (201, 1, 2), (102, 49, 1)))
        counts = {"packets": 900, "requests": 900, "samples": 900, "lost": 90, "gaps": 90}
        times = {"first_ns": state.clock_ns(), "last_ns": state.clock_ns()}
        state.diagnoser.observe(
            [QpSummary(QpKey("fd00:1::1", "fd00:2::1", 1), 1, hops=hops, **counts, **times)]
        )
        state.diagnoser.close_period(state.clock_ns())
        before = await get_path_quality.answer(state, None, PathRequest(source="gpu1", target="gpu2"))
        gpu1 = (await list_nodes.answer(state, None, NodesRequest())).nodes[0]
        assert (gpu1.health, before.links) == ("degraded", Tally(degraded=4))
        request = IsolateRequest(subject="gpu1 -> leaf1", reason="optic")
        await state.isolation.requests.isolate(Actor("oncall", "operator"), request)
        await state.store.close()
        after = await get_path_quality.answer(state, None, PathRequest(source="gpu1", target="gpu2"))
        assert after.links == Tally(degraded=3, isolated=1)
        return state.isolation.isolated_links()

    assert asyncio.run(run()) == [nic_link("10.0.1.1", 101), nic_link("fd00:1::1", 101)]
