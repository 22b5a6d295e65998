"""A channel to each controller, and calls that find the one that leads."""

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from hopsteer_proto.transport import (
    CALL_HEADER,
    CHANNEL_OPTIONS,
    REDIAL_OPTIONS,
    RETRY_HEADER,
    channel_credentials,
)

UNREACHABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)

# A full page of links with long names and reasons is over gRPC's default of 4 MiB.
_OPTIONS = [*CHANNEL_OPTIONS, *REDIAL_OPTIONS, ("grpc.max_receive_message_length", 64 << 20)]
# How much longer than its timeout a call may take, if there are other controllers to take over.
_TAKEOVER_S = 10
_LOOK_EVERY_S = 0.25
# A controller's server stops at each change of role, and gRPC cancels the calls that come just then.
_RETRIED = (*UNREACHABLE, grpc.StatusCode.CANCELLED)

_Metadata = tuple[tuple[str, str], ...]


class Controllers:
    """`address` is the last one found to lead."""

    def __init__(
        self, addresses: Sequence[str], ca_file: Path | None, cert_file: Path | None, key_file: Path | None
    ) -> None:
        self.address = addresses[0]
        self._channels: dict[str, Any] = {}
        for address in addresses:
            tls = channel_credentials(address, ca_file, cert_file, key_file)
            self._channels[address] = (
                grpc.secure_channel(address, tls, _OPTIONS)
                if tls
                else grpc.insecure_channel(address, _OPTIONS)
            )
        self._term = 0
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        for channel in self._channels.values():
            channel.close()

    def call(self, path: str, payload: bytes, timeout_s: float, metadata: _Metadata) -> bytes:
        """Raises CallFailedError. Every attempt bears the same ID, so a change is made only once."""
        if len(self._channels) == 1:
            try:
                return bytes(self._channels[self.address].unary_unary(path)(payload, timeout_s, metadata))
            except grpc.RpcError as error:
                raise CallFailedError({self.address: error}) from None
        metadata += ((CALL_HEADER, f"{time.time_ns():020d}{secrets.token_hex(8)}"),)
        deadline_s, failures = time.monotonic() + timeout_s + _TAKEOVER_S, {}
        retry: _Metadata = ()
        while time.monotonic() < deadline_s:
            address = self.address
            attempt = self._channels[address].unary_unary(path).future(payload, timeout_s, metadata + retry)
            retry = ((RETRY_HEADER, "1"),)
            if not self._outlasts_leader(attempt):
                try:
                    return bytes(attempt.result())
                except grpc.RpcError as error:
                    if error.code() not in _RETRIED or self._is_closed:
                        raise CallFailedError({address: error}) from None
                    failures[address] = error
                self._move_on(address, is_again=len(failures) == len(self._channels))
        raise CallFailedError(failures)

    def stream(self, path: str, payload: bytes, metadata: _Metadata) -> Any:
        if len(self._channels) > 1:
            deadline_s = time.monotonic() + _TAKEOVER_S
            while not self._find_leader(-1) and time.monotonic() < deadline_s:
                time.sleep(_LOOK_EVERY_S)
        return self._channels[self.address].unary_stream(path)(payload, None, metadata)

    def _outlasts_leader(self, attempt: Any) -> bool:
        """Waits for the answer, but cancels the call if another controller takes over meanwhile."""
        while True:
            with suppress(grpc.FutureTimeoutError):
                attempt.exception(_LOOK_EVERY_S)
                return False
            address = self.address
            if self._find_leader(self._term) and self.address != address:
                return bool(attempt.cancel())

    def _move_on(self, failed: str, *, is_again: bool) -> None:
        if is_again:
            time.sleep(_LOOK_EVERY_S)
        addresses = list(self._channels)
        self.address = addresses[(addresses.index(failed) + 1) % len(addresses)]
        self._term = 0

    def _find_leader(self, to_beat: int) -> bool:
        """Asks all at once, and takes the first that serves in a later term."""
        from grpc_health.v1 import health_pb2, health_pb2_grpc

        from hopsteer_proto.succession import term_in

        answers: SimpleQueue[Any] = SimpleQueue()
        checks = {}
        for address, channel in self._channels.items():
            stub: Any = health_pb2_grpc.HealthStub(channel)
            check = stub.Check.future(health_pb2.HealthCheckRequest(), 1)
            checks[check] = address
            check.add_done_callback(answers.put)
        with suppress(Empty):
            for _ in checks:
                check = answers.get(timeout=2 * _LOOK_EVERY_S)
                if check.exception() or check.result().status != health_pb2.HealthCheckResponse.SERVING:
                    continue
                if (term := term_in(check.initial_metadata())) > to_beat:
                    self.address, self._term = checks[check], term
                    return True
        return False


class CallFailedError(Exception):
    """`failures` has the last error from each address that was tried."""

    def __init__(self, failures: dict[str, grpc.RpcError]) -> None:
        self.failures = failures
