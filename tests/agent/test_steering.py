from collections import Counter
from random import Random

import pytest

from hopsteer_agent.steering.engine import RegistrationError, Steering
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_agent.steering.stays import Stay
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary
from tests.support.toy_fabric import ToyFabric, uplink

SEEDS = range(10)


def collided(seed=0, **options):
    fabric = ToyFabric(seed, **options)
    fabric.add(1, 1, spine=0)
    fabric.add(1, 2, spine=0)
    return fabric


@pytest.mark.parametrize("seed", SEEDS)
def test_four_flows_on_four_uplinks_move_only_the_surplus(seed):
    fabric, spines = ToyFabric(seed), Random(seed).choices(range(4), k=4)
    for dst, spine in enumerate(spines):
        fabric.add(1, dst, spine=spine)
    fabric.run(3)
    assert sorted(fabric.placement()) == [0, 1, 2, 3]
    assert len(fabric.moves_ms()) == 4 - len(set(spines))
    named = {event.evidence.links for event in fabric.events if event.stage == "requested"}
    assert named == {(uplink(spine),) for spine, count in Counter(spines).items() if count > 1}


@pytest.mark.parametrize("seed", SEEDS)
def test_hosts_that_cannot_see_each_other_spread_out_and_stay_put(seed):
    fabric = ToyFabric(seed)
    for src, dst in [(1, 1), (1, 2), (2, 1), (2, 2)]:
        fabric.add(src, dst, spine=0)
    fabric.run(6)
    assert sorted(fabric.placement()) == [0, 1, 2, 3]
    assert fabric.moves_ms()[-1] < 2000


def test_a_healthy_fabric_sees_no_move_and_few_probes():
    fabric = ToyFabric()
    for spine in (0, 0, 1):
        fabric.add(1, 1, spine=spine, mbps=8)
    fabric.run(3)
    fabric.probes.clear()
    fabric.run(5)
    assert fabric.events == []
    assert len(fabric.probes) <= 4 * 6
    assert len(fabric.entry(fabric.flows[0]).paths.by_port) == 4


@pytest.mark.parametrize("fair_share", [False, True])
def test_incast_causes_no_move(fair_share):
    fabric = ToyFabric(host_mbps=20, fair_share=fair_share)
    fabric.add(1, 1, spine=0)
    fabric.add(2, 1, spine=1)
    fabric.run(3)
    assert (fabric.moves_ms(), fabric.reasons("declined")) == ([], {Stay.SHARED})


def test_a_fabric_with_one_path_causes_no_move():
    fabric = collided(spines=1)
    fabric.run(2)
    assert fabric.moves_ms() == []
    assert Stay.SHARED in fabric.reasons("declined")


def test_a_full_link_with_no_queue_is_a_collision_too():
    fabric = collided(fair_share=True)
    fabric.run(2)
    assert (len(set(fabric.placement())), len(fabric.moves_ms())) == (2, 1)
    assert fabric.reasons("requested") == {"full_link"}


def test_shadow_mode_says_what_it_would_do_and_does_nothing():
    fabric = collided(mode="shadow")
    fabric.run(2)
    would = next(event for event in fabric.events if event.stage == "shadow")
    assert [flow.requests for flow in fabric.flows] == [0, 0]
    assert (would.job, would.from_path[0], would.evidence.links) == ("job", uplink(0), (uplink(0),))
    assert uplink(fabric.spine_of(would.qp, would.to_port)) == would.to_path[0] != uplink(0)


def test_a_repeated_decision_is_logged_with_its_count():
    fabric = ToyFabric(host_mbps=10)
    fabric.add(1, 1, spine=0)
    fabric.run(12)
    first, second = fabric.events
    assert first.repeats == 0
    assert second.repeats > 5


def test_with_no_good_answer_moves_die_down():
    fabric = ToyFabric(3)
    for src in range(5):
        fabric.add(src, src, spine=src % 4)
    fabric.run(60)
    moves_ms = fabric.moves_ms()
    assert sum(ms > 40_000 for ms in moves_ms) <= 5 < sum(ms < 20_000 for ms in moves_ms)


def test_the_budget_caps_the_rate_of_moves():
    fabric = ToyFabric(moves_per_s=0.5)
    for dst in range(4):
        fabric.add(1, dst, spine=0)
    fabric.run(3.5)
    assert len(fabric.moves_ms()) == 2
    assert Stay.NO_BUDGET in fabric.reasons("declined")


