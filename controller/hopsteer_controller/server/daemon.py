"""Runs the controller: its parts, its two listeners, and the work of each period."""

import asyncio
import gc
import logging
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any

import grpc
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection

from hopsteer_controller.access.directions import leave_directions
from hopsteer_controller.access.register_file import ETCD_FILE
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.rest.extension import Extension
from hopsteer_controller.server.agent_service import add_agent_service
from hopsteer_controller.server.grpc_shell import add_operations
from hopsteer_controller.server.listeners import Listeners, add_health
from hopsteer_controller.server.periods import Periods
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_controller.server.wakeups import batch_wakeups
from hopsteer_controller.topology_files import load_topology
from hopsteer_proto.contract import SERVICES
from hopsteer_proto.transport import SERVER_OPTIONS
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.credentials import read_or_create_secrets
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.descriptors import raise_descriptor_limit
from hopsteer_runtime.folders import own_folder

log = logging.getLogger(__name__)

# The loop lets go of the interpreter for each message. A busy thread would then keep it for 5 ms.
_SWITCH_EVERY_S = 0.0002


async def serve(
    settings: ControllerSettings,
    *,
    extensions: Sequence[Extension] = (),
    on_serving: Callable[[str, str | None], None] = lambda grpc_address, http_url: None,
) -> None:
    """Runs until cancelled."""
    imported = load_topology(settings.topology) if settings.topology else None
    for note in imported.notes if imported else ():
        log.warning("%s", note)
    raise_descriptor_limit()
    batch_wakeups()
    sys.setswitchinterval(_SWITCH_EVERY_S)
    listeners = Listeners(settings)

    async def lead(state: State, make_way: Callable[[], Awaitable[None]] | None = None) -> None:
        await _lead(state, listeners, extensions, on_serving, make_way)

    with own_folder(settings.state_dir, mode=0o700, flag="--state-dir"):
        if settings.etcd.endpoints:
            from hopsteer_controller.server.turns import take_turns

            await take_turns(settings, imported, listeners, lead)
            return
        if (membership := settings.state_dir / ETCD_FILE).exists():
            log.warning("this controller last ran on etcd; the isolations and rules made there are not here")
            membership.unlink()
        await lead(State(settings, LinkNames(imported.fabric) if imported else None, imported))


async def _lead(
    state: State,
    listeners: Listeners,
    extensions: Sequence[Extension],
    on_serving: Callable[[str, str | None], None],
    make_way: Callable[[], Awaitable[None]] | None,
) -> None:
    """Returns when the tenure ends. `make_way` frees the addresses, at which a standby answers until then."""
    settings = state.settings

    def load_app() -> Callable[..., Any]:
        from hopsteer_controller.rest.app import build_app

        return build_app(state, extensions)

    async with AsyncExitStack() as stack:
        stack.push_async_callback(state.store.close)
        server = await _build_server(settings, state)
        for part in state.parts:
            await part.start()
            stack.push_async_callback(part.stop)
        # Listing a large topology's links takes seconds, in which a lease must still be renewed.
        await asyncio.to_thread(state.diagnoser.links)
        # So would each search for cycles among them.
        gc.freeze()
        if make_way:
            await make_way()
        listeners.bind_grpc(server)
        address, http = listeners.grpc_address, listeners.bind_http(load_app)
        await server.start()
        stack.push_async_callback(server.stop, grace=0.1)
        leave_directions(settings.state_dir, address, listeners.tls, settings.etcd.controllers)
        if http:
            log.info("REST is at %s", http.url)
        log.info("listening on %s; tokens are in %s", address, settings.state_dir)
        on_serving(address, http.url if http else None)
        jobs = (job.run() for job in (state.planning, http) if job)
        await run_together(Periods(state).run(), state.tenure.ended(), *jobs)


async def _build_server(settings: ControllerSettings, state: State) -> grpc.aio.Server:
    welcome = pb.Welcome(
        feedback_keys=read_or_create_secrets(settings.state_dir / "feedback.key"),
        makes_plans=settings.plan,
        term=state.tenure.term,
    )
    server = grpc.aio.server(options=SERVER_OPTIONS)
    state.pacer.introduce(welcome)
    add_agent_service(server, state)
    add_operations(server, state)
    services = [service.full_name for service in SERVICES]
    await add_health(server, state.tenure)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return server
