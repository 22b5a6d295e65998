"""The routes: one for each operation, the health check and the OpenAPI document."""

import asyncio
import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from http import HTTPStatus
from importlib.metadata import version
from itertools import chain
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from hopsteer_controller.leadership.tenure import DEPOSED
from hopsteer_controller.outputs.prometheus import scrape_controller
from hopsteer_controller.page.routes import add_page
from hopsteer_controller.rest.extension import Extension
from hopsteer_controller.rest.reading import parse_body, read_request
from hopsteer_controller.rest.schemas import Schemas, takes_body
from hopsteer_controller.server.state import State
from hopsteer_controller.service.catalogue import OPERATIONS
from hopsteer_controller.service.errors import InvalidError, NotLeadingError, ServiceError, TooLargeError
from hopsteer_controller.service.operation import READERS, Operation, admit
from hopsteer_proto.json_form import to_json
from hopsteer_runtime.metrics import CONTENT_TYPE

MAX_BODY_BYTES = 1 << 20

_BODY_WITHIN_S = 10
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def build_app(state: State, extensions: Sequence[Extension] = ()) -> FastAPI:
    health = {"status": "serving"} | ({"extensions": [e.name for e in extensions]} if extensions else {})

    async def _say_serving(http: Request) -> Response:
        if not _state_of(http).tenure.is_held():
            raise NotLeadingError(DEPOSED)
        return _json_response(_compact(health), HTTPStatus.OK)

    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(
        title="Hopsteer",
        version=version("hopsteer"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={ServiceError: _refuse, HTTPException: _refuse_route},
    )
    app.state.controller = state
    app.add_api_route("/healthz", _say_serving, operation_id="healthz", summary="Answers once serving")
    app.add_api_route("/healthz", _say_serving, methods=["HEAD"], include_in_schema=False)
    app.add_api_route("/readyz", _say_serving, methods=["GET", "HEAD"], include_in_schema=False)
    app.add_api_route("/metrics", _say_metrics, include_in_schema=False)
    add_page(app)
    schemas = Schemas()
    for operation in chain(OPERATIONS, *(extension.operations for extension in extensions)):
        app.add_api_route(
            operation.path,
            _Endpoint(operation).respond,
            methods=[operation.method],
            name=operation.function.__name__,
            operation_id=operation.rpc,
            status_code=operation.status.value,
            response_class=Response,
            openapi_extra=schemas.describe(operation),
        )
    app.openapi()["components"] = {
        "schemas": schemas.components,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    return app


def _state_of(http: Request) -> State:
    """FastAPI caches routes' functions for good, so one that held the state would keep every term's."""
    state: State = http.app.state.controller
    return state


async def _say_metrics(http: Request) -> Response:
    state = _state_of(http)
    admit(state, http.headers.get("authorization", ""), READERS)
    return Response(scrape_controller(state, await state.gauges.after(0)), 200, _HEADERS, CONTENT_TYPE)


class _Endpoint:
    """It reads the request itself: FastAPI would parse a body before it knew who sent it."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation

    async def respond(self, http: Request) -> Response:
        operation, authorization = self._operation, http.headers.get("authorization", "")
        state = _state_of(http)
        caller = operation.admit(state, authorization)
        body = parse_body(await _read_body(http)) if operation.method != "GET" else {}
        parameters = [*http.path_params.items(), *http.query_params.multi_items()]
        if takes_body(operation) and http.query_params:
            raise InvalidError("this route takes its arguments in a JSON body, and not in the query")
        # Browsers and libraries send it by themselves when they reconnect.
        if operation.is_stream and (last_id := http.headers.get("last-event-id")):
            parameters = [*(pair for pair in parameters if pair[0] != "after"), ("after", last_id)]
        request = read_request(operation.request_kind, body, parameters)
        if operation.is_stream:
            items = operation.stream(state, authorization, request)
            return _EventStream(await anext(items), items)
        answer = await operation.answer(state, caller, request)
        return _json_response(_compact(to_json(answer)), operation.status)


class _EventStream(StreamingResponse):
    """Server-sent events. The first is already in hand, so a refusal has had its own status."""

    def __init__(self, first: Any, rest: AsyncGenerator[Any]) -> None:
        self._rest = rest
        headers = _HEADERS | {"X-Accel-Buffering": "no"}
        super().__init__(self._lines(first), media_type="text/event-stream", headers=headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._rest):
            await super().__call__(scope, receive, send)

    async def _lines(self, first: Any) -> AsyncGenerator[str]:
        yield _event_text(first)
        try:
            async for event in self._rest:
                yield _event_text(event)
        except ServiceError as error:
            yield f"event: error\ndata: {error_body(error)}\n\n"


def _event_text(event: Any) -> str:
    return f"id: {event.sequence}\nevent: {event.kind}\ndata: {_compact(to_json(event))}\n\n"


async def _read_body(http: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_WITHIN_S):
            async for chunk in http.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise TooLargeError(f"the body is over the limit of {MAX_BODY_BYTES:,} bytes")
    except (TimeoutError, ClientDisconnect):
        raise InvalidError(f"the body did not arrive whole within {_BODY_WITHIN_S} s") from None
    return bytes(body)


async def _refuse(http: Request, error: ServiceError) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if error.status is HTTPStatus.UNAUTHORIZED else {}
    return _json_response(error_body(error), error.status, challenge)


async def _refuse_route(http: Request, error: HTTPException) -> Response:
    code = "not_found" if error.status_code == HTTPStatus.NOT_FOUND else "unimplemented"
    message = f"there is no route {http.method:.20} {http.scope['path']!r:.100}; /openapi.json lists them"
    # Each method is a route of its own, and Starlette names only the first route's.
    routes = [route for route in http.app.routes if route.matches(http.scope)[0] is Match.PARTIAL]
    methods = sorted({method for route in routes for method in route.methods})
    headers = {"Allow": ", ".join(methods)} if methods else {}
    return _json_response(_compact({"code": code, "message": message}), error.status_code, headers)


def error_body(error: ServiceError) -> str:
    return _compact({"code": error.code.name.lower(), "message": str(error)})


def _compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


def _json_response(text: str, status: int, headers: Mapping[str, str] | None = None) -> Response:
    return Response(text + "\n", status, {**_HEADERS, **(headers or {})}, "application/json")
