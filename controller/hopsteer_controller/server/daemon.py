"""Runs the controller: the gRPC server, and the diagnosis once a period."""

import asyncio
import logging
import socket
import ssl
from contextlib import suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from hopsteer_controller.link_names import LinkNames, read_topology
from hopsteer_controller.server.agent_service import AgentService
from hopsteer_controller.server.fabric_service import FabricService
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.server.state import State
from hopsteer_proto.transport import SERVER_OPTIONS
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1 import controller_pb2_grpc as pb_grpc
from hopsteer_runtime.credentials import read_or_create_secrets
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.folders import own_folder
from hopsteer_runtime.textfile import read_text

log = logging.getLogger(__name__)


async def serve(settings: ControllerSettings) -> None:
    """Runs until cancelled."""
    names = LinkNames(read_topology(settings.topology)) if settings.topology else None
    with own_folder(settings.state_dir, mode=0o700, flag="--state-dir"):
        state = State(settings, names)
        server = await _build_server(settings, state)
        address = _listen(server, settings)
        await server.start()
        log.info("listening on %s; tokens are in %s", address, settings.state_dir)
        try:
            await run_together(
                _diagnose_for_ever(state, settings.period_ms / 1000),
                _keep_rulebook(state),
                *([state.planning.run()] if state.planning else []),
            )
        finally:
            await server.stop(grace=0.1)
            with suppress(OSError):
                await state.save_rules()


async def _build_server(settings: ControllerSettings, state: State) -> grpc.aio.Server:
    welcome = pb.Welcome(
        report_interval_ms=settings.period_ms // 2,  # so that no period misses an agent
        feedback_keys=read_or_create_secrets(settings.state_dir / "feedback.key"),
        makes_plans=settings.plan,
    )
    server = grpc.aio.server(options=SERVER_OPTIONS)
    pb_grpc.add_AgentServiceServicer_to_server(AgentService(state, welcome), server)
    pb_grpc.add_FabricServiceServicer_to_server(FabricService(state), server)
    services = [service.full_name for service in pb.DESCRIPTOR.services_by_name.values()]
    health_service = health.aio.HealthServicer()
    for name in services:
        await health_service.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return server


def _has_listener(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as sock, suppress(OSError):
        sock.settimeout(1)
        return sock.connect_ex(path) == 0
    return False


def _listen(server: grpc.aio.Server, settings: ControllerSettings) -> str:
    # gRPC would take a Unix socket away from the process that is listening on it.
    if settings.grpc.startswith("unix:") and _has_listener(settings.grpc.removeprefix("unix:")):
        raise HopsteerError(f"cannot listen on {settings.grpc}: it is in use")
    try:
        if settings.tls_cert and settings.tls_key:
            pair = (read_text(settings.tls_key).encode(), read_text(settings.tls_cert).encode())
            # gRPC would report a bad pair only as a failure to bind.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, "")
            port = server.add_secure_port(settings.grpc, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(settings.grpc)
    except ssl.SSLError:
        raise BadInputError(
            f"{settings.tls_cert} and {settings.tls_key} are not a PEM certificate and its unencrypted key"
        ) from None
    except RuntimeError:
        raise HopsteerError(
            f"cannot listen on {settings.grpc}: it is in use, or not this host's address"
        ) from None
    return (
        settings.grpc if settings.grpc.startswith("unix:") else f"{settings.grpc.rpartition(':')[0]}:{port}"
    )


async def _keep_rulebook(state: State) -> None:
    has_failed = False
    while True:
        await asyncio.sleep(1)
        state.rulebook.note_agents(state.downlinks, state.clock_ns())
        state.rulebook.forget_long_gone(state.clock_ns())
        try:
            await state.save_rules()
        except OSError as error:
            if not has_failed:
                log.error("cannot write %s: %s", state.rules_path, error.strerror)
        has_failed = not state.rulebook.is_saved


async def _diagnose_for_ever(state: State, period_s: float) -> None:
    diagnoser = state.diagnoser
    announced: set[object] = set()
    shed = diagnoser.shed
    while True:
        await asyncio.sleep(period_s)
        diagnoser.close_period(state.clock_ns())
        if state.planning:
            state.planning.start_round(diagnoser.links_to_avoid(), state.clock_ns())
        active = {(f.cause, f.links, f.host_links): f for f in diagnoser.findings() if f.active}
        for key in active.keys() - announced:
            log.warning("%s", active[key].description)
        announced = set(active)
        if diagnoser.shed != shed:
            shed = diagnoser.shed
            log.warning("tables are full; shed so far: %s", shed)
