"""The agent's one stream to the controller. Steering never waits for it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from random import Random
from typing import NamedTuple

import grpc

from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.open_report import OpenReport
from hopsteer_agent.settings import ControllerLinkSettings
from hopsteer_proto.columns import MAX_REPORT_ROWS, to_columns
from hopsteer_proto.transport import CHANNEL_OPTIONS, bearer, channel_credentials
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import AgentServiceStub
from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.bounded import BoundedQueue
from hopsteer_runtime.credentials import read_secrets
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import QpSummary

log = logging.getLogger(__name__)

_OUTBOX_REPORTS = 32
_POLL_S = 0.05
_ASK_AGAIN_NS = SECOND_NS
_REFRESH_DIRECTORY_NS = 60 * SECOND_NS
_ADDRESSES_PER_QUERY = 4096

_Call = grpc.aio.StreamStreamCall[pb.AgentMessage, pb.ControllerMessage]


class _Sealed(NamedTuple):
    sequence: int
    sealed_ns: int
    columns: bytes  # a sixth of the size of the message object


class Uplink:
    def __init__(
        self,
        settings: ControllerLinkSettings,
        hello: pb.Hello,
        directory: Directory,
        on_directory_change: Callable[[], None],
    ) -> None:
        assert settings.address
        assert settings.token_file
        self.state = "connecting"
        self._address = settings.address
        self._token = read_secrets(settings.token_file)[0]
        self._credentials = channel_credentials(settings.address, settings.ca_file)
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

    def add(self, summaries: Iterable[QpSummary], now_ns: int) -> None:
        """Call it every tick. An empty report still tells the controller that the agent is alive."""
        for summary in summaries:
            self._open_report.add(summary)
            if len(self._open_report) >= MAX_REPORT_ROWS:
                self._seal(now_ns)
        if now_ns - self._opened_ns >= self._interval_ns:
            self._seal(now_ns)

    def _seal(self, now_ns: int) -> None:
        self._sequence += 1
        columns = to_columns(self._open_report.take()).SerializeToString()
        self._outbox.append(_Sealed(self._sequence, now_ns, columns))
        self._opened_ns = now_ns

    async def run(self) -> None:
        while True:
            channel = (
                grpc.aio.secure_channel(self._address, self._credentials, CHANNEL_OPTIONS)
                if self._credentials
                else grpc.aio.insecure_channel(self._address, CHANNEL_OPTIONS)
            )
            async with channel:
                call = AgentServiceStub(channel).Connect(metadata=bearer(self._token))
                with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                    await run_together(self._write(call), self._read(call))
                state = f"not connected: {await call.details() if call.done() else 'the stream broke'}"
            if state != self.state:
                log.warning("controller %s: %s; steering goes on", self._address, state)
            self.state = state
            await asyncio.sleep(self._backoff.next_delay_s())

    async def _read(self, call: _Call) -> None:
        async for message in call:
            changed = False
            if message.HasField("welcome"):
                log.info("controller %s: connected", self._address)
                self.state = "connected"
                self._interval_ns = max(message.welcome.report_interval_ms, 10) * MS_NS
                changed = self._directory.learn(keys=message.welcome.feedback_keys)
            elif message.HasField("receipt"):
                # Only now: two agents with one name are each welcomed, then thrown off.
                self._backoff.reset()
                self._forget_through(message.receipt.sequence)
            elif message.HasField("peer_answer"):
                changed = self._directory.learn(endpoints=message.peer_answer.feedback_endpoints)
            if changed:
                self._on_directory_change()

    def _forget_through(self, sequence: int) -> None:
        self._outbox.drop_while(lambda sealed: sealed.sequence <= sequence)

    async def _write(self, call: _Call) -> None:
        await call.write(pb.AgentMessage(hello=self._hello))
        sent_sequence = 0
        asked: set[str] = set()
        asked_ns = refreshed_ns = 0
        while True:
            now_ns = time.monotonic_ns()
            for sealed in [sealed for sealed in self._outbox if sealed.sequence > sent_sequence]:
                age_ms = (time.monotonic_ns() - sealed.sealed_ns) // MS_NS
                report = pb.Report(sequence=sealed.sequence, age_ms=age_ms)
                report.summaries.ParseFromString(sealed.columns)
                await call.write(pb.AgentMessage(report=report))
                sent_sequence = sealed.sequence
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
