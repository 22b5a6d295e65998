"""A stream of reports to the controller, which answers with keys and the directory. Nothing waits for it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from itertools import islice
from random import Random
from typing import NamedTuple

import grpc

from hopsteer_agent.cadence import Cadence
from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.open_report import OpenReport
from hopsteer_agent.riders import Bundler
from hopsteer_agent.settings import ControllerLinkSettings
from hopsteer_proto.columns import MAX_REPORT_ROWS, to_columns
from hopsteer_proto.dialler import Dialler
from hopsteer_proto.transport import bearer
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import AgentServiceStub
from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.bounded import BoundedQueue
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import QpSummary

log = logging.getLogger(__name__)

_OUTBOX_REPORTS = 32
_POLL_S = 0.05
# The controller would ignore an older report.
_STALE_AFTER_NS = 10 * SECOND_NS
_ASK_AGAIN_NS = SECOND_NS
_REFRESH_DIRECTORY_NS = 60 * SECOND_NS
_ADDRESSES_PER_QUERY = 4096

Call = grpc.aio.StreamStreamCall[pb.AgentMessage, pb.ControllerMessage]


class _Sealed(NamedTuple):
    sequence: int
    sealed_ns: int
    report: bytes  # a sixth of the size of the message object
    is_urgent: bool


class ReportStream:
    """As it stands, this is a collector's stream. An agent's `Uplink` adds what steering needs."""

    _METHOD, _MEANWHILE = "Collect", "relaying goes on"

    def __init__(
        self,
        settings: ControllerLinkSettings,
        hello: pb.Hello,
        directory: Directory,
        on_directory_change: Callable[[], None],
    ) -> None:
        self.state = "connecting"
        # It may add to each report, just before that is sealed.
        self.annex: Callable[[pb.Report], None] | None = None
        self._dialler = Dialler(settings)
        self._succession = self._dialler.succession
        self._hello = hello
        self._directory = directory
        self._on_directory_change = on_directory_change
        self._backoff = Backoff(Random(), first_s=0.25, longest_s=15)
        self._cadence = Cadence(Random(), time.monotonic_ns())
        self._is_hurried = False
        self._open_report = OpenReport()
        self._outbox: BoundedQueue[_Sealed] = BoundedQueue(_OUTBOX_REPORTS)
        self._sequence = self._written_sequence = 0
        self._takes_riders = False
        self._is_behind_shard = asyncio.Event()

    @property
    def counters(self) -> dict[str, int]:
        return {"reports": self._sequence, "unacknowledged": len(self._outbox), "shed": self._outbox.shed}

    def add(self, summaries: Iterable[QpSummary], now_ns: int, capture_ns: int | None = None) -> None:
        """An empty report still tells the controller that the sender is alive.

        `capture_ns` is the time now by the clock of the summaries.
        """
        self.keep(summaries, now_ns, capture_ns)
        if self._cadence.is_routine_due(now_ns):
            self._seal(now_ns, capture_ns)
        elif (self._is_hurried or self._open_report.is_urgent) and self._cadence.may_hurry(now_ns):
            self._seal(now_ns, capture_ns, is_whole=False)

    def hurry(self) -> None:
        """Something that goes with the next report cannot wait for a routine one."""
        self._is_hurried = self._cadence.is_slowed

    def keep(self, summaries: Iterable[QpSummary], now_ns: int, capture_ns: int | None) -> None:
        """As `add`, but it seals only a report that is full."""
        for summary in summaries:
            self._open_report.add(summary, is_urgent=self._cadence.is_urgent(summary))
            if len(self._open_report) >= MAX_REPORT_ROWS:
                self._seal(now_ns, capture_ns)

    def _seal(self, now_ns: int, capture_ns: int | None, *, is_whole: bool = True) -> None:
        self._sequence += 1
        is_urgent, self._is_hurried = self._is_hurried or self._open_report.is_urgent, False
        rows = self._open_report.take() if is_whole else self._open_report.take_urgent()
        columns = to_columns(rows, sealed_ns=capture_ns)
        report = pb.Report(sequence=self._sequence, summaries=columns, is_urgent=is_urgent)
        if self.annex:
            self.annex(report)
        self._outbox.append(_Sealed(self._sequence, now_ns, report.SerializeToString(), is_urgent))
        self._cadence.note_sealed(now_ns, is_whole=is_whole)

    async def run(self) -> None:
        while True:
            channel, token = await self._dialler.dial()
            async with channel:
                call = getattr(AgentServiceStub(channel), self._METHOD)(metadata=bearer(token))
                ending = await self._dialler.converse(
                    call, self._write(call), self._read(call), self._await_successor()
                )
                self._note_break()
            self.state = f"not connected: {ending}"
            await self._dialler.move_on(
                ending, meanwhile=self._MEANWHILE, delay_s=self._backoff.next_delay_s()
            )

    async def _await_successor(self) -> None:
        self._is_behind_shard.clear()
        await run_together(self._succession.await_successor(), self._await_shard())
        if not self._succession.has_successor:
            await asyncio.Future()

    async def _await_shard(self) -> None:
        await self._is_behind_shard.wait()

    def _note_break(self) -> None:
        """The stream has ended."""

    def _take(self, message: pb.ControllerMessage) -> None:
        """Each message of the controller's passes here."""

    async def _write_more(self, call: Bundler, *, has_reported: bool) -> None:
        """A turn to send something other than reports."""

    async def _read(self, call: Call) -> None:
        async for message in call:
            changed = False
            if message.HasField("welcome"):
                self._dialler.admit(message.welcome.term)
                if self.state != "connected":  # later ones only change the pace
                    log.info("controller %s: connected", self._succession.address)
                self.state = "connected"
                self._cadence.adopt(message.welcome)
                self._takes_riders = message.welcome.takes_riders
                if message.welcome.is_from_shard:
                    self._is_behind_shard.set()
                changed = self._directory.learn(keys=message.welcome.feedback_keys)
            elif message.HasField("receipt"):
                # Only now: two agents with one name are each welcomed, then thrown off.
                self._backoff.reset()
                self._forget_through(message.receipt.sequence)
            elif message.HasField("peer_answer"):
                changed = self._directory.learn(endpoints=message.peer_answer.feedback_endpoints)
            self._take(message)
            if changed:
                self._on_directory_change()

    def _forget_through(self, sequence: int) -> None:
        self._outbox.drop_while(lambda sealed: sealed.sequence <= sequence)

    def _keep_only_urgent(self) -> None:
        """A large fleet's routine reports would hold up its return, and the next ones say the same."""
        oldest_ns = time.monotonic_ns() - _STALE_AFTER_NS
        for sealed in self._outbox.take():
            if sealed.is_urgent and sealed.sealed_ns >= oldest_ns:
                self._outbox.append(sealed)
            else:
                self._outbox.shed += sealed.sequence > self._written_sequence

    async def _write(self, call: Call) -> None:
        self._takes_riders, bundler = False, Bundler(call.write)
        await call.write(pb.AgentMessage(hello=self._hello))
        if self._cadence.is_slowed:
            self._keep_only_urgent()
        sent_sequence = 0
        asked: set[str] = set()
        asked_ns = refreshed_ns = 0
        while True:
            now_ns, last_sequence = time.monotonic_ns(), sent_sequence
            bundler.is_allowed = self._takes_riders
            for sealed in [sealed for sealed in self._outbox if sealed.sequence > sent_sequence]:
                written_ns = time.monotonic_ns()
                message = pb.AgentMessage(written_ms=written_ns // MS_NS)
                message.report.ParseFromString(sealed.report)
                message.report.age_ms = (written_ns - sealed.sealed_ns) // MS_NS
                await bundler.flush()
                await bundler.write(message)
                sent_sequence = self._written_sequence = sealed.sequence
            has_reported = sent_sequence != last_sequence
            await self._write_more(bundler, has_reported=has_reported)
            if now_ns - asked_ns >= _ASK_AGAIN_NS:
                asked, asked_ns = set(), now_ns
            wanted, self._directory.unknown = self._directory.unknown - asked, set()
            asked |= wanted
            if not refreshed_ns or (has_reported and now_ns - refreshed_ns >= _REFRESH_DIRECTORY_NS):
                wanted, refreshed_ns = wanted.union(self._directory.learned_addresses), now_ns
            addresses = iter(wanted)
            while query := list(islice(addresses, _ADDRESSES_PER_QUERY)):
                await bundler.write(pb.AgentMessage(peer_query=pb.PeerQuery(nic_addresses=query)))
            await bundler.flush()
            await asyncio.sleep(_POLL_S)
