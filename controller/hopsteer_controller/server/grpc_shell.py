"""Serves the operations over gRPC."""

from collections import defaultdict
from contextlib import aclosing
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from hopsteer_controller.server.state import State
from hopsteer_controller.service.catalogue import OPERATIONS
from hopsteer_controller.service.errors import InvalidError, ServiceError
from hopsteer_controller.service.operation import Attempt, Operation
from hopsteer_proto.contract import RPCS
from hopsteer_proto.mapping import from_message, to_message
from hopsteer_proto.transport import CALL_HEADER, RETRY_HEADER

_Context = grpc.aio.ServicerContext[bytes, bytes]

# The message travels in a header, and clients drop a call whose headers pass 8 KiB.
_MAX_MESSAGE_BYTES = 2000
_MAX_CALL_ID = 64


def add_operations(server: grpc.aio.Server, state: State) -> None:
    handlers: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for operation in OPERATIONS:
        method = _Method(state, operation)
        handlers[RPCS[operation.rpc].service][operation.rpc] = (
            grpc.unary_stream_rpc_method_handler(method.stream)
            if operation.is_stream
            else grpc.unary_unary_rpc_method_handler(method.answer)
        )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(*pair) for pair in handlers.items()]
    )


class _Method:
    """It takes bytes, so that nothing is parsed for a caller who is not admitted."""

    def __init__(self, state: State, operation: Operation) -> None:
        self._state = state
        self._operation = operation
        self._rpc = RPCS[operation.rpc]

    async def answer(self, payload: bytes, context: _Context) -> bytes:
        try:
            caller = self._operation.admit(self._state, _authorization(context))
            answer = await self._operation.answer(self._state, caller, self._read(payload), _attempt(context))
        except ServiceError as error:
            await context.abort(error.code, _shortened(error))
        return to_message(answer, self._rpc.response).SerializeToString()

    async def stream(self, payload: bytes, context: _Context) -> None:
        authorization = _authorization(context)
        try:
            self._operation.admit(self._state, authorization)
            items = self._operation.stream(self._state, authorization, self._read(payload))
            async with aclosing(items):
                async for item in items:
                    await context.write(to_message(item, self._rpc.response).SerializeToString())
        except ServiceError as error:
            await context.abort(error.code, _shortened(error))

    def _read(self, payload: bytes) -> object:
        try:
            return from_message(self._operation.request_kind, self._rpc.request.FromString(payload))
        except DecodeError:
            raise InvalidError(f"the request is not a {self._rpc.request.DESCRIPTOR.name}") from None


def _authorization(context: _Context) -> str:
    return str(dict(context.invocation_metadata() or ()).get("authorization", ""))


def _attempt(context: _Context) -> Attempt | None:
    headers = dict(context.invocation_metadata() or ())
    call_id = str(headers.get(CALL_HEADER, ""))[:_MAX_CALL_ID]
    return Attempt(call_id, RETRY_HEADER in headers) if call_id else None


def _shortened(error: ServiceError) -> str:
    return str(error).encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
