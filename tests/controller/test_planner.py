"""The planner, from offers and summaries to plans."""

import json
from dataclasses import replace

import pytest

from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.planning import capacity
from hopsteer_controller.planning.offers import MAX_PLANNED_HOPS
from hopsteer_controller.planning.planner import Planner
from hopsteer_proto.plans import Offer
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link
from hopsteer_topology import parse_topology
from tests.support.offered_fabric import LINE_BPS, Qp, colliding, follow, offer, sharers, summaries, uplink

NOW_NS = 1000 * SECOND_NS


@pytest.fixture
def planner():
    return Planner(queue_bytes=16_000)


def plan_for(planner, qps, *, reports=None, degraded=(), now_ns=NOW_NS, **fields):
    planner.take_offer("host", offer(qps, **fields), now_ns)
    return planner.plan(summaries(qps) if reports is None else reports, degraded, now_ns).get("host")


def loads(plan):
    return [(round(item.load_before, 2), round(item.load_after, 2)) for item in plan.assignments]


def test_one_of_two_colliding_qps_moves_and_a_host_far_from_it_gets_no_plan(planner):
    qps, elsewhere = colliding(), [Qp(3, 3, 4, spine=0)]
    planner.take_offer("host", offer(qps), NOW_NS)
    planner.take_offer("bystander", offer(elsewhere, troubled=False), NOW_NS)
    plans = planner.plan(summaries(qps + elsewhere), (), NOW_NS)
    assert list(plans) == ["host"]
    assert len(follow(plans["host"], qps)) == 1
    assert loads(plans["host"]) == [(2, 1), (2, 1)]


def test_a_chain_solves_what_no_single_move_can(planner):
    qps = [*colliding(), Qp(3, 3, 1, spine=1), Qp(4, 4, 2, spine=1)]
    for qp in qps:
        assert max(sharers(replace(q, spine=1 - q.spine) if q is qp else q for q in qps).values()) == 2
    assert len(follow(plan_for(planner, qps), qps)) == 2
    assert max(sharers(qps).values()) == 1


def test_an_oversubscribed_leaf_is_evened_out_with_the_fewest_moves(planner):
    qps = [Qp(n, 0, n, spine=0) for n in range(1, 7)]
    plan = plan_for(planner, qps)
    assert len(follow(plan, qps)) == 3
    assert set(loads(plan)) == {(6, 3)}


def test_links_are_loaded_by_their_speeds(planner):
    qps = [Qp(n, 0, n, spine=n % 2) for n in range(1, 7)]
    follow(plan_for(planner, qps, reports=summaries(qps, {uplink(0, 0): 2 * LINE_BPS})), qps)
    assert (sharers(qps)[uplink(0, 0)], sharers(qps)[uplink(0, 1)]) == (4, 2)


def test_a_job_that_has_ended_stops_counting_after_one_silent_period(planner):
    staying, ending = colliding(), [Qp(3, 0, 3, spine=1), Qp(4, 0, 4, spine=1)]
    plan_for(planner, staying + ending)
    assert len(follow(plan_for(planner, staying, now_ns=NOW_NS + SECOND_NS), staying)) == 1


def topology_with_uplink(gbps):
    switches = [{"name": "leaf", "id": 0}, {"name": "spine", "id": 100}]
    cables = [{"a": ["leaf", 100], "b": ["spine", 0], "gbps": gbps}]
    document = {
        "format": "hopsteer-topology",
        "version": 1,
        "switches": switches,
        "hosts": [],
        "cables": cables,
    }
    return LinkNames(parse_topology(json.dumps(document)))


