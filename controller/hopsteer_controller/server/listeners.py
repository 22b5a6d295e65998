"""The controller's two addresses, at which it answers either as the leader or as a standby."""

import logging
import socket
from contextlib import suppress
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from hopsteer_controller.access.tls import ServerTls
from hopsteer_controller.leadership.tenure import Tenure
from hopsteer_controller.rest.listener import AppLoader, HttpListener
from hopsteer_controller.server.settings import HTTP_OFF, ControllerSettings
from hopsteer_proto.contract import SERVICES
from hopsteer_proto.succession import TERM_HEADER
from hopsteer_runtime.errors import HopsteerError

log = logging.getLogger(__name__)


class Listeners:
    """A port that the kernel chose is kept, so that a change of role does not move it."""

    def __init__(self, settings: ControllerSettings) -> None:
        self.tls = settings.tls
        self.grpc_address, self._http_address = settings.grpc, settings.http
        self._needs_http = "http" in settings.model_fields_set

    def bind_grpc(self, server: grpc.aio.Server) -> None:
        self.grpc_address = bind_grpc(server, self.grpc_address, self.tls)

    def bind_http(self, load_app: AppLoader) -> HttpListener | None:
        if self._http_address == HTTP_OFF:
            return None
        context = self.tls.http_context() if self.tls else None
        try:
            listener = HttpListener(load_app, self._http_address, context)
        except HopsteerError as error:
            if self._needs_http:
                raise
            # Two controllers on one machine need differ only in --grpc and --state-dir.
            log.warning("%s; going on without REST, which --http can put elsewhere", error)
            return None
        self._http_address = listener.url.partition("://")[2]
        return listener


class Health(health.aio.HealthServicer):
    """It gives the leader's term with each answer, by which agents and clients tell who has taken over."""

    def __init__(self, tenure: Tenure | None) -> None:
        super().__init__()
        self._tenure = tenure

    async def say(self, *, is_serving: bool) -> None:
        answers = health_pb2.HealthCheckResponse
        for name in ("", *(service.full_name for service in SERVICES)):
            await self.set(name, answers.SERVING if is_serving else answers.NOT_SERVING)

    async def Check(self, request: Any, context: Any) -> Any:  # noqa: N802
        await self._tell_term(context)
        return await super().Check(request, context)

    async def Watch(self, request: Any, context: Any) -> None:  # noqa: N802
        await self._tell_term(context)
        await super().Watch(request, context)

    async def _tell_term(self, context: Any) -> None:
        if self._tenure and not self._tenure.is_held():
            await self.enter_graceful_shutdown()
        elif self._tenure and self._tenure.term:
            await context.send_initial_metadata(((TERM_HEADER, str(self._tenure.term)),))


async def add_health(server: grpc.aio.Server, tenure: Tenure | None) -> Health:
    """With no tenure, as for a standby, it starts as not serving."""
    service = Health(tenure)
    await service.say(is_serving=tenure is not None)
    health_pb2_grpc.add_HealthServicer_to_server(service, server)
    return service


def _has_listener(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as sock, suppress(OSError):
        sock.settimeout(1)
        return sock.connect_ex(path) == 0
    return False


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """gRPC gives a traceback for each answer whose caller has gone, as many have after a stall."""
    return not (record.exc_info and type(record.exc_info[1]).__name__ == "ExecuteBatchError")


def bind_grpc(server: grpc.aio.Server, address: str, tls: ServerTls | None) -> str:
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
    # gRPC would take a Unix socket away from the process that is listening on it.
    if address.startswith("unix:") and _has_listener(address.removeprefix("unix:")):
        raise HopsteerError(f"cannot listen on {address}: it is in use")
    try:
        port = (
            server.add_secure_port(address, tls.grpc_credentials())
            if tls
            else server.add_insecure_port(address)
        )
    except RuntimeError:
        raise HopsteerError(f"cannot listen on {address}: it is in use, or not this host's address") from None
    return address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"
