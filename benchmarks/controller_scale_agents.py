"""Scripted agents, each with a connection and a stream of its own. In shadow mode, they offer nothing."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import Any

import grpc
from controller_scale_load import INTERVAL_S, URGENT_PER_INTERVAL, Load

from hopsteer_proto.census import CENSUS_EVERY_REPORTS
from hopsteer_proto.transport import CHANNEL_OPTIONS, bearer
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.units import MS_NS

_METHOD = "/hopsteer.v1.AgentService/Connect"
_NEWS_EVERY_S = 30


def _field(message: Any, name: str, payload: bytes) -> bytes:
    """A field that holds an already serialized message."""
    head, length = bytearray([message.DESCRIPTOR.fields_by_name[name].number << 3 | 2]), len(payload)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + payload


def _census_and_query(census: pb.Census) -> list[bytes]:
    """An agent also asks again, about as often, where its peers listen."""
    query = pb.PeerQuery(nic_addresses={item.queue_pair.dst for item in census.queue_pairs})
    return [
        pb.AgentMessage(census=census).SerializeToString(),
        pb.AgentMessage(peer_query=query).SerializeToString(),
    ]


class Agents:
    """Host `h` dials `targets[h * len(targets) // hosts]`."""

    def __init__(self, load: Load) -> None:
        self.sent: Counter[str] = Counter()
        self.reporting: set[int] = set()
        self.is_paused = self.has_trouble = False
        self._load, self._rng = load, Random(2)
        self._censuses = [_census_and_query(load.census(host)) for host in range(load.hosts)]
        self._sequences = [0] * load.hosts

    async def run(self, targets: Sequence[str], token: str, tls: grpc.ChannelCredentials | None) -> None:
        """Runs until cancelled."""
        hosts = self._load.hosts
        self.sent, self.reporting, self._sequences = Counter(), set(), [0] * hosts
        self.is_paused = self.has_trouble = False
        await run_together(
            *(self._dial(h, targets[h * len(targets) // hosts], token, tls) for h in range(hosts))
        )

    async def _dial(self, host: int, target: str, token: str, tls: grpc.ChannelCredentials | None) -> None:
        backoff = Backoff(self._rng, first_s=0.25, longest_s=15)
        await asyncio.sleep(self._rng.uniform(0, INTERVAL_S))
        while True:
            async with (
                grpc.aio.secure_channel(target, tls, CHANNEL_OPTIONS)
                if tls
                else grpc.aio.insecure_channel(target, CHANNEL_OPTIONS)
            ) as channel:
                call: Any = channel.stream_stream(_METHOD)(metadata=bearer(token))
                with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                    await self._converse(host, call, backoff)
            self.reporting.discard(host)
            self.sent["breaks"] += 1
            await asyncio.sleep(backoff.next_delay_s())

    async def _converse(self, host: int, call: Any, backoff: Backoff) -> None:
        hello = pb.Hello(
            name=self._load.fabric.hosts[host],
            boot_id=1,
            mode="shadow",
            nic_addresses=self._load.addresses(host),
            feedback_endpoint=f"{self._load.addresses(host)[0]}:7472",
        )
        await call.write(pb.AgentMessage(hello=hello).SerializeToString())
        if first := await call.read():
            welcome = pb.ControllerMessage.FromString(first).welcome
            backoff.reset()
            await run_together(self._read(call, welcome), self._write(host, call, welcome))

    async def _read(self, call: Any, welcome: pb.Welcome) -> None:
        while data := await call.read():
            message = pb.ControllerMessage.FromString(data)
            self.sent[f"got_{message.WhichOneof('kind')}"] += 1
            if message.HasField("welcome"):
                welcome.CopyFrom(message.welcome)

    async def _write(self, host: int, call: Any, welcome: pb.Welcome) -> None:
        await call.write(pb.AgentMessage(obeyed=pb.Orders()).SerializeToString())
        self.reporting.add(host)
        began_s, phase = time.monotonic(), self._rng.random()
        due_s = began_s + self._rng.uniform(0, INTERVAL_S)
        states = [pb.NicState(address=nic, speed_bps=400e9) for nic in self._load.addresses(host)]
        news = pb.AgentMessage(news=pb.HostNews(nics=states)).SerializeToString()
        # Both fall due at a time of the host's own, as in a fleet that has run for a while.
        news_s, census_s = began_s + phase * _NEWS_EVERY_S, None
        turns = URGENT_PER_INTERVAL if host in self._load.troubled_hosts else 1
        for turn in itertools.count():
            await asyncio.sleep(due_s + turn * INTERVAL_S / turns - time.monotonic())
            if self.is_paused:
                continue
            if turn % turns:
                if self.has_trouble:
                    await call.write(self._report(host, is_routine=False))
                continue
            now_s, riders = time.monotonic(), []
            census_every_s = welcome.census_interval_ms / 1000 or CENSUS_EVERY_REPORTS * INTERVAL_S
            census_s = census_s or now_s + (phase - 0.5 * INTERVAL_S / census_every_s) * census_every_s
            if now_s >= census_s:
                census_s += max(census_every_s, CENSUS_EVERY_REPORTS * INTERVAL_S)
                riders += self._censuses[host]
                self.sent["censuses"] += 1
            if now_s >= news_s:
                news_s += _NEWS_EVERY_S
                riders.append(news)
            report = self._report(host, is_routine=True)
            if welcome.takes_riders:
                await call.write(report + b"".join(_field(pb.AgentMessage, "riders", r) for r in riders))
            else:
                for message in (report, *riders):
                    await call.write(message)

    def _report(self, host: int, *, is_routine: bool) -> bytes:
        self._sequences[host] += 1
        self.sent["reports"] += 1
        is_hit = self.has_trouble and host in self._load.troubled_hosts
        columns = (
            self._load.troubled_columns(host, is_routine=is_routine)
            if is_hit
            else self._load.calm_columns(host)
        )
        self.sent["bytes" if is_routine else "urgent"] += len(columns) if is_routine else 1
        report = pb.Report(sequence=self._sequences[host], is_urgent=is_hit).SerializeToString()
        clock = pb.AgentMessage(written_ms=time.monotonic_ns() // MS_NS).SerializeToString()
        return clock + _field(pb.AgentMessage, "report", report + _field(pb.Report, "summaries", columns))
