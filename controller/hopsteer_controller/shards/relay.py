"""One stream from a shard to the leader, and the agents' streams that it carries. They end when it does."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import grpc

from hopsteer_controller.fleet import Member
from hopsteer_controller.pace import Pace
from hopsteer_controller.server.downlinks import WRITES_PER_TURN, Downlink
from hopsteer_controller.server.parts import Part, parts_of
from hopsteer_controller.server.rationing import is_shed, read_in_turn
from hopsteer_controller.server.streams import Context, EndStreamError
from hopsteer_controller.server.turnstile import Turnstile
from hopsteer_controller.shards.reducer import Reducer, is_reducible
from hopsteer_proto.transport import REPORTS_PER_RECEIPT, SLOWED_REPORTS_PER_RECEIPT
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.units import MS_NS, SECOND_NS

Call = grpc.aio.StreamStreamCall[pb.ShardMessage, pb.LeaderMessage]

_TURN_NS = 100 * MS_NS
_BATCH_BYTES = 256 << 10
# Past this much for the leader, agents are not read, and flow control holds them back.
_MAX_WAITING_BYTES = 32 << 20
# An agent asks for its whole directory in this many queries at most.
_MAX_WAITING_ANSWERS = 64
_CODES = {code.value[0]: code for code in grpc.StatusCode}


@dataclass(slots=True, eq=False)
class _Agent:
    number: int
    member: Member
    downlink: Downlink
    owned: frozenset[str] = frozenset()
    answers: int = 0
    is_admitted: asyncio.Event = field(default_factory=asyncio.Event)
    ending: asyncio.Future[EndStreamError] = field(default_factory=asyncio.Future)

    def end(self, code: grpc.StatusCode, details: str) -> None:
        if not self.ending.done():
            self.ending.set_result(EndStreamError(code, details))

    async def await_end(self) -> None:
        raise await self.ending


class Relay:
    def __init__(self, welcome: pb.ShardWelcome) -> None:
        self.pace, self.inlet = Pace(welcome.period_ms), Turnstile()
        self._welcome, self._reducer = welcome, Reducer(welcome)
        self._agents: dict[int, _Agent] = {}
        self._numbers, self._turnstile = count(1), Turnstile(WRITES_PER_TURN)
        self._events: deque[pb.AgentEvent] = deque()
        self._waiting_bytes = 0
        self._has_room = asyncio.Event()
        self._has_room.set()

    def count_agents(self) -> int:
        return len(self._agents)

    def close(self, why: str) -> None:
        for agent in self._agents.values():
            agent.end(grpc.StatusCode.UNAVAILABLE, why)

    async def hold(self, context: Context, opened: pb.StreamOpened) -> None:
        """Serves one agent. Raises EndStreamError, or DecodeError."""
        if not self._has_room.is_set():
            raise EndStreamError(
                grpc.StatusCode.UNAVAILABLE, "it is a shard, whose controller is not keeping up"
            )
        self.inlet.make_way()
        member = Member(opened.hello.name, opened.hello.boot_id, 0)
        agent = _Agent(next(self._numbers), member, Downlink(context, self._turnstile))
        self._agents[agent.number] = agent
        self._tell(pb.AgentEvent(stream=agent.number, opened=opened))
        try:
            await run_together(self._listen(agent, context), agent.await_end())
        finally:
            agent.downlink.close()
            del self._agents[agent.number]
            self._tell(pb.AgentEvent(stream=agent.number, closed=True))

    async def _listen(self, agent: _Agent, context: Context) -> None:
        await agent.is_admitted.wait()
        take, is_open = partial(self._take_all, agent), True
        while is_open and await self._has_room.wait():
            share = self._welcome.agent_time_share
            is_open = await read_in_turn(context, self.inlet, agent.member, share, take) is not None

    def _take_all(self, agent: _Agent, data: bytes) -> int:
        parts = parts_of(data)
        for part in parts:
            self._take(agent, part)
        return len(parts)

    def _take(self, agent: _Agent, part: Part) -> None:
        is_report = part.message.HasField("report")
        if is_report and is_reducible(part, agent.owned):
            self._tell(pb.AgentEvent(stream=agent.number, reduced=self._reduce(agent, part)))
        elif is_report or not is_shed(self.pace, agent.member, part, 0):
            relayed = pb.AgentMessage()
            relayed.CopyFrom(part.message)
            relayed.ClearField("riders")
            if is_report:
                relayed.report.summaries.ParseFromString(part.columns)
            self._tell(pb.AgentEvent(stream=agent.number, relayed=relayed.SerializeToString()))

    def _reduce(self, agent: _Agent, part: Part) -> pb.ReportReduced:
        member, report = agent.member, part.message.report
        if not report.sequence % (
            SLOWED_REPORTS_PER_RECEIPT if self._welcome.pace_ms else REPORTS_PER_RECEIPT
        ):
            agent.downlink.push(pb.ControllerMessage(receipt=pb.Receipt(sequence=report.sequence)))
        if not member.is_new_report(report.sequence):
            return pb.ReportReduced(sequence=report.sequence, outcome="repeated")
        if is_shed(self.pace, member, part, self._welcome.queue_bytes):
            return pb.ReportReduced(sequence=report.sequence, outcome="shed")
        return self._reducer.take(
            part, agent.owned, member.transit.sent_ns(part.message.written_ms, time.monotonic_ns())
        )

    def _tell(self, event: pb.AgentEvent) -> None:
        self._events.append(event)
        self._waiting_bytes += event.ByteSize()
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            self._has_room.clear()

    async def write(self, call: Call) -> None:
        while True:
            now_ns = time.monotonic_ns()
            # Rows go first, so that a report is counted only once the leader has what was picked from it.
            events = len(self._events)
            for message in self._reducer.messages(now_ns, _TURN_NS):
                await self._send(call, message, now_ns)
            while events:
                batch = self._next_batch(events)
                await self._send(call, batch, now_ns)
                events -= len(batch.events)
            await asyncio.sleep(_TURN_NS / SECOND_NS)

    async def _send(self, call: Call, message: pb.ShardMessage, now_ns: int) -> None:
        message.written_ms, message.is_overloaded = now_ns // MS_NS, self.pace.is_overloaded
        message.shed.update({kind: n for kind, n in (self._reducer.shed | dict(self.pace.shed)).items() if n})
        await call.write(message)

    def _next_batch(self, most: int) -> pb.ShardMessage:
        batch, size = pb.ShardMessage(), 0
        while len(batch.events) < most and size < _BATCH_BYTES:
            size += self._events[0].ByteSize()
            batch.events.append(self._events.popleft())
        self._waiting_bytes -= size
        if self._waiting_bytes <= _MAX_WAITING_BYTES:
            self._has_room.set()
        return batch

    async def read(self, call: Call) -> None:
        while isinstance(message := await call.read(), pb.LeaderMessage):
            if message.HasField("welcome"):
                self._welcome = message.welcome
                self._reducer.adopt(message.welcome)
            if message.HasField("watched"):
                self._reducer.watch(message.watched)
            for delivery in message.deliveries:
                if delivery.message.HasField("welcome"):
                    delivery.message.welcome.is_from_shard = True
                for agent in filter(None, map(self._agents.get, delivery.streams)):
                    _deliver(agent, delivery)


def _deliver(agent: _Agent, delivery: pb.AgentDelivery) -> None:
    match delivery.WhichOneof("kind"):
        case "message" if delivery.message.HasField("peer_answer"):
            agent.answers += 1
            agent.downlink.push(delivery.message, slot=agent.answers % _MAX_WAITING_ANSWERS)
        case "message":
            agent.downlink.push(delivery.message)
        case "admitted":
            agent.owned = frozenset(delivery.admitted.nic_addresses)
            if not agent.is_admitted.is_set() and delivery.admitted.HasField("last_sequence"):
                agent.member.last_sequence = delivery.admitted.last_sequence
            agent.is_admitted.set()
        case "ended":
            agent.end(_CODES.get(delivery.ended.code, grpc.StatusCode.UNKNOWN), delivery.ended.details)
