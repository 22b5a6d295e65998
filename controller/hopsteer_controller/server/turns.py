"""A controller on etcd: it stands by, leads when it is elected, and stands by again when that ends.

Each tenure has a new `State`, read from etcd, so nothing that an earlier one believed can linger.
"""

import asyncio
import gc
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import grpc

from hopsteer_controller.access.directions import leave_directions
from hopsteer_controller.leadership.candidacy import Candidacy
from hopsteer_controller.leadership.election import member_timeout_s
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.server.listeners import Listeners, add_health
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.standby import Standby
from hopsteer_controller.server.state import State
from hopsteer_controller.store.etcd_link import EtcdLink
from hopsteer_controller.store.interface import StoreError
from hopsteer_proto.transport import SERVER_OPTIONS
from hopsteer_runtime.daemon import run_together
from hopsteer_topology.importers import Imported

log = logging.getLogger(__name__)

_Lead = Callable[[State, Callable[[], Awaitable[None]]], Awaitable[None]]


async def take_turns(
    settings: ControllerSettings, imported: Imported | None, listeners: Listeners, lead: _Lead
) -> None:
    """Runs until cancelled."""
    name = settings.etcd.name or f"{socket.gethostname()}:{settings.grpc.rpartition(':')[2]}"
    async with EtcdLink(settings.etcd, timeout_s=member_timeout_s(settings.etcd.lease_s)) as link:
        candidacy = Candidacy(link, name, settings.state_dir)
        while True:
            await _take_turn(settings, imported, listeners, lead, candidacy)
            gc.unfreeze()
            gc.collect()


async def _take_turn(
    settings: ControllerSettings,
    imported: Imported | None,
    listeners: Listeners,
    lead: _Lead,
    candidacy: Candidacy,
) -> None:
    names = LinkNames(imported.fabric) if imported else None
    async with AsyncExitStack() as standing_by:
        await standing_by.enter_async_context(_standing_by(settings, listeners, candidacy))
        office = await candidacy.win()
        tenure = office.tenure
        log.warning("leading in term %d", tenure.term)

        async def hold_office() -> None:
            state = State(settings, names, imported, tenure=tenure, shared_store=office.store)
            await lead(state, standing_by.aclose)

        async with candidacy.election.holding(office):
            try:
                await run_together(hold_office(), candidacy.follow_files(), candidacy.compact_for_ever())
            except StoreError:
                if tenure.is_held():
                    raise
        log.warning("no longer leading: %s", tenure.why_ended)


@asynccontextmanager
async def _standing_by(
    settings: ControllerSettings, listeners: Listeners, candidacy: Candidacy
) -> AsyncIterator[None]:
    standby = Standby(candidacy, settings.state_dir)
    server = grpc.aio.server(handlers=[standby], options=SERVER_OPTIONS)
    await add_health(server, None)
    listeners.bind_grpc(server)
    http = listeners.bind_http(lambda: standby)
    await server.start()
    answering = [asyncio.create_task(http.run())] if http else []
    try:
        await asyncio.sleep(0)  # so that it is running, and closes its socket when cancelled
        leave_directions(settings.state_dir, listeners.grpc_address, listeners.tls, settings.etcd.controllers)
        log.info("standing by on %s", listeners.grpc_address)
        yield
    finally:
        for task in answering:
            task.cancel()
        await asyncio.gather(server.stop(grace=None), *answering, return_exceptions=True)
