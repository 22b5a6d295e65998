"""The pace that the controller sets, and what it sheds when it cannot keep up."""

import asyncio
from contextlib import ExitStack

import grpc

from hopsteer.views.pace import pace_lines
from hopsteer_controller.diagnosis.advisor import Advisor
from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.pace import Pace
from hopsteer_controller.server.access import Caller, Role
from hopsteer_controller.server.conversation import converse
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_controller.service.catalogue import OPERATIONS
from hopsteer_proto.columns import to_columns
from hopsteer_proto.queries import Nothing
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link
from tests.controller.test_server import summary
from tests.support.agent_stream import Stream
from tests.support.daemons import Controller, settles


def overload(pace):
    for second in range(1, 7):
        pace.note_wait(900 * MS_NS, second * SECOND_NS)


def test_the_pace_slows_at_once_as_the_fleet_grows_and_quickens_only_after_a_while():
    pace, intervals_ms = Pace(1000), []
    for now_s, agents in [(0, 128), (1, 129), (2, 512), (3, 8192), (20, 10), (34, 10)]:
        pace.adjust(agents, now_s * SECOND_NS)
        intervals_ms.append(pace.interval_ns // MS_NS)
    assert intervals_ms == [500, 1000, 2000, 5000, 5000, 500]


def test_one_long_pause_is_no_overload_but_lasting_waits_are():
    pace = Pace(1000)
    pace.note_wait(60 * SECOND_NS, 0)
    assert not pace.is_overloaded
    pace.note_wait(0, 0)
    overload(pace)
    pace.adjust(1, 6 * SECOND_NS)
    assert (pace.is_shedding, pace.interval_ns) == (True, 8 * SECOND_NS)
    pace.note_wait(0, 7 * SECOND_NS)
    assert (pace.is_overloaded, pace.is_shedding) == (True, False)
    pace.note_wait(0, 17 * SECOND_NS)
    assert not pace.is_overloaded


def test_overload_sheds_every_other_routine_report_and_no_trouble_and_status_says_so(folder):
    class Ignoring:
        def push(self, message):
            pass

    async def run():
        state = State(ControllerSettings(state_dir=folder, plan=False), None)
        overload(state.pace)
        caller, hello = Caller("agent.token", Role.AGENT), pb.Hello(name="gpu1", mode="shadow")
        reports = [{"summaries": to_columns([summary(11)])}] * 4
        reports += [{"summaries": to_columns([summary(11, lost=5)])}, {"is_urgent": True}] * 2
        async with converse(state, hello, caller, "", None, Ignoring()) as conversation:
            for sequence, fields in enumerate(reports, 1):
                message = pb.AgentMessage(report=pb.Report(sequence=sequence, **fields))
                conversation.take(message.SerializeToString())
            conversation.take(pb.AgentMessage(census={}).SerializeToString())
            assert conversation.member.reports == {"ingested": 6, "shed": 2}
        asking = next(operation for operation in OPERATIONS if operation.rpc == "GetStatus")
        status = await asking.answer(state, Caller("viewer.token", Role.VIEWER), Nothing())
        await state.store.close()
        return status

    status = asyncio.run(run())
    assert status.shed == {"routine_reports": 2, "censuses": 1}
    assert "routine reports are being shed" in str(list(pace_lines(status)))


def test_the_first_agent_hears_of_the_slower_pace_when_the_fleet_grows_and_riders_are_taken(folder):
    with (
        Controller(folder, "--no-plan") as controller,
        grpc.insecure_channel(controller.address) as channel,
        controller.client() as client,
        ExitStack() as stack,
    ):

        def connect(number):
            stream = Stream(channel, controller.token("agent"))
            stack.callback(stream.close)
            stream.send(hello=pb.Hello(name=f"gpu{number}", mode="shadow"))
            return stream

        first = connect(0)
        welcome = next(first.replies).welcome
        assert (welcome.report_interval_ms, welcome.urgent_gap_ms) == (50, 0)
        others = [connect(number) for number in range(1, 129)]
        welcome = next(first.replies).welcome
        assert (welcome.report_interval_ms, welcome.urgent_gap_ms, welcome.takes_riders) == (1000, 75, True)
        others[0].send(report={"sequence": 1}, riders=[{"report": {"sequence": n}} for n in range(2, 40)])
        settles(lambda: client.agents()[1].reports, {"ingested": 17})
        with controller.http("viewer") as http:
            assert "hopsteer_report_interval_seconds 1" in http.get("/metrics").text


def test_a_large_fleet_is_gone_through_only_when_the_links_to_avoid_change():
    class Counted(dict):
        walks = 0

        def __iter__(self):
            self.walks += 1
            return super().__iter__()

    agents, advisor = Counted.fromkeys(map(str, range(2000))), Advisor(Diagnoser(), lambda _: None)

    def told(now_s, *isolated):
        return [
            name for name, _ in advisor.due(agents, isolated=isolated, on_trial=(), now_ns=now_s * SECOND_NS)
        ]

    assert len(told(0)) == 2000
    advisor.forget("7")
    assert (told(1), told(2), agents.walks) == (["7"], [], 1)
    assert len(told(3, Link(1, 1))) == 2000
