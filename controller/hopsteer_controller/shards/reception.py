"""The leader's end of a shard's stream. Each agent behind it is treated as if it had dialled here."""

import asyncio
import logging
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import grpc

from hopsteer_controller.access import intake
from hopsteer_controller.access.keeper import RefusedError, ReplacedError
from hopsteer_controller.fleet import MAX_AGENTS
from hopsteer_controller.server.access import Role
from hopsteer_controller.server.conversation import STATUS_CODES, Conversation, check_caller, converse
from hopsteer_controller.server.state import State
from hopsteer_controller.server.streams import Context, EndStreamError, checked_hello
from hopsteer_controller.shards.deliveries import Deliveries
from hopsteer_controller.shards.roll import SHED_KINDS, Shard
from hopsteer_controller.transit import Transit
from hopsteer_controller.triage.kinds import Picks, Watch
from hopsteer_proto.columns import MalformedReportError, from_columns
from hopsteer_proto.mapping import to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.units import MS_NS

log = logging.getLogger(__name__)

_ENDINGS: tuple[type[Exception], ...] = (EndStreamError, *STATUS_CODES)
_OUTCOMES = ("ingested", "stale", "malformed", "shed")
_LONGEST_TURN_NS = 5 * MS_NS
_LOOK_EVERY_S = 0.1
# Far above any real count, and low enough that the sum over all streams still fits the contract.
_MOST_SHED = 1 << 40
# Past this many, the shard is not read until it has read its own.
_MAX_WAITING_DELIVERIES = 4 * MAX_AGENTS


@dataclass(slots=True, eq=False)
class _Relayed:
    """One agent's stream. `ending` is given the error that ends it, or `None` when the agent has gone."""

    number: int
    deliveries: Deliveries
    ending: asyncio.Future[Exception | None] = field(default_factory=asyncio.Future)
    conversation: Conversation | None = None
    granted: tuple[str, ...] | None = None

    def push(self, message: pb.ControllerMessage) -> None:
        self.deliveries.add(self.number, message, message.WhichOneof("kind"))

    def end(self, error: Exception | None) -> None:
        self.conversation = None
        if not self.ending.done():
            self.ending.set_result(error)


