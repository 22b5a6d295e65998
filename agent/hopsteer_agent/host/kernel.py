"""Questions to the kernel about a job's claims, answered without holding up the event loop."""

import asyncio
import time
from collections.abc import Iterable
from functools import partial

from hopsteer_agent.host import jobs
from hopsteer_agent.host.devices import Port, read_ports
from hopsteer_agent.host.jobs import Owner
from hopsteer_agent.host.queue_pairs import DiscoveryError, KernelQp, Lister, list_queue_pairs
from hopsteer_agent.host.settings import HostSettings
from hopsteer_agent.host.threads import in_thread

_PORTS_FRESH_S = 1.0
_OWNERS_AT_ONCE = 8


class NotOwnedError(Exception):
    """The kernel does not bear a claim out. The message may go back to the job."""


class Kernel:
    """`ports` is the latest inventory."""

    def __init__(self, settings: HostSettings) -> None:
        self.ports: list[Port] = []
        self.lister = Lister(partial(list_queue_pairs, settings.rdma_command))
        self._settings = settings
        self._ports_turn = asyncio.Lock()
        self._ports_read_s = -_PORTS_FRESH_S
        self._owner_turns = asyncio.Semaphore(_OWNERS_AT_ONCE)

    async def read_ports(self, *, fresh_s: float = _PORTS_FRESH_S) -> list[Port]:
        async with self._ports_turn:
            if time.monotonic() - self._ports_read_s >= fresh_s:
                self.ports = await in_thread(partial(read_ports, self._settings.sysfs))
                self._ports_read_s = time.monotonic()
        return self.ports

    async def owner_of(self, pid: int) -> Owner:
        return (await self.owners_of([pid]))[pid]

    async def owners_of(self, pids: Iterable[int]) -> dict[int, Owner]:
        proc, pod_logs = self._settings.proc, self._settings.pod_logs
        async with self._owner_turns:
            return await in_thread(lambda: {pid: jobs.owner_of(pid, proc, pod_logs) for pid in set(pids)})

    async def check_claim(
        self, pid: int, *, device: str, local_qp: int, remote_qp: int, src: str
    ) -> KernelQp:
        """Raises NotOwnedError. The kernel does not tell a QP's peer address or source port."""
        try:
            qp = (await self.lister.fresh()).queue_pairs.get((device, local_qp))
        except DiscoveryError as error:
            raise NotOwnedError(f"the agent cannot check who owns the QP: {error}") from None
        if qp is None or qp.pid is None or not jobs.is_thread_of(qp.pid, pid, self._settings.proc):
            raise NotOwnedError(f"the kernel does not list QP {local_qp} of {device:.64} as this process's")
        if qp.remote_qp != remote_qp:
            raise NotOwnedError(f"the kernel does not list QP {local_qp} as connected to QP {remote_qp}")
        if not self._sends_from(qp, src):
            await self.read_ports()
        if not self._sends_from(qp, src):
            raise NotOwnedError(f"{src} is not a RoCEv2 address of {device}")
        return qp

    def _sends_from(self, qp: KernelQp, address: str) -> bool:
        return any(
            p.device == qp.device and qp.port in (None, p.number) and p.gid_of(address) for p in self.ports
        )
