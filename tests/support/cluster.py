"""A simulated fabric, its real agents and the real controller's state, all on the simulation's clock.

Only the sockets and the planner's process are left out, so a seed replays exactly.
"""

import asyncio
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from hopsteer.views.why import screen
from hopsteer_agent.open_report import OpenReport
from hopsteer_controller.isolation.settings import IsolationSettings
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.server.agent_messages import AgentMessages
from hopsteer_controller.server.parts import whole_part
from hopsteer_controller.server.periods import Periods
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_controller.service import insight, nodes
from hopsteer_proto.columns import to_columns
from hopsteer_proto.health import NodeRequest
from hopsteer_proto.inquiry import Advice
from hopsteer_proto.insight import WhyRequest
from hopsteer_proto.mapping import from_message, to_message
from hopsteer_proto.messages import move_to_message
from hopsteer_proto.queries import Nothing
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.scenario.scenario import Scenario
from hopsteer_sim.simulation import Simulation

PERIOD_NS = 500 * MS_NS


class _State(State):
    def __init__(self, settings, names, now_ns):
        self.now_ns = now_ns
        super().__init__(settings, names)

    def clock_ns(self):
        return self.now_ns


class _Stream:
    """Says what an agent's uplink would."""

    def __init__(self, state, name, addresses):
        self._state, self._addresses, self._messages = state, addresses, AgentMessages(state)
        self._member = state.fleet.join(
            name, boot_id=1, mode="active", nic_addresses=addresses, feedback_endpoint="", now_ns=state.now_ns
        )
        self._member.is_shared = False
        self._report, self._sequences, self._due_ns = OpenReport(), count(1), 0
        self._advice, self._events = None, []
        state.downlinks[name] = self

    def push(self, message):
        if message.HasField("advice"):
            self._advice = from_message(Advice, message.advice)

    def exchange(self, steering, summaries, now_ns):
        for summary in summaries:
            self._report.add(summary)
        if self._advice is not None:
            steering.take_advice(self._advice, now_ns)
            self._advice = None
        if now_ns >= self._due_ns:
            self._due_ns = now_ns + PERIOD_NS // 2
            self._tell(steering, now_ns)

    def add_moves(self, moves, now_ns):
        self._events += moves

    def _tell(self, steering, now_ns):
        columns = to_columns(self._report.take(), sealed_ns=now_ns)
        self._send(report=pb.Report(sequence=next(self._sequences), summaries=columns))
        self._send(census=to_message(steering.newsdesk.census(self._addresses, now_ns), pb.Census))
        if news := steering.take_news(now_ns):
            self._send(news=to_message(news, pb.HostNews))
        while self._events:
            move = self._events.pop(0)
            self._send(
                move_news=pb.MoveNews(moves=[move_to_message(replace(move, time_ns=now_ns - move.time_ns))])
            )

    def _send(self, **message):
        self._messages.take(self._member, whole_part(pb.AgentMessage(**message)))


class Cluster:
    """Automatic isolation is active, so that a test can show that it took nothing out."""

    def __init__(self, folder, runner, seed, keys, as_filed):
        scenario = Scenario.model_validate({"engine": "flow", "skip_steady": False} | keys)
        self.fabric, self._runner, self._began_ns = scenario.build_fabric(), runner, time.time_ns()
        settings = ControllerSettings(
            state_dir=folder,
            plan=False,
            period_ms=PERIOD_NS // MS_NS,
            lossless=scenario.switches.pfc,
            isolation=IsolationSettings(automatic="active", max_percent=100, max_leaf_percent=100),
        )
        filed = as_filed(self.fabric)
        self.state = _State(settings, filed and LinkNames(filed), self._began_ns)
        for part in self.state.parts:
            runner.run(part.start())
        self.simulation = Simulation(scenario, steering="full", seed=seed, reports=self)
        self._periods, self._closed_ns = Periods(self.state), 0

    def connect(self, host, addresses):
        return _Stream(self.state, self.fabric.hosts[host], addresses)

    def run(self, seconds):
        self._runner.run(self._run(round(seconds * SECOND_NS)))

    async def _run(self, duration_ns):
        timeline = self.simulation.world.timeline
        end_ns = timeline.now_ns + duration_ns
        timeline.fire_due()
        while timeline.now_ns < end_ns:
            self.state.now_ns = self._began_ns + timeline.next_ns
            self.simulation.advance()
            self.state.now_ns = self._began_ns + timeline.now_ns
            if timeline.now_ns - self._closed_ns >= PERIOD_NS:
                self._closed_ns = timeline.now_ns
                standing = asyncio.all_tasks()
                await self._periods.close(self.state.now_ns)
                await asyncio.gather(*asyncio.all_tasks() - standing)  # the period's writes

    def ask(self, operation, request):
        return self.finish(operation.answer(self.state, None, request))

    def finish(self, coroutine):
        return self._runner.run(coroutine)

    def why(self, subject, **times):
        return self.ask(insight.why, WhyRequest(subject=subject, **times))

    def said(self, subject):
        """What `hopsteer why` prints, as one line."""
        rows = [row.plain for row in screen(self.why(subject), 80)]
        print("\n".join(rows))
        return " ".join(" ".join(rows).split())

    def status(self):
        return self.ask(insight.get_status, Nothing())

    def incidents(self):
        """Each one's cause and suspects."""
        found = self.state.history.incidents
        return sorted((i.finding.cause, list(i.suspects)) for i in found if i.ending != "superseded")

    def moves(self):
        return list(self.state.moves.all(with_declined=False))

    def health(self, link):
        return self.state.diagnoser.health_of(*self.state.subjects.resolve(link).links)

    def node(self, name):
        return self.ask(nodes.get_node, NodeRequest(node=name))

    def spines(self):
        """The spine that each QP of the first job really crosses."""
        engine = self.simulation.world.engine
        rows = engine.queue_pairs(self.simulation.jobs[0].slots)[["src", "dst", "udp_sport", "number"]]
        uplinks = [engine.ecmp.path(*row)[1] for row in rows.tolist()]
        return [int(self.fabric.link_ends(link)[1].removeprefix("spine")) for link in uplinks]

    def isolated(self):
        return [isolation.subject for isolation in self.state.isolation.current()]


@contextmanager
def cluster(folder, *, seed=1, as_filed=lambda fabric: fabric, **keys):
    """`keys` are a scenario's. `as_filed` makes the controller's topology, if any, from the true one."""
    with asyncio.Runner() as runner:
        running = Cluster(folder, runner, seed, keys, as_filed)
        try:
            yield running
        finally:
            for part in reversed(running.state.parts):
                runner.run(part.stop())
            runner.run(running.state.store.close())
