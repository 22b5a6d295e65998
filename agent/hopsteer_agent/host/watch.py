"""Keeps up with the host's ports, counters and QPs. Every read is in a thread, so none holds up steering."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from hopsteer_agent.host.devices import Port
from hopsteer_agent.host.discovery import Found, join
from hopsteer_agent.host.jobs import Owner
from hopsteer_agent.host.kernel import Kernel
from hopsteer_agent.host.port_watch import PortWatch
from hopsteer_agent.host.queue_pairs import DiscoveryError
from hopsteer_agent.host.readings import read_counters
from hopsteer_agent.host.settings import HostSettings
from hopsteer_agent.host.threads import in_thread
from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.qp_table import NOT_REGISTERED
from hopsteer_proto.census import MAX_FOUND_GROUPS, Census, FoundQps
from hopsteer_runtime.daemon import run_together
from hopsteer_telemetry import QpSummary

log = logging.getLogger(__name__)

MAX_PORTS = 256
# An inventory reads hundreds of GID files for each port.
_DISCOVERIES_PER_INVENTORY = 6
_ENTRIES_PER_TURN = 1024


class HostWatch:
    """`deliver` is called after each reading, with what it says of paths and the time."""

    def __init__(
        self,
        settings: HostSettings,
        kernel: Kernel,
        steering: Steering,
        addresses: Collection[str],
        deliver: Callable[[list[QpSummary], int], None],
    ) -> None:
        self._settings = settings
        self._kernel = kernel
        self._steering = steering
        self._addresses = addresses
        self._deliver = deliver
        self._watches: dict[str, PortWatch] = {}
        self._found: Counter[Found] = Counter()
        self._problem: str | None = None
        self.shed = {"ports": 0, "kernel_queue_pairs": 0}
        steering.newsdesk.amend_census = self._amend

    async def run(self) -> None:
        self._take_inventory(await self._kernel.read_ports())
        await run_together(self._keep_inventory(), self._keep_reading(), self._keep_discovering())

    def status(self) -> dict[str, object]:
        now_ns = time.monotonic_ns()
        return {
            "sysfs": str(self._settings.sysfs.absolute()),
            "ports": [watch.status(now_ns) for watch in self._watches.values()],
            "unregistered": [
                {"port": f.port, "pid": f.pid, "command": f.command, **f.owner._asdict()}
                | {"count": count, "not_steerable_because": f.reason}
                for f, count in self._found.most_common(MAX_FOUND_GROUPS)
            ],
            "unregistered_count": None if self._problem or not self._watches else self._found.total(),
            "discovery_problem": self._problem,
        }

    async def _keep_inventory(self) -> None:
        while True:
            await asyncio.sleep(_DISCOVERIES_PER_INVENTORY * self._settings.discover_every_ms / 1000)
            self._take_inventory(await self._kernel.read_ports(fresh_s=0))

    def _take_inventory(self, ports: list[Port]) -> None:
        before, self._watches = self._watches, {}
        self.shed["ports"] = max(self.shed["ports"], len(ports) - MAX_PORTS)
        for port in ports[:MAX_PORTS]:
            watch = before.get(port.name) or PortWatch(port, self._addresses, self._steering)
            self._watches[port.name], watch.port = watch, port
        if before.keys() != self._watches.keys():
            log.info("RDMA ports: %s", ", ".join(self._watches) or "none")

    async def _keep_reading(self) -> None:
        """A port whose driver hangs keeps one thread, and the others go on."""
        reads: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                for name in [name for name, read in reads.items() if read.done()]:
                    reads.pop(name).result()
                for name in self._watches.keys() - reads.keys():
                    reads[name] = asyncio.create_task(self._read(self._watches[name]))
                await asyncio.sleep(self._settings.counters_every_ms / 1000)
        finally:
            for read in reads.values():
                read.cancel()

    async def _read(self, watch: PortWatch) -> None:
        reading = await in_thread(partial(read_counters, watch.port))
        now_ns = time.monotonic_ns()
        self._deliver(watch.take(reading, now_ns), now_ns)

    async def _keep_discovering(self) -> None:
        while True:
            try:
                await self._discover()
                self._problem = None
            except DiscoveryError as error:
                if str(error) != self._problem:
                    log.warning("QPs cannot be listed: %s", error)
                self._found, self._problem = Counter(), str(error)
            await asyncio.sleep(self._settings.discover_every_ms / 1000)

    async def _discover(self) -> None:
        if not self._watches:
            self._found = Counter()
            return
        listing = await self._kernel.lister.fresh()
        self.shed["kernel_queue_pairs"] = max(self.shed["kernel_queue_pairs"], listing.shed)
        listed = listing.queue_pairs.values()
        owners = await self._kernel.owners_of(qp.pid for qp in listed if qp.pid)
        entries = list(self._steering.table.entries.values())
        ports = [watch.port for watch in self._watches.values()]
        discovery = await in_thread(partial(join, listed, owners, ports, (entry.qp for entry in entries)))
        self._found, nobody = discovery.found, Owner()
        for number, entry in enumerate(entries, start=1):
            job, entry.pod = discovery.owners.get(entry.qp, nobody)
            entry.job = entry.job if entry.registered else job
            if number % _ENTRIES_PER_TURN == 0:
                await asyncio.sleep(0)

    def _amend(self, census: Census, now_ns: int) -> Census:
        """On a host with RoCE ports, an address that neither they nor a QP uses is no NIC to worry about."""
        counted = {nic.address: nic for watch in self._watches.values() for nic in watch.counted(now_ns)}
        if not counted:
            return census
        senders = {item.qp.src for item in census.queue_pairs} - counted.keys()
        groups: Counter[tuple[str, Owner]] = Counter()
        for found, count in self._found.items():
            if found.reason == NOT_REGISTERED and (watch := self._watches.get(found.port)):
                groups.update({(address, found.owner): count for address in watch.addresses[:1]})
        busiest = groups.most_common(MAX_FOUND_GROUPS)
        return replace(
            census,
            nics=(*counted.values(), *(nic for nic in census.nics if nic.address in senders)),
            found=tuple(
                FoundQps(address=address, count=count, unsteerable=NOT_REGISTERED, **owner._asdict())
                for (address, owner), count in busiest
            ),
            omitted=census.omitted + groups.total() - sum(count for _, count in busiest),
        )
