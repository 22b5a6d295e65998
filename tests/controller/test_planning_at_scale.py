"""In a large fleet the planner sees the troubled QPs, and of the rest only what each link carries."""

import io
import pickle

import pytest

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.pace import Pace
from hopsteer_controller.planning.planner import Planner
from hopsteer_controller.server import planning_process, planning_worker
from hopsteer_controller.server.downlinks import Downlinks
from hopsteer_proto.columns import to_columns
from hopsteer_proto.plan_messages import offer_to_message, plan_from_message
from hopsteer_runtime.units import SECOND_NS
from tests.support.offered_fabric import Qp, follow, offer, summaries


class Joined(planning_process.PlanningProcess):
    """Its worker runs in this process, at each `exchange`."""

    def __init__(self):
        self.plans, self.diagnoser, pace = {}, Diagnoser(remember_ns=60 * SECOND_NS), Pace(1000)
        pace.adjust(8192, 0)
        self.diagnoser.set_pace(pace.interval_ns)
        downlinks = Downlinks()
        downlinks.push = lambda agent, message: self.plans.update({agent: plan_from_message(message.plan)})
        super().__init__(Planner(queue_bytes=16_000), downlinks, self.diagnoser, pace)
        self._worker = planning_worker.Worker(Planner(queue_bytes=16_000), self._take_reply)

    def exchange(self):
        mail, self._outbox = bytes(self._outbox), bytearray()
        for frame in planning_worker._frames(io.BytesIO(mail)):
            self._worker.handle(pickle.loads(frame))

    def run_round(self, now_s):
        self.diagnoser.close_period(now_s * SECOND_NS)
        self.start_round((), now_s * SECOND_NS)
        self.exchange()


@pytest.mark.parametrize(("busy", "free"), [(1, 2), (2, 1)])
def test_a_qp_is_moved_past_a_link_that_calm_traffic_fills(busy, free):
    planning = Joined()
    troubled = [Qp(1, 0, 1, spine=0, spines=(0, 1, 2)), Qp(2, 0, 2, spine=0, spines=(0, 1, 2))]
    planning.diagnoser.observe(summaries([*troubled, Qp(3, 0, 3, spine=busy)]))
    planning.take_offer("gpu0", offer_to_message(offer(troubled)), 0)
    columns = to_columns(summaries(troubled)).SerializeToString()
    planning.observe(columns + bytes.fromhex("fb070000fc07"))  # only protobuf refuses a field 0 in a group
    planning.observe(columns)
    planning.run_round(1)
    assert not planning.plans, "its links' loads had not been sent"
    planning.run_round(2)
    assert [qp.spine for qp in follow(planning.plans["gpu0"], troubled)] == [free]


def test_agents_past_the_bound_steer_alone_until_others_and_they_have_paused(monkeypatch):
    monkeypatch.setattr(planning_process, "MAX_OFFERERS_WHEN_SLOWED", 1)
    planning, message = Joined(), offer_to_message(offer([Qp(1, 0, 1, spine=0)]))
    for agent in ("first", "second", "first", "second"):
        planning.take_offer(agent, message, 0)
    assert planning.shed_offers == 2
    planning.run_round(21)
    planning.take_offer("second", message, 22 * SECOND_NS)
    assert planning.shed_offers == 2
