"""A fleet whose calm rows never reach Python must show what one does whose rows all do."""

from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from unittest.mock import patch

import pytest

from hopsteer_controller.cabling import keeper
from hopsteer_controller.diagnosis import feed
from hopsteer_controller.history import footprints
from hopsteer_controller.service import placement, topology
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage._rollup import export
from hopsteer_controller.triage._triage import Triage
from hopsteer_proto.cabling import TopologyRequest
from hopsteer_proto.mapping import to_message
from hopsteer_proto.placements import PlacementRequest
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from hopsteer_topology.generators import LeafSpine
from tests.support.busy_fabric import Traffic, ask, bench
from tests.support.crossings import cables_of, groups_of, swapped
from tests.support.loops import in_a_loop

FABRIC = LeafSpine(leaves=4, spines=2, hosts_per_leaf=4).build()
ACROSS = [4 * leaf + host for host in range(4) for leaf in range(4)]


def ring(fabric=FABRIC):
    return Traffic(fabric).add_ring("ring", ACROSS, gbps=10).add_ring("back", ACROSS[::-1], gbps=5)


@asynccontextmanager
async def slowed(folder, traffic, **options):
    async with AsyncExitStack() as stack:
        with patch.object(feed, "Triage", partial(Triage, is_selective=True)):
            state = await stack.enter_async_context(bench(folder, traffic, **options))
        state.pace.interval_ns, state.pace.adjust = SECOND_NS, lambda *_: None
        state.diagnoser.set_pace(SECOND_NS)
        yield state


async def leaves_chosen(state):
    request = PlacementRequest(job="new", nodes=4, free="host[2-3,6-7,14-15]")
    return {share.leaf for share in (await ask(state, placement.place, request)).shares}


def rounded(load):
    return [figure and float(f"{figure:.4g}") for figure in load]


def figures_of(rollup):
    return (
        {link.subject: (link.health, link.jobs, link.speed_bps, rounded(link.load)) for link in rollup.links},
        {host.host: (host.health, host.received_bps, rounded(host.load)) for host in rollup.hosts},
        {switch.switch: (switch.uplinks, switch.links, rounded(switch.load)) for switch in rollup.switches},
        {job.job: (job.links, job.queue_pairs_seen, job.health) for job in rollup.jobs},
        rounded(rollup.fleet.load),
    )


@pytest.mark.parametrize("file", [FABRIC, None])
@in_a_loop
async def test_the_columns_give_the_figures_that_the_rows_do(tmp_path, file):
    traffic = ring().add_ring("calm", [8, 9, 10])
    traffic.losses[traffic.flows[0].links[1]] = 0.01
    traffic.queues[traffic.flows[2].links[2]] = 200_000
    async with bench(tmp_path / "whole", traffic, topology=file) as state:
        whole = await state.step(6)
    async with slowed(tmp_path / "slowed", traffic, topology=file) as state:
        picked = await state.step(6)
        assert state.diagnoser.last_period.is_partial
        assert len(state.diagnoser.last_period.sightings) < len(traffic.flows)
        assert cables_of(state.cabling.fabric) == cables_of(FABRIC)
    for found, expected in zip(figures_of(picked), figures_of(whole), strict=True):
        assert found == expected
    assert (picked.links[0].health, picked.links[0].load.loss_ratio) == (
        "degraded",
        pytest.approx(0.01, rel=0.2),
    )
    assert picked.jobs[0].lost_packets > 0


@in_a_loop
async def test_placement_avoids_traffic_that_only_the_columns_show(tmp_path):
    for busy, quiet in ((0, "leaf1"), (4, "leaf0")):
        traffic = Traffic(FABRIC).add_ring("ring", [busy, 8, busy + 1, 9], gbps=90)
        async with slowed(tmp_path / quiet, traffic) as state:
            await state.step(3)
            assert await leaves_chosen(state) == {quiet, "leaf3"}


@in_a_loop
async def test_behind_a_shard_placement_takes_the_traffic_from_censuses(tmp_path):
    for busy, quiet in ((0, "leaf1"), (4, "leaf0")):
        traffic = Traffic(FABRIC).add_ring("ring", [busy, 8, busy + 1, 9], gbps=90)
        async with slowed(tmp_path / quiet, traffic) as state:
            shard = LinkColumns()
            for flow in traffic.flows:
                state.send(flow.source, census=to_message(traffic.census([flow]), pb.Census))
                shard.add(
                    traffic.summary(flow)._replace(first_ns=state.now_ns - SECOND_NS, last_ns=state.now_ns)
                )
            shard.close(state.now_ns)
            state.diagnoser.merge_rollup("pod0", export(shard, state.now_ns, 0, 1000)[0], state.now_ns)
            traffic.flows = []
            await state.step(2)
            assert await leaves_chosen(state) == {quiet, "leaf3"}


@in_a_loop
async def test_another_process_paints_a_large_fabric_and_restores_it(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "_LARGE", 4)
    real = swapped(FABRIC, ("host0", "leaf0"), ("host4", "leaf1"))
    async with slowed(tmp_path, ring(real), topology=FABRIC) as state:
        await state.step(9)
        first = await ask(state, topology.get_topology, TopologyRequest())
        await state.step(2)
        (clash,) = (await ask(state, topology.get_topology, TopologyRequest())).contradictions
        assert (state.cabling.picture.wires, first.cables_seen, clash.kind) == ((), 24, "swapped")
        assert clash.last_ns > first.contradictions[0].last_ns
    async with slowed(tmp_path, ring(real), topology=None) as state:
        restored = await ask(state, topology.get_topology, TopologyRequest())
    assert (restored.source, restored.cable_count) == ("telemetry", 24)
    assert {"host4", "host1", "host2", "host3"} in [hosts for _, hosts in groups_of(restored.domains)]


@in_a_loop
async def test_a_footprint_in_parts_answers_as_a_whole_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(footprints, "LINKS_PER_PART", 8)
    traffic = ring()
    async with bench(tmp_path, traffic) as state:
        began_ns = state.now_ns
        await state.step(2)
    async with bench(tmp_path, traffic) as state:
        links = {link for flow in traffic.flows if flow.job == "ring" for link in traffic.path(flow)}
        window, chronicle = (began_ns, began_ns + 2 * SECOND_NS), state.history.chronicle
        assert len(await state.store.scan(footprints.FOOTPRINTS)) > 8
        assert (await chronicle.crossings(links, *window))["ring"] == links
        assert await chronicle.hosts_of("ring", *window) == set(FABRIC.hosts)
