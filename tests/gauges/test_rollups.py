"""Roll-ups of scripted traffic, against figures worked out by hand and against the rest of the API."""

import asyncio
import math
from collections import Counter
from dataclasses import replace

import pytest

from hopsteer_controller.gauges.series import key_of
from hopsteer_controller.gauges.settings import GaugeSettings
from hopsteer_controller.service import gauges, isolation, nodes
from hopsteer_controller.service.insight import get_status
from hopsteer_proto.gauges import Load, SeriesRequest
from hopsteer_proto.health import NodesRequest
from hopsteer_proto.isolations import IsolateRequest
from hopsteer_proto.messages import move_to_message
from hopsteer_proto.queries import Nothing
from hopsteer_proto.records import Evidence, Health, Move, Stage
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from hopsteer_topology.generators import LeafSpine
from tests.support.busy_fabric import Traffic, ask, bench
from tests.support.loops import in_a_loop
from tests.support.stripped import hierarchy_of, without_ids

FABRIC = LeafSpine(leaves=4, spines=4, hosts_per_leaf=4).build()
G = 1e9


def three_flows():
    """Two share leaf0 -> spine0, and the third goes over spine1."""
    traffic = Traffic(FABRIC)
    traffic.add("vision", 0, 4, gbps=40, via="spine0")
    traffic.add("speech", 1, 8, gbps=20, via="spine0")
    traffic.add("vision", 2, 5, gbps=30, via="spine1")
    return traffic


def by(key, records):
    return {getattr(record, key): record for record in records}


def every(seconds, **settings):
    return GaugeSettings(interval_s=seconds, **{"core_share": 1} | settings)


@in_a_loop
async def test_the_figures_are_those_worked_out_by_hand(tmp_path):
    traffic = three_flows()
    traffic.queues[traffic.link("spine0", "leaf2")] = 100_000
    async with bench(tmp_path, traffic) as state:
        rollup = await state.step(3)
    links = by("subject", rollup.links)
    shared = links["leaf0 -> spine0"]
    assert shared.load == pytest.approx(Load(60 * G, 0.6, 0.6, 0, 0, 500, 0, 2))
    assert (shared.tier, shared.direction, shared.jobs) == (2, "up", ("speech", "vision"))
    # No switch stamps a NIC's own link.
    assert links["host0 -> leaf0"].load == pytest.approx(Load(40 * G, 0.4, 0.4, None, None, None, 0, 1))
    assert len(links) == 11
    assert (rollup.links[0].subject, rollup.links[0].health) == ("spine0 -> leaf2", Health.CONGESTED)

    leaf = by("switch", rollup.switches)["leaf0"]
    assert (leaf.uplinks, leaf.load.traffic_bps) == (4, pytest.approx(90 * G))
    assert leaf.ecmp_imbalance == rollup.fleet.max_ecmp_imbalance == pytest.approx(60 / (90 / 3))
    assert by("switch", rollup.switches)["spine0"].ecmp_imbalance is None

    hosts = by("host", rollup.hosts)
    assert (hosts["host0"].load.traffic_bps, hosts["host0"].received_bps) == (pytest.approx(40 * G), None)
    assert (hosts["host4"].received_bps, hosts["host4"].domain) == (pytest.approx(40 * G), "leaf1")
    assert (hosts["host15"].health, hosts["host15"].agent, hosts["host15"].load) == (
        "unknown",
        "none",
        Load(),
    )

    speech, vision = rollup.jobs
    assert (speech.worst_link, speech.load.queue_bytes) == ("spine0 -> leaf2", 100_000)
    assert (vision.load.traffic_bps, vision.hosts, vision.coverage, vision.links.healthy) == (70 * G, 4, 1, 8)
    path = {"host1 -> leaf0", "leaf0 -> spine0", "spine0 -> leaf2", "leaf2 -> host8"}
    assert {link.subject for link in rollup.job_links["speech"]} == path

    assert rollup.fleet.load.traffic_bps == pytest.approx(90 * G)
    assert rollup.tiers[2, "up"].utilisation == pytest.approx((0.6 + 0.3) / 2)
    assert {bound: n for bound, n in rollup.spreads["queue_bytes"].items() if n} == {1e3: 7, 256e3: 1}
    (worst,) = rollup.fleet.worst_queue_pairs
    assert (worst.job, worst.dst_host, worst.worst_link) == ("speech", "host8", "spine0 -> leaf2")