def test_probes_keep_to_their_budget():
    fabric = ToyFabric(probes_per_s=100)
    for dst in range(30):
        fabric.add(1, dst, spine=0, mbps=2)
    fabric.run(2)
    assert 100 < len(fabric.probes) <= 205
    assert all(49_152 <= probe.udp_sport <= 65_535 for probe in fabric.probes)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_qp_leaves_a_lossy_link_and_no_other_moves(seed):
    fabric = ToyFabric(seed)
    for dst, spine in enumerate([0, 0, 1, 2]):
        fabric.add(1, dst % 2, spine=spine, mbps=4)
    fabric.run(1)
    fabric.loss[uplink(0)] = 0.05
    fabric.run(2)
    assert [len(flow.moves_ms) for flow in fabric.flows] == [1, 1, 0, 0]
    assert 0 not in fabric.placement()


def test_a_link_that_everyone_has_left_stays_suspect_until_probes_clear_it():
    fabric = ToyFabric(spines=2)
    fabric.loss[uplink(0)] = 0.3
    flow = fabric.add(1, 1, spine=0)
    fabric.run(1)
    fabric.add(1, 1, spine=1)
    fabric.run(8)
    assert fabric.placement() == [1, 1]  # a collision is the smaller harm
    fabric.loss.clear()
    fabric.run(15)
    assert sorted(fabric.placement()) == [0, 1]
    assert flow.moves_ms[0] < 1000


def test_loss_on_the_last_hop_stops_moves_once_every_path_is_known_to_lose():
    fabric = ToyFabric()
    fabric.loss[Link(111, 1)] = 0.1
    fabric.add(1, 1, spine=0)
    fabric.run(10)
    assert len(fabric.moves_ms()) <= 3


def test_one_black_hole_among_eight_paths_is_found_and_left():
    fabric = ToyFabric(spines=8)
    victim, bystander = fabric.add(1, 1, spine=5), fabric.add(1, 1, spine=2)
    fabric.run(3)
    fabric.loss[uplink(5)] = 1
    fabric.run(5)
    assert (len(victim.moves_ms), bystander.moves_ms) == (1, [])
    assert 5 not in fabric.placement()


def test_a_qp_that_starts_in_a_black_hole_leaves_it():
    fabric = ToyFabric()
    fabric.loss[uplink(0)] = 1
    victim = fabric.add(1, 1, spine=0)
    fabric.run(8)
    assert len(victim.moves_ms) == 1
    assert fabric.placement() != [0]


def test_one_held_back_summary_does_not_make_an_obedient_job_unsteerable():
    fabric, flow = lone_victim()
    old_port = flow.port
    while not flow.moves_ms:
        fabric.run(0.01)
    fabric.flows.clear()
    fabric.run(2.5)
    fabric.agents[flow.qp.src].observe(QpSummary(flow.qp, old_port, packets=3), fabric.now_ns)
    fabric.run(1)
    assert fabric.entry(flow).unsteerable is None


def test_a_peer_that_goes_silent_is_no_black_hole():
    fabric = ToyFabric()
    fabric.add(1, 1, spine=0)
    fabric.run(3)
    fabric.loss[Link(111, 1)] = 1
    fabric.run(10)
    assert fabric.events == []


def test_the_map_is_learned_again_after_the_switches_rehash():
    fabric = ToyFabric()
    flows = [fabric.add(1, 1, spine=spine) for spine in range(4)]
    fabric.run(2)
    fabric.hash_seed += 1
    assert len(set(fabric.placement())) < 4
    fabric.run(3)
    assert sorted(fabric.placement()) == [0, 1, 2, 3]
    by_port = fabric.entry(flows[0]).paths.by_port
    assert all(route.path[0] == uplink(fabric.spine_of(flows[0].qp, port)) for port, route in by_port.items())


def test_a_move_is_requested_applied_seen_and_judged():
    fabric = collided()
    fabric.run(2)
    stages = [(event.stage, event.move_id) for event in fabric.events if event.stage != "declined"]
    assert stages == [("requested", 1), ("applied", 1), ("seen", 1), ("judged", 1)]
    assert fabric.reasons("judged") == {"cured"}


