"""A controller's state on a clock that the test sets, with findings that the test supplies."""

from contextlib import asynccontextmanager

from hopsteer_controller.explain import window
from hopsteer_controller.explain.why import explain
from hopsteer_controller.history.settings import HistorySettings
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_controller.service import facts
from hopsteer_proto.mapping import to_message
from hopsteer_proto.records import Cause, Finding
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from tests.support.cabled_fleet import address, link_names
from tests.support.scripted_job import census

START_S = 1_800_000_000


class Past(State):
    def __init__(self, folder, at_s, names, **history):
        self.now_ns, self.findings = (START_S + at_s) * SECOND_NS, []
        super().__init__(
            ControllerSettings(state_dir=folder, plan=False, history=HistorySettings(**history)), names
        )
        self.diagnoser.findings = lambda: self.findings

    def clock_ns(self):
        return self.now_ns

    def hear(self, name, addresses, counted):
        member = self.fleet.join(
            name, boot_id=1, mode="active", nic_addresses=addresses, feedback_endpoint="", now_ns=self.now_ns
        )
        member.streams = 1
        self.history.take_census(name, to_message(counted, pb.Census), lambda _: True, self.now_ns)

    async def run(self, seconds, flows=(), *, hosts=(0, 1, 10, 11), step_s=5):
        for _ in range(0, seconds, step_s):
            for host in hosts:
                self.hear(f"gpu{host}", [address(host)], census(host, flows))
            self.now_ns += step_s * SECOND_NS
            await self.history.on_period(self.now_ns)

    def finding(self, number, flow, cause=Cause.SILENT_LOSS, **changes):
        known = {"links": flow.path[:1], "queue_pairs": (flow.qp,), "queue_pair_count": 1, "lost": 500}
        times = {"first_ns": self.now_ns, "last_ns": self.now_ns, "active": True}
        return Finding(id=number, cause=cause, description="Trouble.", **known | times | changes)

    async def why(self, subject, at="", since="", until=""):
        asked = window.asked(at, since, until, self.now_ns, reach_ns=window.LATELY_NS)
        return explain(await facts.gather(self, facts.identify(self, subject, ""), asked, self.now_ns))


@asynccontextmanager
async def past(folder, at_s=0, names=None, **history):
    state = Past(folder, at_s, names or link_names(), **history)
    await state.history.start()
    try:
        yield state
    finally:
        await state.history.stop()
        await state.store.close()
