"""The processes under test: a controller with any shards, or a bare gRPC server for comparison."""

import asyncio
import os
import re
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import httpx

from hopsteer_proto.transport import SERVER_OPTIONS, SLOWED_REPORTS_PER_RECEIPT
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.descriptors import raise_descriptor_limit
from hopsteer_sim.processes import Processes
from hopsteer_topology import Fabric, format_topology

_HOPSTEER = (sys.executable, "-m", "hopsteer")
_CORES = sorted(os.sched_getaffinity(0))


def leave_half_the_cores() -> None:
    """Real agents run elsewhere, and would not keep taking the controller's core and caches from it."""
    os.sched_setaffinity(0, _CORES[len(_CORES) // 2 :])


class Use(NamedTuple):
    cpu_s: float
    peak_mb: float


def use_of(pid: int) -> Use:
    """With its children's, so the planner counts."""
    stat = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    uses = [Use(sum(map(int, stat[11:15])) / os.sysconf("SC_CLK_TCK"), int(peak[1]) * 1024e-6 if peak else 0)]
    for child in _children_of(pid):
        with suppress(OSError):  # it has just ended
            uses.append(use_of(child))
    return Use(*map(sum, zip(*uses, strict=True)))


def _children_of(pid: int) -> list[int]:
    children = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(path.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(int(path.parent.name))
        except OSError:  # it has just ended
            continue
    return children


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Site:
    def __init__(self, folder: Path, *, fabric: Fabric | None, tls: bool, shards: int) -> None:
        self.processes, self.pids = Processes(folder), dict[str, int]()
        self.address, self._http = _free_address(), _free_address()
        self.shards = {f"shard{number}": _free_address() for number in range(shards)}
        self._folder, self._state = folder, folder / "state"
        self._flags = ["--state-dir", str(self._state), "--grpc", self.address, "--http", self._http]
        self._tls_flags: list[str] = []
        self.ca_file = self._state / "ca.pem" if tls else None
        if fabric:
            (folder / "topology.json").write_text("".join(format_topology(fabric)))
            self._flags += ["--topology", str(folder / "topology.json")]
        if tls:
            command = [*_HOPSTEER, "credentials", "tls", "127.0.0.1", "--state-dir", str(self._state)]
            subprocess.run(command, check=True, capture_output=True)
            self._tls_flags = ["--tls-cert", f"{self._state}/controller.pem"]
            self._tls_flags += ["--tls-key", f"{self._state}/controller.key"]

    @property
    def url(self) -> str:
        return f"{'https' if self.ca_file else 'http'}://{self._http}"

    def token(self, role: str) -> str:
        return (self._state / f"{role}.token").read_text().strip()

    def start_controller(self) -> None:
        self._start("controller", [*_HOPSTEER, "controller", *self._flags, *self._tls_flags])

    def start_shards(self) -> None:
        flags = ["--controller", self.address, "--token-file", f"{self._state}/shard.token", *self._tls_flags]
        flags += ["--ca-file", str(self.ca_file)] if self.ca_file else []
        for name, address in self.shards.items():
            self._start(name, [*_HOPSTEER, "shard", "--name", name, "--grpc", address, *flags])

    def start_bare(self) -> None:
        self._start("controller", [sys.executable, __file__, self.address])

    def _start(self, name: str, command: list[str]) -> None:
        anywhere = ["taskset", "--cpu-list", ",".join(map(str, _CORES))]
        command = ["env", "-u", "GRPC_ENABLE_FORK_SUPPORT", *anywhere, *command]
        self.pids[name] = self.processes.start(name, command).pid
        while "listening on" not in self.log(name):
            self.processes.check()
            time.sleep(0.05)

    def log(self, name: str) -> str:
        return (self._folder / f"{name}.log").read_text()


def rest_client(url: str, token: str, ca_file: Path | None) -> httpx.Client:
    verify = ssl.create_default_context(cafile=ca_file) if ca_file else False
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(
        base_url=f"{url}/api/v1", headers=headers, verify=verify, timeout=120, trust_env=False
    )


async def _only_parse(messages: AsyncIterator[pb.AgentMessage], context: Any) -> None:
    """It acknowledges as the controller does."""
    await context.write(pb.ControllerMessage(welcome={"takes_riders": True, "census_interval_ms": 60_000}))
    async for message in messages:
        if message.HasField("report") and not message.report.sequence % SLOWED_REPORTS_PER_RECEIPT:
            await context.write(pb.ControllerMessage(receipt={"sequence": message.report.sequence}))


async def _serve_bare(address: str) -> None:
    raise_descriptor_limit()
    server = grpc.aio.server(options=SERVER_OPTIONS)
    handler: Any = grpc.stream_stream_rpc_method_handler(
        _only_parse, pb.AgentMessage.FromString, pb.ControllerMessage.SerializeToString
    )
    service = grpc.method_handlers_generic_handler("hopsteer.v1.AgentService", {"Connect": handler})
    server.add_generic_rpc_handlers([service])
    server.add_insecure_port(address)
    await server.start()
    print(f"listening on {address}", file=sys.stderr, flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(_serve_bare(sys.argv[1]))
