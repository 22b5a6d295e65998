"""A stream of reports to the controller, which answers with keys and the directory. Nothing waits for it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from random import Random
from typing import NamedTuple

import grpc

from hopsteer_agent.dialler import Dialler
from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.open_report import OpenReport
from hopsteer_agent.settings import ControllerLinkSettings
from hopsteer_proto.columns import MAX_REPORT_ROWS, to_columns
from hopsteer_proto.succession import DeposedError
from hopsteer_proto.transport import bearer, explain_failure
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
_ASK_AGAIN_NS = SECOND_NS
_REFRESH_DIRECTORY_NS = 60 * SECOND_NS
_ADDRESSES_PER_QUERY = 4096

Call = grpc.aio.StreamStreamCall[pb.AgentMessage, pb.ControllerMessage]


class _Sealed(NamedTuple):
    sequence: int
    sealed_ns: int
    report: bytes  # a sixth of the size of the message object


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
        # How the last stream to each controller ended, since the last that was welcomed.
        self._endings: dict[str, str] = {}
        self._hello = hello
        self._directory = directory
        self._on_directory_change = on_directory_change
        self._backoff = Backoff(Random(), first_s=0.25, longest_s=15)
        self._interval_ns = 500 * MS_NS
        self._open_report = OpenReport()
        self._opened_ns = time.monotonic_ns()
        self._outbox: BoundedQueue[_Sealed] = BoundedQueue(_OUTBOX_REPORTS)
        self._sequence = 0

    @property
    def counters(self) -> dict[str, int]:
        return {"reports": self._sequence, "unacknowledged": len(self._outbox), "shed": self._outbox.shed}

    def add(self, summaries: Iterable[QpSummary], now_ns: int, capture_ns: int | None = None) -> None:
        """An empty report still tells the controller that the sender is alive.

        `capture_ns` is the time now by the clock of the summaries.
        """
        self.keep(summaries, now_ns, capture_ns)
        if now_ns - self._opened_ns >= self._interval_ns:
            self._seal(now_ns, capture_ns)

    def keep(self, summaries: Iterable[QpSummary], now_ns: int, capture_ns: int | None) -> None:
        """As `add`, but it seals only a report that is full."""
        for summary in summaries:
            self._open_report.add(summary)
            if len(self._open_report) >= MAX_REPORT_ROWS:
                self._seal(now_ns, capture_ns)

    def _seal(self, now_ns: int, capture_ns: int | None) -> None:
        self._sequence += 1
        columns = to_columns(self._open_report.take(), sealed_ns=capture_ns)
        report = pb.Report(sequence=self._sequence, summaries=columns)
        if self.annex:
            self.annex(report)
        self._outbox.append(_Sealed(self._sequence, now_ns, report.SerializeToString()))
        self._opened_ns = now_ns

    async def run(self) -> None:
        while True:
            channel, token = await self._dialler.dial()
            async with channel:
                call = getattr(AgentServiceStub(channel), self._METHOD)(metadata=bearer(token))
                ending = await self._converse(call)
                self._note_break()
            address = self._succession.address
            if ending != self._endings.get(address):
                log.warning("controller %s: not connected: %s; %s", address, ending, self._MEANWHILE)
            self.state, self._endings[address] = f"not connected: {ending}", ending
            await self._succession.move_on(self._backoff.next_delay_s())

    async def _converse(self, call: Call) -> str:
        """Returns why the stream ended."""
        try:
            with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                await run_together(self._write(call), self._read(call), self._succession.await_successor())
        except DeposedError as error:
            return str(error)
        return "another controller leads" if self._succession.has_successor else await _why_ended(call)

    def _note_break(self) -> None:
        """The stream has ended."""

    def _take(self, message: pb.ControllerMessage) -> None:
        """Each message of the controller's passes here."""

    async def _write_more(self, call: Call, *, has_reported: bool) -> None:
        """A turn to send something other than reports."""

    async def _read(self, call: Call) -> None:
        async for message in call:
            changed = False
            if message.HasField("welcome"):
                if refusal := self._succession.admit(message.welcome.term):
                    raise DeposedError(refusal)
                self._endings.clear()
                log.info("controller %s: connected", self._succession.address)
                self.state = "connected"
                self._interval_ns = max(message.welcome.report_interval_ms, 10) * MS_NS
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

    async def _write(self, call: Call) -> None:
        await call.write(pb.AgentMessage(hello=self._hello))
        sent_sequence = 0
        asked: set[str] = set()
        asked_ns = refreshed_ns = 0
        while True:
            now_ns, last_sequence = time.monotonic_ns(), sent_sequence
            for sealed in [sealed for sealed in self._outbox if sealed.sequence > sent_sequence]:
                written_ns = time.monotonic_ns()
                message = pb.AgentMessage(written_ms=written_ns // MS_NS)
                message.report.ParseFromString(sealed.report)
                message.report.age_ms = (written_ns - sealed.sealed_ns) // MS_NS
                await call.write(message)
                sent_sequence = sealed.sequence
            await self._write_more(call, has_reported=sent_sequence != last_sequence)
            if now_ns - asked_ns >= _ASK_AGAIN_NS:
                asked, asked_ns = set(), now_ns
            wanted, self._directory.unknown = self._directory.unknown - asked, set()
            asked |= wanted
            if not refreshed_ns or now_ns - refreshed_ns >= _REFRESH_DIRECTORY_NS:
                wanted, refreshed_ns = wanted.union(self._directory.learned_addresses), now_ns
            addresses = iter(wanted)
            while query := list(islice(addresses, _ADDRESSES_PER_QUERY)):
                await call.write(pb.AgentMessage(peer_query=pb.PeerQuery(nic_addresses=query)))
            await asyncio.sleep(_POLL_S)


async def _why_ended(call: Call) -> str:
    if not call.done():
        return "the stream broke"
    if await call.code() is grpc.StatusCode.UNIMPLEMENTED:
        return "it is of a release that does not take this stream; upgrade it"
    return explain_failure(await call.details())
