"""An agent and the plans that it is sent."""

import pytest

from hopsteer_agent.steering.stays import Stay
from hopsteer_proto.inquiry import Advice
from hopsteer_proto.nic_links import nic_link
from hopsteer_proto.plans import Assignment, Orders, Plan
from tests.support.toy_fabric import ToyFabric, uplink

SECOND_NS = 10**9


class Planned:
    """One host with two QPs on spines of their own, whose paths are all known."""

    def __init__(self, **options):
        self.fabric = ToyFabric(**options)
        self.flows = [self.fabric.add(1, dst, spine=dst) for dst in (0, 1)]
        self.agent = self.fabric.agents[self.flows[0].qp.src]
        self.fabric.run(3)

    def offer(self):
        return self.agent.plans.offer(self.fabric.now_ns)

    def plan(self, *spines, epoch=1, load=0.8, lifetime_s=10, sequence=None):
        assignments = [
            Assignment(flow.qp, self.path(flow, spine), 1.6, load)
            for flow, spine in zip(self.flows, spines, strict=True)
        ]
        plan = Plan(
            epoch=epoch,
            offer_sequence=sequence or self.offer().sequence,
            lifetime_ns=lifetime_s * SECOND_NS,
            assignments=assignments,
        )
        self.agent.take_plan(plan, self.fabric.now_ns)

    def path(self, flow, spine):
        return next(path for path in self.fabric.entry(flow).paths.routes if path[0] == uplink(spine))

    def placement_after(self, seconds):
        self.fabric.run(seconds)
        return self.fabric.placement()[:2]


def test_an_offer_has_the_path_maps_once_and_then_only_changes():
    host = Planned()
    first, second = host.offer(), host.offer()
    assert [item.path[0] for item in first.queue_pairs] == [uplink(0), uplink(1)]
    assert [len(paths) for paths in first.path_maps.values()] == [4, 4]
    assert (second.queue_pairs, second.path_maps) == (None, {})


def test_a_swap_is_followed_and_logged_with_its_epoch():
    host = Planned()
    host.plan(1, 0, epoch=7)
    assert host.placement_after(2) == [1, 0]
    judged = [event for event in host.fabric.events if event.stage == "judged"]
    assert [(event.plan_epoch, event.reason) for event in judged] == [(7, "as planned")] * 2


def test_an_older_epoch_a_late_plan_and_one_for_an_unknown_offer_are_refused():
    host = Planned()
    host.plan(0, 1, epoch=5)
    host.plan(2, 3, epoch=4)
    host.plan(2, 3, epoch=6, sequence=999)
    sequence = host.offer().sequence
    host.fabric.run(1.1)
    host.plan(2, 3, epoch=7, sequence=sequence, lifetime_s=1)
    assert host.placement_after(1) == [0, 1]
    assert host.agent.plans.counters == {"taken": 1, "out_of_date": 3}


def test_congestion_that_the_plan_foresaw_is_borne_until_the_plan_expires():
    host = Planned()
    host.plan(2, 2, load=1.6, lifetime_s=3)
    assert host.placement_after(2.9) == [2, 2]
    assert len(set(host.placement_after(3))) == 2


@pytest.mark.parametrize("trouble", ["loss", "a newcomer"])
def test_a_planned_path_that_turns_bad_is_left_and_the_planner_cannot_send_the_qp_back(trouble):
    host = Planned()
    host.plan(2, 1)
    assert host.placement_after(1) == [2, 1]
    if trouble == "loss":
        host.fabric.loss[uplink(2)] = 0.2
    else:
        host.fabric.add(2, 5, spine=2, register=False)
    left_for = host.placement_after(2)
    assert left_for[0] != 2
    host.agent.plans.start_afresh()
    qp = host.flows[0].qp
    assert uplink(2) not in [path[0] for path in host.offer().path_maps[qp.src, qp.dst]]
    host.plan(2, 1, epoch=2)
    assert host.placement_after(1) == left_for
    assert Stay.BAD_PLAN in host.fabric.reasons("declined")


def test_a_qp_whose_job_refuses_a_planned_move_is_left_out_of_offers_for_longer_each_time():
    host = Planned()
    host.flows[0].errors = ["EADDRINUSE"] * 100
    for epoch in range(1, 30):
        host.plan(2, 1, epoch=epoch)
        host.fabric.run(1)
    assert host.flows[0].requests == 3
    host.agent.plans.start_afresh()
    assert host.flows[0].qp not in [item.qp for item in host.offer().queue_pairs]


def test_a_plan_that_a_local_cure_overtook_does_not_send_the_qp_back():
    host = Planned()
    host.fabric.add(2, 5, spine=0, register=False)
    sequence = host.offer().sequence
    cured = host.placement_after(2)
    host.plan(0, 1, load=1.6, sequence=sequence)
    assert host.placement_after(1) == cured != [0, 1]


def test_an_agent_in_shadow_mode_offers_nothing():
    assert Planned(mode="shadow").offer() is None


def test_a_freeze_stops_a_plan_that_has_already_arrived():
    host = Planned()
    host.plan(2, 3)
    host.agent.scope.orders = Orders(frozen_jobs=("*",))
    assert host.placement_after(1) == [0, 1]


def test_foreseen_congestion_is_not_borne_when_a_shared_bad_link_leaves_the_planner_no_path():
    host = Planned()
    host.plan(2, 2, load=1.6)
    assert host.placement_after(1) == [2, 2]
    host.agent.take_advice(Advice(bad=(nic_link(host.flows[0].qp.src, 101),)), host.fabric.now_ns)
    assert not any(host.offer().path_maps.values())
    assert len(set(host.placement_after(3))) == 2