@in_a_loop
async def test_figures_are_the_intervals_and_silence_is_unknown(tmp_path):
    traffic = three_flows()
    flow, uplink = traffic.flows[2], traffic.link("leaf0", "spine1")
    async with bench(tmp_path, traffic, gauges=every(4)) as state:
        await state.step()
        for flow.gbps, traffic.queues[uplink] in ((10, 0), (10, 0), (70, 8000), (10, 0)):
            rollup = await state.step()
        load = by("subject", rollup.links)["leaf0 -> spine1"].load
        assert (rollup.number, rollup.fleet.interval_ns) == (2, 4 * SECOND_NS)
        # The queue is a mean over packets, of which seven in ten met it.
        assert (load.traffic_bps, load.queue_bytes, load.max_queue_bytes) == pytest.approx(
            (25 * G, 5600, 8000)
        )
        assert by("job", rollup.jobs)["vision"].load.traffic_bps == pytest.approx(65 * G)

        traffic.silent |= set(FABRIC.hosts)
        assert {link.load for link in (await state.step(4)).links} == {Load()}
        rollup = await state.step(12)
        assert (len(rollup.links), rollup.fleet.load, rollup.fleet.agents["stale"]) == (0, Load(), 6)
        assert {(job.load.traffic_bps, job.coverage) for job in rollup.jobs} == {(None, 0)}


@in_a_loop
async def test_no_link_carries_more_than_its_speed(tmp_path):
    traffic = three_flows()
    traffic.flows[0].gbps = 95
    async with bench(tmp_path, traffic) as state:
        load = by("subject", (await state.step()).links)["leaf0 -> spine0"].load
    assert (load.traffic_bps, load.utilisation) == (100 * G, 1)


@in_a_loop
async def test_loss_is_laid_on_the_link_that_is_blamed_and_not_on_its_neighbours(tmp_path):
    traffic = three_flows()
    traffic.losses[traffic.link("leaf0", "spine0")] = 0.02
    async with bench(tmp_path, traffic) as state:
        rollup = await state.step(5)
    bad, behind = rollup.links[0], by("subject", rollup.links)["spine0 -> leaf1"]
    assert (bad.subject, bad.health) == ("leaf0 -> spine0", Health.DEGRADED)
    assert (bad.load.loss_ratio, bad.lost_packets) == (pytest.approx(0.02), 12_500 + 6250)
    assert (behind.load.loss_ratio, behind.path_loss_ratio) == (0, pytest.approx(0.02))
    assert by("job", rollup.jobs)["vision"].load.loss_ratio == pytest.approx(0.02 * 40 / 70)
    assert sorted(qp.lost_packets for qp in rollup.fleet.worst_queue_pairs) == [6250, 12_500]


@pytest.mark.parametrize("topology", [FABRIC, without_ids(FABRIC), hierarchy_of(FABRIC), None])
@in_a_loop
async def test_the_counts_are_those_of_status_and_nodes(tmp_path, topology):
    traffic = three_flows().add_ring("ring", [3, 7, 11, 15], gbps=5)
    traffic.losses[traffic.link("leaf1", "host4")] = 0.02
    traffic.queues[traffic.link("leaf2", "host8")] = 100_000
    async with bench(tmp_path, traffic, topology=topology) as state:
        await state.step(2)
        traffic.silent.add("host7")
        await ask(state, isolation.isolate, IsolateRequest(node="host11", reason="optic"))
        rollup = await state.step(14)
        status = await ask(state, get_status, Nothing())
        listed = (await ask(state, nodes.list_nodes, NodesRequest())).nodes
        statuses = by("link", state.diagnoser.link_statuses(state.diagnoser.links(), state.now_ns))
    fleet = rollup.fleet
    for key in ("links", "links_seen", "agents", "modes", "jobs", "queue_pairs", "queue_pairs_seen"):
        assert getattr(fleet, key) == getattr(status, key), key
    assert (fleet.agents["stale"], fleet.isolated_nodes, fleet.links["degraded"] > 0) == (1, 1, True)
    assert +Counter(fleet.open_incidents) == status.open_incidents
    assert {h.host: (h.health, h.is_isolated) for h in rollup.hosts} == {
        node.node: (node.health, node.is_isolated) for node in listed
    }
    for link in rollup.links:
        told = statuses[link.link]
        assert (link.health, link.load.queue_bytes) == (told.health, told.mean_queue_bytes)
        assert link.load.traffic_bps == pytest.approx(told.traffic_bps)
        assert link.link in state.subjects.resolve(link.subject).links


@in_a_loop
async def test_an_isolation_shows_without_waiting_for_the_interval(tmp_path):
    async with bench(tmp_path, three_flows(), gauges=every(300)) as state:
        assert (await state.step(3)).number == 1
        waiting = asyncio.create_task(state.gauges.after(1))
        await ask(state, isolation.isolate, IsolateRequest(subject="leaf3 -> spine3", reason="optic"))
        await state.step()
        worst = (await waiting).links[0]
    assert (worst.subject, worst.is_isolated, worst.health) == ("leaf3 -> spine3", True, Health.UNKNOWN)


@in_a_loop
async def test_periods_are_skipped_and_counted_once_the_share_of_the_core_is_spent(tmp_path, monkeypatch):
    async def slow(steps):
        list(steps)
        return SECOND_NS // 2

    monkeypatch.setattr("hopsteer_controller.gauges.keeper.run_in_turns", slow)
    async with bench(tmp_path, three_flows(), gauges=every(1, core_share=0.1)) as state:
        rollup = await state.step(52)
    # A second to start with and a tenth of the next 51 pay for twelve, and the thirteenth is on credit.
    assert (rollup.number, rollup.fleet.controller.skipped_periods) == (13, 39)
    assert rollup.fleet.load.traffic_bps == pytest.approx(90 * G)


