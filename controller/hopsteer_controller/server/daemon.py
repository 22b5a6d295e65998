"""Runs the controller: the gRPC server, and the diagnosis once a period."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.fleet import Fleet
from hopsteer_controller.link_names import LinkNames, read_topology
from hopsteer_controller.server.access import Gate
from hopsteer_controller.server.agent_service import AgentService
from hopsteer_controller.server.fabric_service import FabricService
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_proto.transport import SERVER_OPTIONS
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1 import controller_pb2_grpc as pb_grpc
from hopsteer_runtime.credentials import read_or_create_secrets
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.folders import own_folder
from hopsteer_runtime.textfile import read_text
from hopsteer_runtime.units import SECOND_NS

log = logging.getLogger(__name__)


async def serve(settings: ControllerSettings) -> None:
    """Runs until cancelled."""
    # Unix time that never steps, so that setting the clock cannot age or revive evidence.
    epoch_ns = time.time_ns() - time.monotonic_ns()

    def clock_ns() -> int:
        return epoch_ns + time.monotonic_ns()

    names = LinkNames(read_topology(settings.topology)) if settings.topology else None
    with own_folder(settings.state_dir, mode=0o700, flag="--state-dir"):
        diagnoser = Diagnoser(
            queue_bytes=settings.queue_bytes, remember_ns=settings.remember_s * SECOND_NS, names=names
        )
        server = await _build_server(settings, diagnoser, clock_ns)
        address = _listen(server, settings)
        await server.start()
        log.info("listening on %s; tokens are in %s", address, settings.state_dir)
        try:
            await _diagnose_for_ever(diagnoser, settings.period_ms / 1000, clock_ns)
        finally:
            await server.stop(grace=0.1)


async def _build_server(
    settings: ControllerSettings, diagnoser: Diagnoser, clock_ns: Callable[[], int]
) -> grpc.aio.Server:
    gate, fleet = Gate(settings.state_dir), Fleet()
    welcome = pb.Welcome(
        report_interval_ms=settings.period_ms // 2,  # so that no period misses an agent
        feedback_keys=read_or_create_secrets(settings.state_dir / "feedback.key"),
    )
    server = grpc.aio.server(options=SERVER_OPTIONS)
    pb_grpc.add_AgentServiceServicer_to_server(
        AgentService(gate, fleet, diagnoser, welcome, clock_ns), server
    )
    pb_grpc.add_FabricServiceServicer_to_server(FabricService(gate, fleet, diagnoser, clock_ns), server)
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


async def _diagnose_for_ever(diagnoser: Diagnoser, period_s: float, clock_ns: Callable[[], int]) -> None:
    announced: set[object] = set()
    shed = diagnoser.shed
    while True:
        await asyncio.sleep(period_s)
        diagnoser.close_period(clock_ns())
        active = {(f.cause, f.links, f.host_links): f for f in diagnoser.findings() if f.active}
        for key in active.keys() - announced:
            log.warning("%s", active[key].description)
        announced = set(active)
        if diagnoser.shed != shed:
            shed = diagnoser.shed
            log.warning("tables are full; shed so far: %s", shed)
