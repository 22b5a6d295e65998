"""The map of every kind of fabric, against a count of its links made one by one."""

from collections import Counter
from dataclasses import astuple, replace

import pytest

from hopsteer_controller.gauges import drawing
from hopsteer_controller.service.errors import InvalidError, NotFoundError
from hopsteer_controller.service.fabric_map import get_map, search
from hopsteer_controller.service.gauges import get_series, list_loads
from hopsteer_proto.fabric_map import MAX_BUNDLES, MAX_VERTICES, MapRequest, SearchRequest
from hopsteer_proto.gauges import LoadsRequest, SeriesRequest
from hopsteer_proto.schedulers import SchedulerJob, SchedulerReport
from hopsteer_topology.generators import Dragonfly, DualPlane, FatTree, LeafSpine, Torus
from tests.support.busy_fabric import Traffic, ask, bench
from tests.support.loops import in_a_loop
from tests.support.stripped import hierarchy_of, without_ids

SMALL = LeafSpine(leaves=4, spines=2, hosts_per_leaf=4).build()
RAILS = {"nics_per_host": 4, "rail_optimised": True}
SHAPES = {
    "rails": FatTree(pods=6, leaves_per_pod=8, spines_per_pod=4, hosts_per_leaf=8, **RAILS),
    "wide": LeafSpine(leaves=80, spines=3, hosts_per_leaf=2),
    "planes": DualPlane(segments_per_pod=2, hosts_per_segment=8, spines_per_plane=4, oversubscription=2),
    "torus": Torus(dimensions=[6, 6, 4]),
    "dragonfly": Dragonfly(groups=9, routers_per_group=4, hosts_per_router=2, global_links_per_router=2),
}


def size(tally):
    return sum(astuple(tally))


def total(picture, grade):
    return sum(getattr(part.links, grade) for part in (*picture.vertices, *picture.bundles))


