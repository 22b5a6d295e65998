"""The channel to the controller, and calls that take and give records."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from hopsteer_proto.client.controllers import UNREACHABLE, CallFailedError, Controllers
from hopsteer_proto.contract import RPCS
from hopsteer_proto.defaults import CONTROLLER_ADDRESS
from hopsteer_proto.mapping import from_message, to_message
from hopsteer_proto.transport import STANDBY, bearer, explain_failure
from hopsteer_runtime.addresses import split_grpc_targets
from hopsteer_runtime.errors import BadInputError, HopsteerError

_Answer = TypeVar("_Answer")


class ControllerError(HopsteerError):
    """The controller could not be reached, or refused the call."""

    def __init__(self, message: str, code: grpc.StatusCode) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_unreachable(self) -> bool:
        return self.code in UNREACHABLE


class BaseClient:
    def __init__(
        self,
        address: str | Sequence[str] = CONTROLLER_ADDRESS,
        *,
        token: str,
        ca_file: Path | None = None,
        cert_file: Path | None = None,
        key_file: Path | None = None,
        timeout_s: float = 5,
    ) -> None:
        try:
            addresses = split_grpc_targets(address if isinstance(address, str) else ",".join(address))
        except ValueError as error:
            raise BadInputError(f"controller address: {error}") from None
        self._controllers = Controllers(addresses, ca_file, cert_file, key_file)
        self._token = token
        self._timeout_s = timeout_s

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._controllers.close()

    def _call(self, name: str, request: object, answer: type[_Answer]) -> _Answer:
        rpc = RPCS[name]
        payload = _serialise(request, rpc.request)
        with self._explaining_errors():
            reply = self._controllers.call(rpc.path, payload, self._timeout_s, bearer(self._token))
        return from_message(answer, rpc.response.FromString(reply))

    def _pages(self, name: str, request: Any, page_kind: type[_Answer]) -> Iterator[_Answer]:
        while True:
            page: Any = self._call(name, request, page_kind)
            yield page
            if not page.next_page_token:
                return
            request = replace(request, page_token=page.next_page_token)

    def _stream(self, name: str, request: object, item: type[_Answer]) -> Generator[_Answer]:
        """It has no deadline. The channel's keepalive notices a controller that has frozen."""
        rpc = RPCS[name]
        call = self._controllers.stream(rpc.path, _serialise(request, rpc.request), bearer(self._token))
        try:
            with self._explaining_errors():
                for message in call:
                    yield from_message(item, rpc.response.FromString(message))
        finally:
            call.cancel()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise _explained({self._controllers.address: error}) from None
        except CallFailedError as error:
            raise _explained(error.failures) from None


def _explained(failures: dict[str, grpc.RpcError]) -> ControllerError:
    accounts = (
        f"the controller at {address} {_describe(error.code(), error.details())}"
        for address, error in failures.items()
    )
    code = next((error.code() for error in failures.values()), grpc.StatusCode.UNAVAILABLE)
    return ControllerError("; ".join(accounts) or "no controller answered", code)


def _serialise(request: object, kind: type[Message]) -> bytes:
    try:
        return to_message(request, kind).SerializeToString()
    except ValueError as error:  # a number out of range, or text that is not Unicode
        raise BadInputError(f"cannot send this request: {error!s:.200}") from None


def _describe(code: grpc.StatusCode, details: str | None) -> str:
    if code is grpc.StatusCode.UNIMPLEMENTED:
        return "does not know this call; it is of an older release"
    if code is grpc.StatusCode.UNAVAILABLE and str(details).startswith(STANDBY):
        return f"refused: {details}"
    if code is grpc.StatusCode.DATA_LOSS:
        return f"warns: {details}"
    return f"did not answer: {explain_failure(details)}" if code in UNREACHABLE else f"refused: {details}"
