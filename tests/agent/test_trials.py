"""Steering where probes cannot predict a path."""

import pytest

from hopsteer_agent.steering.foresight import Blindness
from hopsteer_agent.steering.stays import Stay
from hopsteer_proto.inquiry import Advice, Errand
from tests.support.toy_fabric import ToyFabric, uplink

SEEDS = range(4)


class HashesQpNumbers(ToyFabric):
    def spine_of(self, qp, port):
        return super().spine_of(qp, (port, qp.dest_qp))


class SwallowsProbes(ToyFabric):
    swallows = True

    def _obey(self, agent, actions):
        actions.probes *= not self.swallows
        super()._obey(agent, actions)


def unprobed(seed=0, **options):
    return ToyFabric(seed, probes_per_s=0, blind_rehash=True, **options)


def blindness(fabric):
    return {fabric.entry(flow).paths.foresight.blindness(fabric.now_ns) for flow in fabric.flows}


def collide(fabric, count=2):
    for dst in range(count):
        fabric.add(1, dst, spine=0)
    return fabric


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make", [HashesQpNumbers, unprobed])
def test_a_collision_is_cured_and_stays_so(make, seed):
    fabric = collide(make(seed, fair_share=True), 3)
    fabric.run(4)
    assert len(set(fabric.placement())) == 3
    assert fabric.moves_ms()[-1] < 2500


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make", [HashesQpNumbers, unprobed])
def test_a_lossy_link_is_left(make, seed):
    fabric = collide(make(seed), 1)
    fabric.loss[uplink(0)] = 0.05
    fabric.run(2)
    assert fabric.placement() != [0]


@pytest.mark.parametrize("loss", [0, 0.05])
def test_turning_probes_off_does_not_in_itself_allow_trials(loss):
    fabric = collide(ToyFabric(probes_per_s=0, fair_share=True), 3)
    fabric.loss[uplink(0)] = loss
    fabric.run(12)
    assert (fabric.moves_ms(), blindness(fabric)) == ([], {None})
    assert fabric.reasons("declined")


def test_a_calm_fabric_that_hashes_qp_numbers_is_found_out_without_a_move():
    fabric = HashesQpNumbers()
    flow = fabric.add(1, 1, spine=0)
    while fabric.spine_of(flow.qp._replace(dest_qp=0xFFFFFE), flow.port) == 0:
        flow = fabric.add(1, len(fabric.flows) + 1, spine=0, mbps=1)
    fabric.run(4)
    assert fabric.entry(flow).paths.foresight.blindness(fabric.now_ns) is Blindness.MISLED
    assert fabric.events == []


def test_switches_that_rehash_again_and_again_do_not_discredit_probes():
    fabric = collide(ToyFabric(), 5)
    for fabric.hash_seed in range(12):
        for _ in range(25):
            fabric.run(0.01)
            assert blindness(fabric) == {None}


def test_a_trial_claims_no_path_until_telemetry_shows_one_and_a_known_port_is_used_again():
    fabric = collide(HashesQpNumbers(1, fair_share=True), 1)
    flow = fabric.flows[0]
    for _ in range(8):
        fabric.mbps = {uplink(fabric.placement()[0]): 10}
        fabric.loss = dict.fromkeys(fabric.mbps, 0.05)
        fabric.run(1)
    for event in (event for event in fabric.events if event.reason == "trial"):
        judged = next(e for e in fabric.events if e.move_id == event.move_id and e.stage == "judged")
        assert (event.to_path, judged.to_path[0]) == ((), uplink(fabric.spine_of(flow.qp, event.to_port)))
    assert "trial" in fabric.reasons("requested")
    own_ports = fabric.entry(flow).own_ports
    assert len(own_ports) > 1
    assert all(path[0] == uplink(fabric.spine_of(flow.qp, port)) for path, port in own_ports.items())


@pytest.mark.parametrize("make", [HashesQpNumbers, unprobed])
def test_incast_causes_no_trial(make):
    fabric = make(0, host_mbps=20)
    fabric.add(1, 1, spine=0)
    fabric.add(2, 1, spine=1)
    fabric.run(3)
    assert (fabric.moves_ms(), fabric.reasons("declined")) == ([], {Stay.SHARED})


def test_with_no_good_answer_trials_die_down():
    fabric = collide(unprobed(spines=2, fair_share=True), 3)
    fabric.run(15)
    assert 3 < len(fabric.moves_ms()) <= 3 * 14
    assert fabric.moves_ms()[-1] < 4000
    assert Stay.NO_TRIALS in fabric.reasons("declined")


def test_a_trial_that_vanishes_is_taken_back():
    fabric = collide(unprobed(spines=8, fair_share=True))
    fabric.loss = {uplink(spine): 1 for spine in range(1, 8)}
    while len(set(fabric.placement())) == 1:
        fabric.run(0.01)
    fabric.run(3.1)
    assert fabric.placement() == [0, 0]
    assert "undoing a move that did harm" in fabric.reasons("requested")


def test_shadow_mode_only_says_that_it_would_try():
    fabric = collide(unprobed(mode="shadow"))
    fabric.run(5)
    would = next(event for event in fabric.events if event.stage == "shadow")
    assert (fabric.moves_ms(), would.to_path, would.to_port >= 49_152) == ([], (), True)


def test_probes_that_never_arrive_make_no_black_holes_and_are_trusted_once_they_do():
    fabric = collide(SwallowsProbes(fair_share=True))
    agent, idle = fabric.agents["10.0.0.1"], fabric.flows[0].qp._replace(dest_qp=99)
    agent.register(idle, 50_000, fabric.now_ns)
    fabric.run(9)
    assert (blindness(fabric), fabric.moves_ms()) == ({None}, [])
    fabric.run(5)
    assert (blindness(fabric), len(set(fabric.placement()))) == ({Blindness.UNANSWERED}, 2)
    assert agent.table.entries[idle].route is None
    fabric.swallows = False
    fabric.run(2)
    assert blindness(fabric) == {None}


def test_an_address_that_cannot_probe_runs_no_errand():
    fabric = collide(SwallowsProbes(), 1)
    agent = fabric.agents["10.0.0.1"]
    agent.note_obstacles({"10.0.0.1": Blindness.NOT_SENT})
    errands = [Errand(src, "10.0.1.1", uplink(0), (), 10) for src in ("10.0.0.1", "10.0.0.2")]
    agent.take_advice(Advice(bad=(), isolated=(), errands=errands), fabric.now_ns)
    assert (blindness(fabric), len(agent.errands)) == ({Blindness.NOT_SENT}, 1)