@in_a_loop
async def test_report_counts_survive_an_agents_restart(tmp_path):
    async with bench(tmp_path, three_flows()) as state:
        assert (await state.step(2)).fleet.controller.reports == {"ingested": 12}
        state.members["host0"] = state.fleet.join(
            "host0", boot_id=2, mode="active", nic_addresses=(), feedback_endpoint="", now_ns=state.now_ns
        )
        assert (await state.step()).fleet.controller.reports["ingested"] == 18


@in_a_loop
async def test_each_move_counts_once_and_its_gain_is_measured_on_its_new_path(tmp_path):
    traffic = three_flows()
    flow, stray = traffic.flows[:2]
    async with bench(tmp_path, traffic) as state:
        await state.step(2)
        old_path = traffic.path(flow)
        traffic.route(flow, "spine2")
        flow.gbps = 80
        evidence = Evidence(
            signal="queue",
            links=old_path[:1],
            contention=2,
            qp_bps=9 * G,
            sending_bps=40 * G,
            backlog_bytes=9e4,
        )
        paths = {"from_port": 1, "from_path": old_path, "to_path": traffic.path(flow), "evidence": evidence}
        cured = Move(time_ns=0, qp=flow.qp, job="vision", stage=Stage.JUDGED, reason="", move_id=1, **paths)
        others = [replace(cured, stage=stage, move_id=n) for n, stage in enumerate(Stage) if n > 1]
        others = [move for move in others if move.stage is not Stage.JUDGED]
        for move in (replace(cured, stage=Stage.SEEN), cured, cured, *others):
            state.send("host0", move_news=pb.MoveNews(moves=[move_to_message(move)]))
        unseen = replace(cured, qp=stray.qp, job=None, after=evidence)
        state.send("host1", move_news=pb.MoveNews(moves=[move_to_message(unseen)]))
        rollup = await state.step(7)
        gains = by("outcome", state.gauges.moves_after(0))
        assert [gain.number for gain in state.gauges.moves_after(2)] == [3, 4]
    assert rollup.fleet.moves == {"cured": 1, "uncured": 1, "failed": 1, "shadow": 1, "declined": 0}
    assert by("job", rollup.jobs)["speech"].moves["uncured"] == 1
    gain = gains["cured"]
    assert gain.gain == pytest.approx(2, rel=0.01)
    assert (gain.queue_before_bytes, gain.queue_after_bytes, gain.loss_after_ratio) == (9e4, 0, 0)
    assert (gain.blamed, gain.joined) == (("leaf0 -> spine0",), ("leaf0 -> spine2", "spine2 -> leaf1"))
    assert [gains[outcome].rate_after_bps for outcome in ("uncured", "failed", "shadow")] == [None] * 3


@pytest.mark.parametrize("topology", [FABRIC, None])
@in_a_loop
async def test_series_hold_the_last_minutes_of_every_kind_of_subject(tmp_path, topology):
    traffic = three_flows()
    traffic.flows[:2] = []
    link, switch = ("leaf0 -> spine1", "leaf0") if topology else ("switch 1 port 6", "switch 1")
    async with bench(tmp_path, traffic, topology=topology, gauges=every(1, series_minutes=1)) as state:
        for traffic.flows[0].gbps in range(1, 66):
            await state.step()
        for subject, kind in (
            ("", "fabric"),
            ("vision", "job"),
            ("HOST2", "host"),
            (link, "link"),
            (switch, "switch"),
        ):
            series = await ask(state, gauges.get_series, SeriesRequest(subject=subject))
            assert series.kind == kind
            assert series == await ask(state, gauges.get_series, SeriesRequest(subject=subject, kind=kind))
            assert [point.load.traffic_bps for point in series.points] == [n * G for n in range(5, 66)]
        later = SeriesRequest(subject=link, after_ns=series.points[-3].time_ns)
        assert len((await ask(state, gauges.get_series, later)).points) == 2


@in_a_loop
async def test_series_that_do_not_all_fit_keep_the_worst_and_the_watched(tmp_path):
    traffic = Traffic(FABRIC).add_ring("ring", [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14], gbps=10)
    traffic.add("ring", 3, 7, gbps=1)
    traffic.queues[traffic.link("leaf3", "host12")] = 100_000
    async with bench(tmp_path, traffic, gauges=every(1, series_mb=1)) as state:

        async def length(subject):
            return len((await ask(state, gauges.get_series, SeriesRequest(subject=subject))).points)

        await state.step(4)
        assert (await length("leaf3 -> host12"), await length("host3 -> leaf0")) == (4, 0)
        await state.step(3)
        assert await length("host3 -> leaf0") == 3
        assert len(state.gauges.series.points([key_of("job", "ring")], 0)) == 7
        assert 0 < state.gauges.series.size_bytes <= math.ceil(1e6 * 7 / 900)
