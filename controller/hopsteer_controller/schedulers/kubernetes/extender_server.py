"""The extender's protocol, over HTTP. Any status but 200 has an `ignorable` scheduler go on without us."""

import asyncio
import json
import logging
import socket
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hopsteer_controller.schedulers.kubernetes.resources import Json
from hopsteer_controller.schedulers.kubernetes.settings import ExtenderSettings
from hopsteer_controller.schedulers.kubernetes.usher import Usher
from hopsteer_runtime.addresses import parse_endpoint
from hopsteer_runtime.listening import listen_on_tcp
from hopsteer_runtime.tls_files import tls_context

# Room for 8,192 whole Nodes of 32 KiB. Their names alone take under 1 MiB.
MAX_BODY_BYTES = 256 << 20

_BODY_WITHIN_S = 10
# A scheduler makes one call at a time, so this is a bound on memory and not on speed.
_MAX_BODIES = 4


class _Call:
    """Go reads keys in any case, so senders differ. `items` is `None` if only names were sent."""

    def __init__(self, body: bytes | bytearray) -> None:
        try:
            fields = {key.lower(): value for key, value in json.loads(body).items()}
            self.pod: Json = fields["pod"]
            self.items: list[Json] | None = None
            if fields.get("nodenames") is None:
                self.items = fields["nodes"].get("items") or []
                fields["nodenames"] = [item["metadata"]["name"] for item in self.items]
            self.names: list[str] = fields["nodenames"]
        except (LookupError, TypeError, AttributeError, RecursionError):
            raise ValueError("it needs a Pod, and NodeNames or Nodes") from None
        if not (isinstance(self.names, list) and all(isinstance(name, str) for name in self.names)):
            raise ValueError("its nodes' names are not a list of strings")


def _filter(usher: Usher, call: _Call) -> Json:
    """A reply in the other form, or with neither, would reject every node."""
    refused = usher.refusals(call.pod, call.names)
    if call.items is None:
        kept: Json = {"NodeNames": [name for name in call.names if name not in refused]}
    else:
        kept = {"Nodes": {"items": [item for item in call.items if item["metadata"]["name"] not in refused]}}
    # Unresolvable, because evicting other pods would not change our answer.
    return kept | {"FailedNodes": {}, "FailedAndUnresolvableNodes": refused, "Error": ""}


def _prioritize(usher: Usher, call: _Call) -> list[Json]:
    scores = usher.scores(call.pod, call.names)
    return [{"Host": name, "Score": scores.get(name, 0)} for name in call.names]


def _build_app(usher: Usher) -> Starlette:
    places = asyncio.Semaphore(_MAX_BODIES)

    def route(path: str, verb: Callable[[Usher, _Call], Any]) -> Route:
        async def respond(request: Request) -> Response:
            try:
                async with asyncio.timeout(_BODY_WITHIN_S), places:
                    if (body := await _read_body(request)) is None:
                        return _error(
                            413, f"the body is over {MAX_BODY_BYTES >> 20} MiB; set nodeCacheCapable"
                        )
                    reply = await asyncio.to_thread(lambda: json.dumps(verb(usher, _Call(body))))
                    return Response(reply, media_type="application/json")
            except (TimeoutError, ClientDisconnect):
                return _error(408, "the request took too long")
            except ValueError as error:
                return _error(400, f"not an extender's request: {error!s:.200}")
            # Parts of a pod are kept as they came, so one of the wrong shape may show at any step.
            except (LookupError, TypeError, AttributeError, RecursionError) as error:
                return _error(400, f"not an extender's request: cannot read its Pod: {error!r:.200}")

        return Route(path, respond, methods=["POST"])

    alive = Route("/healthz", JSONResponse({"status": "ok"}), methods=["GET"])
    return Starlette(routes=[route("/filter", _filter), route("/prioritize", _prioritize), alive])


async def _read_body(request: Request) -> bytearray | None:
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return body


def _error(status: int, text: str) -> Response:
    return Response(json.dumps({"Error": text}), status, {"Connection": "close"}, "application/json")


class ExtenderServer:
    def __init__(self, settings: ExtenderSettings, usher: Usher) -> None:
        """It binds at once, and raises HopsteerError if it cannot."""
        config = uvicorn.Config(
            _build_app(usher),
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=120,  # longer than Go keeps an idle connection, so that it closes first
            timeout_graceful_shutdown=1,
        )
        config.load()
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
        if settings.tls_cert:
            config.ssl = tls_context(
                is_server=True,
                ca_file=settings.tls_client_ca,
                cert_file=settings.tls_cert,
                key_file=settings.tls_key,
            )
        self._server = uvicorn.Server(config)
        endpoint = parse_endpoint(settings.listen)
        self._socket = listen_on_tcp(endpoint, purpose="the extender")
        # Accepted sockets inherit it. Without it, each reply's body would wait 40 ms behind its head.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = self._socket.getsockname()[1]
        self.url = f"http{'s' if settings.tls_cert else ''}://{endpoint._replace(port=port)}"

    def serve(self) -> None:
        """Call it off the main thread, where uvicorn leaves the signals alone."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