class Reception:
    def __init__(self, state: State, context: Context) -> None:
        self._state, self._context = state, context
        self._deliveries = Deliveries()
        self._streams: dict[int, _Relayed] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._transit = Transit()
        self._shed: Counter[str] = Counter()

    async def run(self, hello: pb.Hello) -> None:
        shard = self._state.shards.join(hello.name, self._state.clock_ns())
        log.info("shard %s connected", hello.name)
        try:
            await run_together(self._write(), self._read(hello.name, shard))
        finally:
            shard.is_connected = False
            for task in self._tasks:
                task.cancel()
            log.warning("shard %s disconnected; agents behind it: %d", hello.name, len(self._streams))

    async def _write(self) -> None:
        state, welcome, watched = self._state, None, Watch()
        while True:
            if welcome != (welcome := self._welcome()):
                await self._send(pb.LeaderMessage(welcome=welcome))
            if watched != (watched := state.diagnoser.watched):
                await self._send(pb.LeaderMessage(watched=to_message(watched, pb.WatchedLinks)))
            for message in self._deliveries.take():
                await self._send(message)
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY_S):
                    await self._deliveries.has_any.wait()

    async def _send(self, message: pb.LeaderMessage) -> None:
        try:
            await self._context.write(message.SerializeToString())
        except (grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
            raise EndStreamError(grpc.StatusCode.UNAVAILABLE, "the stream broke") from None

    def _welcome(self) -> pb.ShardWelcome:
        settings, pace = self._state.settings, self._state.pace
        return pb.ShardWelcome(
            term=self._state.tenure.term,
            period_ms=settings.period_ms,
            pace_ms=pace.interval_ns // MS_NS if pace.is_slowed else 0,
            queue_bytes=settings.queue_bytes,
            lossless=settings.lossless,
            agent_time_share=settings.access.agent_time_share,
        )

    async def _read(self, name: str, shard: Shard) -> None:
        while isinstance(data := await self._context.read(), bytes):
            if shard.is_replaced:
                raise ReplacedError(f"another shard is now called {name}")
            message, shard.heard_ns = pb.ShardMessage.FromString(data), self._state.clock_ns()
            try:
                self._take_rows(name, message, self._transit.sent_ns(message.written_ms, shard.heard_ns))
            except MalformedReportError as error:
                if not self._state.shards.shed["shard_malformed"]:
                    log.warning(
                        "shard %s sent malformed rows, and more will only be counted: %s", name, error
                    )
                self._state.shards.shed["shard_malformed"] += 1
            turn_ends_ns = time.monotonic_ns() + _LONGEST_TURN_NS
            for event in message.events:
                self._take_event(event)
                if event.HasField("opened") or time.monotonic_ns() > turn_ends_ns:
                    await asyncio.sleep(0)
                    turn_ends_ns = time.monotonic_ns() + _LONGEST_TURN_NS
            self._note_health(shard, message)
            while len(self._deliveries) > _MAX_WAITING_DELIVERIES:
                await asyncio.sleep(_LOOK_EVERY_S)

    def _take_rows(self, name: str, message: pb.ShardMessage, sent_ns: int) -> None:
        diagnoser = self._state.diagnoser
        if message.rollup:
            diagnoser.merge_rollup(name, message.rollup, sent_ns)
        if message.picked.src or message.recalled.src:
            for columns in (message.picked, message.recalled):
                intake.check_packet_counts(columns)
                intake.forget_absurd_spans(columns)
            picked, recalled = (from_columns(c, end_ns=sent_ns) for c in (message.picked, message.recalled))
            diagnoser.observe_picks(Picks(picked, recalled))
            if self._state.planning and picked:
                self._state.planning.observe(message.picked.SerializeToString())

    def _note_health(self, shard: Shard, message: pb.ShardMessage) -> None:
        shard.agents, shard.is_overloaded = len(self._streams), message.is_overloaded
        for kind in SHED_KINDS:
            if (more := min(message.shed.get(kind, 0), _MOST_SHED) - self._shed[kind]) > 0:
                self._shed[kind] += more
                self._state.shards.shed[f"shard_{kind}"] += more

    def _take_event(self, event: pb.AgentEvent) -> None:
        kind, stream = event.WhichOneof("kind"), self._streams.get(event.stream)
        if stream is None:
            if kind == "opened":
                self._open(event.stream, event.opened)
        elif kind == "closed":
            stream.end(None)
        elif conversation := stream.conversation:
            try:
                if kind == "relayed":
                    for reply in conversation.take(event.relayed):
                        self._deliveries.add(stream.number, reply)
                elif kind == "reduced":
                    _count_reduced(conversation, event.reduced)
                self._grant(stream, conversation)
            except tuple(STATUS_CODES) as error:
                stream.end(error)

    def _open(self, number: int, opened: pb.StreamOpened) -> None:
        self._streams[number] = stream = _Relayed(number, self._deliveries)
        # A part of a message keeps the whole of it in memory.
        task = asyncio.create_task(self._hold(stream, pb.StreamOpened.FromString(opened.SerializeToString())))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _hold(self, stream: _Relayed, opened: pb.StreamOpened) -> None:
        state, digest = self._state, opened.token_sha256
        certified = list(opened.certified_names) if state.settings.tls_client_ca else None
        try:
            caller, hello = (
                check_caller(state.gate.identify_agent(digest), Role.AGENT),
                checked_hello(opened.hello),
            )
            if certified == []:
                refusal = "its shard passed on no client certificate; give the shard tls_client_ca"
                log.warning("agent %s is refused: %s", hello.name, refusal)
                raise RefusedError(refusal)
            async with converse(state, hello, caller, digest, certified, stream) as stream.conversation:
                self._grant(stream, stream.conversation)
                if cause := await stream.ending:
                    raise cause
        except _ENDINGS as error:
            code = error.code if isinstance(error, EndStreamError) else STATUS_CODES[type(error)]
            self._deliveries.add(stream.number, pb.StreamEnded(code=code.value[0], details=str(error)))
        finally:
            del self._streams[stream.number]

    def _grant(self, stream: _Relayed, conversation: Conversation) -> None:
        member = conversation.member
        if member.nic_addresses is not stream.granted:
            stream.granted = member.nic_addresses
            admitted = pb.StreamAdmitted(nic_addresses=stream.granted, last_sequence=member.last_sequence)
            self._deliveries.add(stream.number, admitted, "admitted")


def _count_reduced(conversation: Conversation, reduced: pb.ReportReduced) -> None:
    conversation.note_heard()
    member = conversation.member
    if member.is_new_report(reduced.sequence) and reduced.outcome in _OUTCOMES:
        member.reports[reduced.outcome] += 1
        if reduced.untimed_rows:
            member.reports["untimed_rows"] += reduced.untimed_rows
