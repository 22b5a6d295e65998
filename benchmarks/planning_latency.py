"""Times a real controller's receipts and link queries while agents on loopback offer it a whole fabric."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import grpc
from planning_fleet import REPORT_INTERVAL_NS, Clos, Fleet

from hopsteer_proto.transport import CHANNEL_OPTIONS, bearer
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import AgentServiceStub, FabricServiceStub

# Fewer agents than hosts, or this process would need more of the machine than the controller does.
QPS_PER_AGENT = 128
INTERVAL_S = REPORT_INTERVAL_NS / 1e9
QUERY_GAP_S = 0.25
LONGEST_WAIT_S = 60
WARM_UP_S = 9


class Script(NamedTuple):
    """One agent's messages, made beforehand. It follows no plan, so every pass is from a random start."""

    name: str
    first_offers: list[pb.Offer]
    offer: pb.Offer
    reports: list[pb.SummaryColumns]


@dataclass
class Latencies:
    receipts_s: list[float] = field(default_factory=list)
    queries_s: list[float] = field(default_factory=list)
    rounds: int = 0
    server_cores: float = 0.0


@cache
def _scripts(clos: Clos, reports_per_cycle: int) -> list[Script]:
    fleet = Fleet(clos, qps_per_agent=QPS_PER_AGENT, seed=1)
    return [
        Script(
            agent,
            list(fleet.first_offers(agent)),
            fleet.offer(agent),
            [fleet.report(agent, slice(part, None, reports_per_cycle)) for part in range(reports_per_cycle)],
        )
        for agent in fleet.agents
    ]


class _Load:
    def __init__(self, channel: grpc.aio.Channel, folder: Path) -> None:
        self.result = Latencies()
        self.epochs: set[int] = set()
        self.unplanned: set[str] = set()
        self._channel = channel
        self._folder = folder

    def _token(self, role: str) -> tuple[tuple[str, str], ...]:
        return bearer((self._folder / f"{role}.token").read_text().strip())

    async def run_agent(self, script: Script, phase_s: float) -> None:
        call = AgentServiceStub(self._channel).Connect(metadata=self._token("agent"))
        await call.write(pb.AgentMessage(hello=pb.Hello(name=script.name, mode="active")))
        welcome = await call.read()
        assert isinstance(welcome, pb.ControllerMessage)
        offers = script.first_offers[::-1] if welcome.welcome.makes_plans else None
        if offers:
            self.unplanned.add(script.name)
        start_s, epoch = time.monotonic() + phase_s, 0

        async def write() -> None:
            for sequence in count(1):
                await asyncio.sleep(start_s + sequence * INTERVAL_S - time.monotonic())
                columns = script.reports[sequence % len(script.reports)]
                await call.write(pb.AgentMessage(report=pb.Report(sequence=sequence, summaries=columns)))
                if offers is not None:
                    message = pb.AgentMessage(offer=offers.pop() if offers else script.offer)
                    message.offer.sequence, message.offer.plan_epoch = sequence, epoch
                    await call.write(message)

        writer = asyncio.create_task(write())
        try:
            while isinstance(reply := await call.read(), pb.ControllerMessage):
                if reply.HasField("receipt"):
                    # From when the report was due, so that a stall cannot hide by holding back the next.
                    due_s = start_s + reply.receipt.sequence * INTERVAL_S
                    self.result.receipts_s.append(time.monotonic() - due_s)
                elif reply.HasField("plan"):
                    self.epochs.add(epoch := reply.plan.epoch)
                    if len(reply.plan.assignments) == QPS_PER_AGENT:
                        self.unplanned.discard(script.name)
        finally:
            writer.cancel()

    async def run_queries(self) -> None:
        stub, token = FabricServiceStub(self._channel), self._token("operator")
        while True:
            start_s = time.monotonic()
            await stub.ListLinks(pb.ListLinksRequest(page_size=100), metadata=token)
            self.result.queries_s.append(time.monotonic() - start_s)
            await asyncio.sleep(QUERY_GAP_S)


def _cpu_s(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def _drive(address: str, folder: Path, pid: int, scripts: list[Script], duration_s: float) -> Latencies:
    async with grpc.aio.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        async with asyncio.timeout(LONGEST_WAIT_S):
            await channel.channel_ready()
        load = _Load(channel, folder)
        # Spread over the time between two receipts, so that those come evenly.
        tasks = [
            asyncio.create_task(load.run_agent(script, 4 * INTERVAL_S * index / len(scripts)))
            for index, script in enumerate(scripts)
        ]
        tasks.append(asyncio.create_task(load.run_queries()))
        await asyncio.sleep(WARM_UP_S)
        deadline_s = time.monotonic() + LONGEST_WAIT_S
        while load.unplanned and time.monotonic() < deadline_s:  # until plans cover every QP
            await asyncio.sleep(0.1)
        result, load.epochs = Latencies(), set()
        load.result, before_s = result, _cpu_s(pid)
        await asyncio.sleep(duration_s)
        load.result = Latencies()
        result.rounds, result.server_cores = len(load.epochs), (_cpu_s(pid) - before_s) / duration_s
        for task in tasks:
            if task.done():
                task.result()
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        return result


def measure_latency(clos: Clos, *, plans: bool, qp_interval_s: float, duration_s: float) -> Latencies:
    scripts = _scripts(clos, round(qp_interval_s / INTERVAL_S))
    with socket.create_server(("127.0.0.1", 0)) as sock:
        address = f"127.0.0.1:{sock.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        flags = ("--grpc", address, "--state-dir", folder, "--plan" if plans else "--no-plan")
        command = (sys.executable, "-m", "hopsteer", "controller", *flags)
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                return asyncio.run(_drive(address, Path(folder), process.pid, scripts, duration_s))
            finally:
                process.kill()
