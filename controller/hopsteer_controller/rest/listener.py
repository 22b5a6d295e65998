"""Accepts HTTP connections, up to a limit, in the controller's own event loop."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hopsteer_runtime.addresses import parse_endpoint
from hopsteer_runtime.listening import accept, listen_on_tcp

if TYPE_CHECKING:
    from hopsteer_controller.rest.connection import Connection

log = logging.getLogger(__name__)

# Well under the usual limit on open files, which the agents' streams share.
MAX_CONNECTIONS = 256

_HANDSHAKE_WITHIN_S = 10

# It gives an ASGI application.
AppLoader = Callable[[], Callable[..., Any]]


class HttpListener:
    def __init__(self, load_app: AppLoader, address: str, tls: ssl.SSLContext | None) -> None:
        """It binds at once, and raises HopsteerError if it cannot."""
        self.shed = 0
        self._load_app = load_app
        self._tls = tls
        self._connections: dict[asyncio.Task[None], Connection] = {}
        endpoint = parse_endpoint(address)
        self._socket = listen_on_tcp(endpoint, purpose="HTTP")
        self.url = f"http{'s' if tls else ''}://{endpoint._replace(port=self._socket.getsockname()[1])}"

    async def run(self) -> None:
        """Runs until cancelled. If it fails, steering and gRPC go on without it."""
        try:
            await self._serve()
        except Exception:
            log.exception("REST has stopped, and needs a restart of the controller")
            await asyncio.Future()

    async def _serve(self) -> None:
        try:
            accepted = await self._accept()
            # FastAPI takes as long to load as the rest of the controller, so it waits for its first caller.
            new_connection = await asyncio.to_thread(_load, self._load_app)
            while True:
                self._take(accepted, new_connection())
                await asyncio.sleep(0)
                accepted = await self._accept()
        finally:
            self._socket.close()
            for task in self._connections:
                task.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)

    async def _accept(self) -> socket.socket:
        while True:
            try:
                return await accept(self._socket)
            except OSError:  # out of descriptors, or the caller has gone already
                await asyncio.sleep(0.1)

    def _take(self, accepted: socket.socket, connection: "Connection") -> None:
        if len(self._connections) >= MAX_CONNECTIONS and not self._make_room():
            accepted.close()
            return
        task = asyncio.create_task(self._hold(accepted, connection))
        self._connections[task] = connection
        task.add_done_callback(lambda done: self._connections.pop(done, None))

    def _make_room(self) -> bool:
        """Closes the oldest idle connection, so that callers who only connect cannot shut others out."""
        self.shed += 1
        if self.shed.bit_count() == 1:
            log.warning("HTTP is at its limit of %d connections; shed so far: %d", MAX_CONNECTIONS, self.shed)
        for task, connection in self._connections.items():
            if not connection.is_answering:
                task.cancel()
                del self._connections[task]
                return True
        return False

    async def _hold(self, accepted: socket.socket, connection: "Connection") -> None:
        with accepted, suppress(OSError):  # which covers a failed handshake
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection,
                accepted,
                ssl=self._tls,
                ssl_handshake_timeout=_HANDSHAKE_WITHIN_S if self._tls else None,
            )
            try:
                await connection.closed.wait()
            finally:
                if not connection.closed.is_set():
                    transport.abort()


def _load(load_app: AppLoader) -> Callable[[], "Connection"]:
    from hopsteer_controller.rest.connection import connection_factory

    return connection_factory(load_app())
