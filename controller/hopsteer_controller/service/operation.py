"""An operation: a function of the state, the caller and a request, with its roles, its RPC and its route."""

import asyncio
import inspect
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple, get_args, get_type_hints

from hopsteer_controller.leadership.tenure import DEPOSED
from hopsteer_controller.server.access import Caller, Role
from hopsteer_controller.server.state import State
from hopsteer_controller.service.errors import (
    ForbiddenError,
    InvalidError,
    NotLeadingError,
    ServiceError,
    StorageError,
    UnauthenticatedError,
)
from hopsteer_controller.store import receipts
from hopsteer_controller.store.documents import from_document
from hopsteer_controller.store.interface import StoreError
from hopsteer_runtime.daemon import to_its_end
from hopsteer_runtime.errors import BadInputError

log = logging.getLogger(__name__)

READERS = (Role.VIEWER, Role.SCHEDULER, Role.OPERATOR)
SCHEDULERS = (Role.SCHEDULER, Role.OPERATOR)
OPERATORS = (Role.OPERATOR,)

_Function = Callable[[State, Caller, Any], Any]


class Attempt(NamedTuple):
    """Of a call that the client may send again under the same ID."""

    call_id: str
    is_retry: bool


def _require_lead(state: State) -> None:
    if not state.tenure.is_held():
        raise NotLeadingError(DEPOSED)


def admit(state: State, authorization: str, roles: Sequence[Role]) -> Caller:
    _require_lead(state)
    caller = state.gate.identify(authorization)
    if caller is None:
        raise UnauthenticatedError("the token is missing, or not this controller's")
    if caller.role not in roles:
        wanted = " or ".join(filter(None, (", ".join(roles[:-1]), roles[-1])))
        raise ForbiddenError(f"this call needs the {wanted} token")
    return caller


@dataclass(frozen=True, kw_only=True)
class Operation:
    function: _Function
    roles: Sequence[Role]
    rpc: str
    method: str
    path: str
    status: HTTPStatus
    request_kind: type
    answer_kind: type
    is_stream: bool

    def admit(self, state: State, authorization: str) -> Caller:
        """Shells call it before they read the request."""
        return admit(state, authorization, self.roles)

    async def answer(
        self, state: State, caller: Caller, request: object, attempt: Attempt | None = None
    ) -> object:
        if self.method == "GET":
            return await self._answer(state, caller, request)
        # A caller that hangs up must not leave a change half made.
        if attempt is None:
            return await to_its_end(asyncio.create_task(self._answer(state, caller, request)))
        key = f"{attempt.call_id}/{self.rpc}/{caller.name}"
        if key not in state.calls_under_way:
            with receipts.answering(key):
                running = asyncio.create_task(self._answer(state, caller, request, key * attempt.is_retry))
            state.calls_under_way[key] = running
            running.add_done_callback(lambda _: state.calls_under_way.pop(key))
        return await to_its_end(state.calls_under_way[key])

    async def stream(self, state: State, authorization: str, request: object) -> AsyncGenerator[Any]:
        """The token is checked again for each item, so revoking it ends the stream."""
        with self._as_service_errors():
            async with aclosing(self.function(state, self.admit(state, authorization), request)) as items:
                async for item in items:
                    self.admit(state, authorization)
                    yield item

    async def _answer(self, state: State, caller: Caller, request: object, receipt_key: str = "") -> object:
        try:
            with self._as_service_errors():
                if receipt_key and (receipt := await state.store.get(receipts.TABLE, receipt_key)):
                    return from_document(self.answer_kind, receipt, f"{receipts.TABLE}/{receipt_key}")
                return await self.function(state, caller, request)
        finally:
            # Whatever it would have said, another controller may know better by now.
            _require_lead(state)

    @contextmanager
    def _as_service_errors(self) -> Iterator[None]:
        try:
            yield
        except ServiceError:
            raise
        except StoreError as error:
            raise StorageError(str(error)) from None
        except BadInputError as error:
            raise InvalidError(str(error)) from None
        except Exception:
            log.exception("%s failed", self.rpc)
            raise ServiceError("the controller failed to answer; its log says why") from None


def operation(
    roles: Sequence[Role], rpc: str, route: str, *, status: HTTPStatus = HTTPStatus.OK
) -> Callable[[_Function], Operation]:
    """Declares `async def name(state, caller, request: Record) -> Record`, or a generator of records.

    `route` is as in "GET /api/v1/nodes/{node}". The function's docstring goes into the OpenAPI document.
    """
    method, path = route.split()

    def declare(function: _Function) -> Operation:
        hints, is_stream = get_type_hints(function), inspect.isasyncgenfunction(function)
        return Operation(
            function=function,
            roles=roles,
            rpc=rpc,
            method=method,
            path=path,
            status=status,
            request_kind=hints["request"],
            answer_kind=get_args(hints["return"])[0] if is_stream else hints["return"],
            is_stream=is_stream,
        )

    return declare


@contextmanager
def checking_input() -> Iterator[None]:
    """Within it, a `ValueError` is the caller's fault."""
    try:
        yield
    except ValueError as error:
        raise InvalidError(str(error)) from None