def troubled(fabric):
    count = len(fabric.hosts)
    traffic = Traffic(fabric).add_ring("ring", [0, count // 2, 1, count - 1], gbps=10)
    traffic.queues[traffic.flows[0].links[1]] = 300_000
    return traffic


@pytest.mark.parametrize("shape", SHAPES)
@in_a_loop
async def test_however_it_is_folded_every_host_switch_and_link_is_there_once(tmp_path, shape):
    fabric = SHAPES[shape].build()
    traffic = troubled(fabric)
    ends = fabric.link_ends(*traffic.queues)
    async with bench(tmp_path, traffic) as state:
        rollup = await state.step(2)
        worst, opened = rollup.links[0].subject, []
        first = await ask(state, get_map, MapRequest())
        assert 1 < len(first.vertices) <= 100
        assert 0 < len(first.bundles) <= 600
        while True:
            picture = await ask(state, get_map, MapRequest(open=tuple(opened), job="ring"))
            parts = (*picture.vertices, *picture.bundles)
            assert sum(size(vertex.hosts) for vertex in picture.vertices) == len(fabric.hosts)
            assert sum(vertex.switch_count for vertex in picture.vertices) == len(fabric.switches)
            assert {health: total(picture, health) for health in rollup.fleet.links} == rollup.fleet.links
            assert [part.worst_link for part in parts if part.links.congested] == [worst]
            assert sum(part.job_links for part in parts) == len({k for f in traffic.flows for k in f.links})
            assert sum(vertex.job_hosts for vertex in picture.vertices) == 4
            assert {v.parent for v in picture.vertices} <= {None, *(group.id for group in picture.groups)}
            if not (closed := [v.id for v in picture.vertices if v.kind not in ("host", "switch")]):
                break
            opened += closed
        labels = {vertex.id: vertex.label for vertex in picture.vertices}
        drawn = {(labels[b.source], labels[b.target]): size(b.links) for b in picture.bundles}
        assert drawn == Counter(map(fabric.link_ends, range(fabric.link_count)))

        shown = await ask(state, get_map, MapRequest(close=(first.groups[0].id,), reveal=worst))
        assert tuple(map(labels.get, shown.revealed)) == ends
        folded = await ask(state, get_map, MapRequest(open=tuple(opened), close=(first.groups[0].id,)))
        assert [(v.health, size(v.links)) for v in folded.vertices] == [("congested", fabric.link_count)]

        bundle = max(first.bundles, key=lambda bundle: (bundle.links.healthy, bundle.links.unknown))
        inside = await ask(state, list_loads, LoadsRequest(source=bundle.source, target=bundle.target))
        assert (inside.count, inside.links[0].subject) == (size(bundle.links), bundle.worst_link)
        assert sum(link.load.traffic_bps or 0 for link in inside.links) == pytest.approx(
            bundle.load.traffic_bps
        )


@pytest.mark.parametrize("topology", [without_ids(SMALL), hierarchy_of(SMALL), None])
@in_a_loop
async def test_trouble_has_its_place_though_the_file_has_no_ids_no_cables_or_is_absent(tmp_path, topology):
    traffic = Traffic(SMALL).add_ring("ring", [4 * leaf + n for n in range(4) for leaf in range(4)], gbps=10)
    traffic.queues[traffic.link("leaf2", "host9")] = 300_000
    async with bench(tmp_path, traffic, topology=topology) as state:
        rollup = await state.step(4)
        picture = await ask(state, get_map, MapRequest(reveal=rollup.links[0].subject))
    labels = {vertex.id: vertex.label for vertex in picture.vertices}
    (bad,) = (bundle for bundle in picture.bundles if bundle.health == "congested")
    assert (labels[bad.source], labels[bad.target]) == ("leaf2" if topology else "switch-3", "host9")
    assert picture.revealed == (bad.source, bad.target)
    assert (picture.origin, picture.unplaced_links) == ("file" if topology else "telemetry", 0)
    assert total(picture, "healthy") == rollup.fleet.links["healthy"]


@in_a_loop
async def test_a_job_answers_to_its_schedulers_id_as_it_does_for_why(tmp_path):
    job = SchedulerJob(id="4711", nodes=("host0", "host1", "host8", "host15"), aliases=("ring",))
    async with bench(tmp_path, troubled(SMALL)) as state:
        state.schedulers.take(SchedulerReport(name="slurm", kind="slurm", interval_s=60, jobs=(job,)))
        await state.step(2)
        picture = await ask(state, get_map, MapRequest(job="4711"))
        loads = await ask(state, list_loads, LoadsRequest(job="4711"))
        series = await ask(state, get_series, SeriesRequest(subject="4711"))
    assert {vertex.label for vertex in picture.vertices if vertex.job_hosts} == set(job.nodes)
    assert loads.count == sum(bundle.job_links for bundle in picture.bundles) > 0
    assert [point.load.traffic_bps for point in series.points] == [40e9, 40e9]


@in_a_loop
async def test_a_controller_that_knows_nothing_has_an_empty_map(tmp_path):
    async with bench(tmp_path, Traffic(SMALL), topology=None) as state:
        await state.step()
        picture = await ask(state, get_map, MapRequest(open=("domain:leaf0",)))
        assert (picture.origin, picture.vertices) == ("none", ())
        assert (await ask(state, list_loads, LoadsRequest())).count == 0
        for request in (LoadsRequest(source="host:gpu1"), LoadsRequest(job="4711")):
            with pytest.raises(NotFoundError, match=r"gpu1|4711"):
                await ask(state, list_loads, request)


@in_a_loop
async def test_a_map_stays_within_its_bounds_and_keeps_the_trouble(tmp_path):
    fabric = LeafSpine(leaves=40, spines=30, hosts_per_leaf=20).build()
    async with bench(tmp_path, troubled(fabric)) as state:
        await state.step(2)
        groups = [
            key for key, branch in drawing.tree_of(state.cabling.domains).by_id.items() if branch.children
        ]
        picture = await ask(state, get_map, MapRequest(open=tuple(groups[::-1]), reveal="host798"))
        with pytest.raises(InvalidError, match="600 groups"):
            await ask(state, get_map, MapRequest(open=("x",) * 601))
    assert MAX_VERTICES - 20 < len(picture.vertices) <= MAX_VERTICES
    assert (len(picture.bundles), picture.revealed) == (MAX_BUNDLES, ("host:host798",))
    assert any(bundle.target == "host:host798" for bundle in picture.bundles)
    assert picture.unopened
    assert picture.omitted_bundles
    assert total(picture, "congested") == 1


@in_a_loop
async def test_names_with_commas_and_markup_give_ids_that_a_query_can_carry(tmp_path):
    fabric = replace(SMALL, switches=[f"<b>a,b:{name}" for name in SMALL.switches])
    async with bench(tmp_path, Traffic(fabric)) as state:
        await state.step()
        picture = await ask(state, get_map, MapRequest())
    assert {vertex.label for vertex in picture.vertices} == {*fabric.hosts, *fabric.switches}
    assert not any("," in each.id for each in (*picture.vertices, *picture.groups))


@pytest.mark.parametrize(
    ("text", "first", "count"),
    [
        (" HOST1 ", ("host", "host1"), 7),
        ("in", ("job", "ring"), 3),
        ("", ("job", "ring"), 20),
        ("10.0.0.3", ("host", "host2"), 1),
        ("leaf0->spine1", ("link", "leaf0 -> spine1"), 1),
        ("a -> b -> c", None, 0),
    ],
)
@in_a_loop
async def test_search(tmp_path, text, first, count):
    async with bench(tmp_path, troubled(SMALL)) as state:
        await state.step()
        matches = (await ask(state, search, SearchRequest(text=text))).matches
    assert (astuple(matches[0]) if matches else None, len(matches)) == (first, count)