def test_a_move_that_made_things_worse_is_undone():
    fabric = collided(spines=2)
    while not fabric.moves_ms():
        fabric.run(0.01)
    fabric.loss[uplink(1)] = 0.5
    fabric.run(2)
    assert fabric.placement() == [0, 0]
    assert "undoing a move that did harm" in fabric.reasons("requested")


def test_eight_qps_on_one_port_that_nobody_registered():
    fabric = ToyFabric()
    first = fabric.add(1, 1, spine=0, mbps=4, register=False)
    for _ in range(7):
        fabric.add(1, 1, spine=0, mbps=4, register=False, port=first.port)
    fabric.run(2)
    assert len({event.qp for event in fabric.events}) == 8
    assert {(e.stage, e.reason) for e in fabric.events} == {
        ("declined", "not steerable: no job has registered it")
    }
    assert fabric.probes == []


def lone_victim(**behaviour):
    fabric = ToyFabric()
    fabric.loss[uplink(0)] = 0.2
    return fabric, fabric.add(1, 1, spine=0, **behaviour)


def test_a_qp_that_cannot_be_moved_is_asked_once():
    fabric, flow = lone_victim(errors=["EOPNOTSUPP"] * 9)
    fabric.run(5)
    assert (flow.requests, fabric.entry(flow).unsteerable) == (1, "the job answered EOPNOTSUPP")


def test_a_busy_qp_is_asked_again_within_a_bound():
    fabric, flow = lone_victim(errors=["EBUSY"])
    fabric.run(1)
    assert (flow.requests, len(flow.moves_ms)) == (2, 1)
    fabric, flow = lone_victim(errors=["EBUSY"] * 99)
    fabric.run(1)
    assert (flow.requests, fabric.reasons("failed")) == (3, {"the job answered EBUSY"})


def test_an_acknowledgement_is_not_a_move():
    fabric, flow = lone_victim(obeys=False)
    fabric.run(8)
    assert (flow.requests, fabric.entry(flow).moves, fabric.reasons("seen")) == (1, 0, set())
    assert fabric.reasons("failed") == {"packets still carry the old port"}


def test_a_stalled_job_fails_the_move():
    fabric, _ = lone_victim(answers=False)
    fabric.run(1.5)
    assert fabric.reasons("failed") == {"the job did not answer"}


def test_a_claim_that_telemetry_contradicts_is_refused_or_revoked():
    fabric = ToyFabric()
    flow = fabric.add(1, 1, spine=0, register=False)
    agent = fabric.agents[flow.qp.src]
    agent.register(flow.qp, 1234, fabric.now_ns)
    with pytest.raises(RegistrationError, match="already registered"):
        agent.register(flow.qp, flow.port, fabric.now_ns)
    fabric.run(0.1)
    assert fabric.revoked == [flow.qp]
    with pytest.raises(RegistrationError, match="another socket"):
        agent.register(flow.qp, 1234, fabric.now_ns)
    agent.register(flow.qp, flow.port, fabric.now_ns)
    assert fabric.entry(flow).unsteerable is None


def test_hops_echoed_in_acks_reach_the_qp_that_they_describe():
    agent, qp = Steering(PolicySettings(), "shadow", Random(0)), QpKey("10.0.0.1", "10.0.1.1", 7)
    agent.register(qp, 50_000, 0, local_qp=99)
    hops = (HopSummary(mean_queue_bytes=90_000), HopSummary(mean_queue_bytes=0))
    agent.observe(QpSummary(QpKey(qp.dst, qp.src, 99), 1, samples=1, path_id=0xAB, echoed=True, hops=hops), 0)
    assert [str(link) for link in agent.trouble(agent.table.entries[qp]).links] == [
        "hop 1 of path 0x0ab to 10.0.1.1"
    ]


def test_idle_qps_and_old_paths_are_forgotten():
    fabric = ToyFabric()
    flow = fabric.add(1, 1, spine=0)
    fabric.run(1)
    agent = fabric.agents[flow.qp.src]
    agent.unregister(flow.qp, fabric.now_ns)
    fabric.flows.clear()
    fabric.run(70)
    assert (agent.table.entries, agent.table.path_maps) == ({}, {})
    assert {record.own_queue_pairs for record in agent.links.records.values()} == {0}


def test_a_seed_replays():
    runs = [collided(5), collided(5)]
    for fabric in runs:
        fabric.run(1)
    assert (runs[0].events, runs[0].probes) == (runs[1].events, runs[1].probes)
