"""Answers `GET /metrics`, once for each connection. A web framework would double the agent's memory."""

import asyncio
import hmac
import logging
import math
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

import h11

from hopsteer_agent.settings import MetricsSettings
from hopsteer_runtime.addresses import parse_ip_endpoint
from hopsteer_runtime.credentials import read_secrets
from hopsteer_runtime.listening import accept, listen_on_tcp
from hopsteer_runtime.metrics import CONTENT_TYPE
from hopsteer_runtime.tls_files import tls_context

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 16

_MAX_CONNECTIONS_PER_S = 100
_MAX_REQUEST_BYTES = 16 * 1024
_ANSWER_WITHIN_S = 10
# However many callers there are, steering pays for one scrape in this time.
_REUSE_FOR_S = 0.5


class MetricsServer:
    def __init__(self, settings: MetricsSettings, scrape: Callable[[], Awaitable[bytes]]) -> None:
        """It binds at once, and raises HopsteerError if it cannot."""
        self._scrape = scrape
        self._tokens = read_secrets(settings.token_file) if settings.token_file else []
        cert, key = settings.tls_cert, settings.tls_key
        self._tls = tls_context(is_server=True, ca_file=None, cert_file=cert, key_file=key) if cert else None
        self._callers: list[asyncio.Task[None]] = []
        self._scraping = asyncio.Lock()
        self._scraped, self._scraped_s = (HTTPStatus.OK, b""), -math.inf
        endpoint = parse_ip_endpoint(settings.listen or "")
        self._socket = listen_on_tcp(endpoint, purpose="metrics")
        endpoint = endpoint._replace(port=self._socket.getsockname()[1])
        log.info("metrics are at http%s://%s/metrics", "s" if self._tls else "", endpoint)

    def close(self) -> None:
        self._socket.close()

    async def run(self) -> None:
        try:
            while True:
                with suppress(OSError):  # out of descriptors, or the caller has gone already
                    self._take(await accept(self._socket))
                await asyncio.sleep(1 / _MAX_CONNECTIONS_PER_S)
        finally:
            for task in self._callers:
                task.cancel()
            await asyncio.gather(*self._callers, return_exceptions=True)

    def _take(self, accepted: socket.socket) -> None:
        self._callers = [task for task in self._callers if not task.done()]
        # The oldest goes, so that callers who only connect cannot shut Prometheus out.
        if len(self._callers) >= MAX_CONNECTIONS:
            self._callers.pop(0).cancel()
        self._callers.append(asyncio.create_task(self._hold(accepted)))

    async def _hold(self, accepted: socket.socket) -> None:
        reader = asyncio.StreamReader(_MAX_REQUEST_BYTES)
        with accepted, suppress(OSError, EOFError, asyncio.LimitOverrunError, h11.ProtocolError):
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: asyncio.StreamReaderProtocol(reader), accepted, ssl=self._tls
                )
                try:
                    transport.write(await self._answer(await reader.readuntil(b"\r\n\r\n")))
                    transport.close()
                    while await reader.read(_MAX_REQUEST_BYTES):  # which ends once all is sent
                        pass
                finally:
                    transport.abort()

    async def _answer(self, head: bytes) -> bytes:
        http = h11.Connection(h11.SERVER)
        http.receive_data(head)
        request = http.next_event()
        assert isinstance(request, h11.Request)  # the head is whole, so anything else has raised
        headers = [("Content-Type", CONTENT_TYPE), ("Connection", "close")]
        if request.target.partition(b"?")[0] != b"/metrics":
            status, body = HTTPStatus.NOT_FOUND, b"the only route is /metrics\n"
        elif request.method not in (b"GET", b"HEAD"):
            status, body = HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n"
            headers.append(("Allow", "GET, HEAD"))
        elif not self._admits(dict(request.headers).get(b"authorization", b"")):
            status, body = HTTPStatus.UNAUTHORIZED, b"the token is missing, or not in metrics.token_file\n"
            headers.append(("WWW-Authenticate", "Bearer"))
        else:
            status, body = await self._latest()
        headers.append(("Content-Length", str(len(body))))
        response = h11.Response(status_code=status, reason=status.phrase, headers=headers)
        return http.send(response) + (b"" if request.method == b"HEAD" else body)

    def _admits(self, authorization: bytes) -> bool:
        scheme, _, token = authorization.partition(b" ")
        is_known = any(hmac.compare_digest(token.strip(), known.encode()) for known in self._tokens)
        return not self._tokens or (scheme.lower() == b"bearer" and is_known)

    async def _latest(self) -> tuple[HTTPStatus, bytes]:
        async with self._scraping:
            if time.monotonic() - self._scraped_s > _REUSE_FOR_S:
                try:
                    self._scraped = HTTPStatus.OK, await self._scrape()
                except Exception:
                    if self._scraped[0] is HTTPStatus.OK:  # once, and not at every scrape
                        log.exception("cannot gather the metrics")
                    self._scraped = HTTPStatus.INTERNAL_SERVER_ERROR, b"the scrape failed; the log says why\n"
                self._scraped_s = time.monotonic()
            return self._scraped
