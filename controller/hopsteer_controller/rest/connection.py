"""One HTTP connection: uvicorn's, with deadlines, so that a caller who stalls cannot hold a place."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import h11
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from hopsteer_controller.rest.app import error_body
from hopsteer_controller.service.errors import InvalidError

MAX_HEAD_BYTES = 16_384

_PATIENCE_S = 20


class Connection(H11Protocol):
    def __init__(self, config: Config, server_state: ServerState) -> None:
        super().__init__(config, server_state, {})
        self.closed = asyncio.Event()
        self._deadline: asyncio.TimerHandle | None = None

    @property
    def is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._deadline:
            self._deadline.cancel()
        self.closed.set()

    def data_received(self, data: bytes) -> None:
        # h11 bounds only a head that is incomplete, so it gets no more at a time than that bound.
        for start in range(0, len(data), MAX_HEAD_BYTES):
            if not self.transport.is_closing():
                super().data_received(data[start : start + MAX_HEAD_BYTES])

    def on_response_complete(self) -> None:
        self._start_waiting()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_waiting()

    def send_400_response(self, msg: str) -> None:
        if self.is_answering:
            self.cycle.disconnected = True
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            problem = f"the request is not HTTP/1, or its line and headers are over {MAX_HEAD_BYTES:,} bytes"
            body = error_body(InvalidError(problem)).encode()
            self.transport.write(
                b"HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n"
                b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
            )
        self.transport.close()

    def _start_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(_PATIENCE_S, self._drop_if_stalled)

    def _drop_if_stalled(self) -> None:
        if self.flow.write_paused or not self.is_answering:
            self.transport.abort()


def connection_factory(app: Callable[..., Any]) -> Callable[[], Connection]:
    config = Config(
        app,
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        h11_max_incomplete_event_size=MAX_HEAD_BYTES - 1,
    )
    config.load()
    # Its warnings are about callers' mistakes, with which anyone could fill the log.
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    server_state = ServerState()
    return lambda: Connection(config, server_state)