@pytest.mark.parametrize("listed_gbps", [None, 25, 100])
def test_a_slow_link_is_left_though_no_hop_gives_a_speed_and_whatever_the_topology_says(listed_gbps):
    planner = Planner(queue_bytes=16_000, names=listed_gbps and topology_with_uplink(listed_gbps))
    qps = [Qp(1, 0, 1, spine=0), Qp(2, 2, 3, spine=0)]
    reports = summaries(qps, {uplink(0, 0): LINE_BPS // 4}, stamps_speeds=False)
    plan = plan_for(planner, qps, reports=reports)
    assert follow(plan, qps) == qps[:1]
    assert loads(plan)[0] == (4, 1)


def test_a_lossy_link_is_emptied_even_onto_a_full_one_and_before_any_agent_complains(planner):
    qps = [Qp(1, 0, 1, spine=0), Qp(2, 0, 2, spine=1)]
    follow(plan_for(planner, qps, degraded=[uplink(0, 0)], troubled=False), qps)
    assert [qp.spine for qp in qps] == [1, 1]


def test_a_path_that_the_agent_has_withdrawn_is_not_assigned(planner):
    qps = colliding()
    planner.take_offer("host", offer(qps), NOW_NS)
    maps = {qp.key[:2]: [qp.through(0)] for qp in qps}
    planner.take_offer("host", Offer(sequence=2, plan_epoch=0, queue_pairs=None, path_maps=maps), NOW_NS)
    assert follow(planner.plan(summaries(qps), (), NOW_NS)["host"], qps) == []


def test_a_qp_may_stay_on_a_path_that_its_map_lacks_or_leave_it(planner):
    qps = [replace(qp, spines=(1,)) for qp in colliding()]
    assert len(follow(plan_for(planner, qps), qps)) == 1


def test_qps_that_cannot_be_steered_are_planned_around_until_they_end(planner):
    qps = [Qp(1, 0, 1, spine=0, spines=(0, 1, 2))]
    unsteerable = [Qp(2, 0, 2, spine=0), Qp(3, 3, 1, spine=1)]
    plan = plan_for(planner, qps, reports=summaries(qps + unsteerable))
    assert [(item.qp, item.path) for item in plan.assignments] == [(qps[0].key, qps[0].through(2))]
    assert plan_for(planner, qps, now_ns=NOW_NS + 5 * SECOND_NS, plan_epoch=plan.epoch) is None


def test_an_overload_that_no_agent_has_felt_moves_nothing(planner):
    qps = colliding()
    assert plan_for(planner, qps, reports=[qp.summary(LINE_BPS) for qp in qps], troubled=False) is None


def test_light_qps_may_share_a_link(planner):
    qps = colliding()
    reports = [qp.summary(LINE_BPS / 20, speeds_bps={}) for qp in qps]
    assert plan_for(planner, qps, reports=reports) is None


def test_trouble_that_no_path_cures_moves_nothing_and_is_told_again_at_half_the_lifetime(planner):
    qps = [*colliding(), Qp(3, 0, 3, spine=1)]
    plans = [plan_for(planner, qps, now_ns=NOW_NS + second * SECOND_NS) for second in range(7)]
    assert [second for second, plan in enumerate(plans) if plan] == [0, 5]
    assert follow(plans[0], qps) == follow(plans[5], qps) == []
    assert loads(plans[0]) == [(2, 2), (2, 2), (1, 1)]


def test_a_plan_is_not_made_twice_for_an_offer_that_crossed_it_but_is_if_it_came_to_nothing(planner):
    qps = colliding()
    first = plan_for(planner, qps)
    assert plan_for(planner, qps, now_ns=NOW_NS + SECOND_NS) is None
    again = plan_for(planner, qps, now_ns=NOW_NS + 2 * SECOND_NS, plan_epoch=first.epoch)
    assert len(follow(again, qps)) == 1


def test_a_plan_names_its_offer_and_lifetime_and_epochs_rise_within_a_millisecond():
    planner = Planner(queue_bytes=16_000, lifetime_ns=7 * SECOND_NS)
    first = plan_for(planner, colliding(), sequence=41)
    assert (first.epoch, first.offer_sequence, first.lifetime_ns) == (NOW_NS // MS_NS, 41, 7 * SECOND_NS)
    assert plan_for(planner, colliding(), plan_epoch=first.epoch).epoch == first.epoch + 1


def test_after_a_restart_with_the_clock_set_back_an_agents_epochs_still_rise_and_nobody_elses_jump(planner):
    ahead, other = colliding()
    planner.take_offer("ahead", offer([ahead], plan_epoch=1 << 62), NOW_NS)
    planner.take_offer("other", offer([other]), NOW_NS)
    plans = planner.plan(summaries([ahead, other]), [uplink(0, 0)], NOW_NS)
    assert {name: plan.epoch for name, plan in plans.items()} == {
        "ahead": (1 << 62) + 1,
        "other": NOW_NS // MS_NS,
    }


@pytest.mark.parametrize("how", ["left", "fell silent"])
def test_the_qps_of_an_agent_that_has_gone_become_fixed_load(planner, how):
    ours, theirs = colliding()
    planner.take_offer("gone", offer([theirs]), NOW_NS - (4 * SECOND_NS if how == "fell silent" else 0))
    planner.take_offer("host", offer([ours]), NOW_NS)
    if how == "left":
        planner.forget("gone")
    plans = planner.plan(summaries([ours, theirs]), (), NOW_NS)
    assert (list(plans), follow(plans["host"], [ours])) == (["host"], [ours])


@pytest.mark.parametrize(
    ("detour", "moves"),
    [
        ([Link(200, port) for port in range(MAX_PLANNED_HOPS - 3)], 1),
        ([Link(200, port) for port in range(MAX_PLANNED_HOPS - 2)], 0),
        ([Link(None, 1, "hop 3")], 0),
    ],
)
def test_paths_may_differ_in_length_but_not_be_too_long_or_unnamed(planner, detour, moves):
    qps = colliding()
    up, down, last = qps[0].through(1)
    maps = {qps[0].key[:2]: [qps[0].path, (up, down, *detour, last)]}
    planner.take_offer("host", replace(offer(qps), path_maps=maps), NOW_NS)
    plan = planner.plan(summaries(qps), (), NOW_NS)["host"]
    assert [item.path for item in plan.assignments] == [maps[qps[0].key[:2]][moves], qps[1].path]


def test_a_full_link_table_sheds_the_newcomer_and_plans_for_the_rest(planner, monkeypatch):
    monkeypatch.setattr(capacity, "MAX_LINKS", 8)
    qps, late = colliding(), [Qp(3, 3, 4, spine=0)]
    planner.take_offer("host", offer(qps), NOW_NS)
    planner.take_offer("late", offer(late), NOW_NS)
    assert list(planner.plan(summaries(qps + late), (), NOW_NS)) == ["host"]
    assert (planner.counters["shed_offers"], planner.counters["shed_summaries"]) == (1, 1)
