"""A job's end of the actuator protocol. It never blocks, and never raises because of the agent."""

import errno
import json
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from hopsteer_agent.actuator import MAX_MESSAGE_BYTES, PROTOCOL_VERSION
from hopsteer_agent.defaults import ACTUATOR_SOCKET_NAME, RUN_DIR
from hopsteer_runtime.addresses import canonical_ip
from hopsteer_telemetry import QpKey

_RETRY_S = 1.0
_REGISTRATIONS_IN_FLIGHT = 32


class SteerableQp(Protocol):
    @property
    def socket(self) -> socket.socket:
        """The connected UDP socket that the QP is sent from now."""

    def set_port(self, udp_sport: int) -> None:
        """Sends from this port from now on, or raises OSError."""


class ActuatorClient:
    """Call `poll` every few milliseconds. It connects, registers, applies moves and reconnects."""

    def __init__(self, path: Path = RUN_DIR / ACTUATOR_SOCKET_NAME) -> None:
        self.registered: set[QpKey] = set()
        self.refusals: dict[QpKey, str] = {}
        self._path = path
        self._queue_pairs: dict[QpKey, tuple[SteerableQp, dict[str, object]]] = {}
        self._hears_idle: set[QpKey] = set()
        self._unsent: list[QpKey] = []
        self._removed: list[QpKey] = []
        self._acks: list[dict[str, object]] = []
        self._unanswered: set[QpKey] = set()
        self._socket: socket.socket | None = None
        self._retry_at = 0.0

    def add(
        self, target: SteerableQp, *, dest_qp: int, job: str | None = None, local_qp: int | None = None
    ) -> QpKey:
        qp = QpKey(
            canonical_ip(target.socket.getsockname()[0]),
            canonical_ip(target.socket.getpeername()[0]),
            dest_qp,
        )
        if len(json.dumps(job)) > MAX_MESSAGE_BYTES - 288:
            raise ValueError("the job label is too long")
        self._queue_pairs[qp] = (target, {"job": job, "local_qp": local_qp, "announces_idle": True})
        self._unsent.append(qp)
        return qp

    def idle(self, qp: QpKey, *, for_ms: float = 0) -> None:
        """Says that the QP has nothing in flight, and for how long if known. Keep polling meanwhile."""
        if not 0 <= for_ms <= 86_400_000:
            raise ValueError("for_ms must be from 0 to a day")
        # An agent that predates the message would take it for an error.
        if qp in self.registered and qp in self._hears_idle:
            with suppress(OSError):
                self._send({"type": "idle", "for_ms": float(for_ms)} | qp._asdict())

    def remove(self, qp: QpKey) -> None:
        del self._queue_pairs[qp]
        self.registered.discard(qp)
        self._hears_idle.discard(qp)
        self.refusals.pop(qp, None)
        if self._socket is not None:
            self._removed.append(qp)
            with suppress(OSError):  # the next poll tries again, or finds the agent gone
                self._unregister_some()

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None
        self.registered.clear()
        self._hears_idle.clear()
        self._unanswered.clear()
        self._removed.clear()
        self._acks.clear()

    def poll(self) -> None:
        try:
            if time.monotonic() >= self._retry_at:
                self._retry_at = time.monotonic() + _RETRY_S
                self._connect()
                self._unsent = list(self._queue_pairs.keys() - self.registered - self._unanswered)
            if self._socket is not None:
                with suppress(BlockingIOError):
                    self._unregister_some()
                    self._register_some()
                with suppress(BlockingIOError):
                    while self._socket is not None:
                        self._send_acks()
                        self._handle(_parse(self._socket.recv(MAX_MESSAGE_BYTES)))
        # An empty read, which means that the agent has gone, is no JSON.
        except (OSError, ValueError, KeyError):
            self.close()

    def _connect(self) -> None:
        if self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._socket.setblocking(False)
            self._socket.connect(str(self._path))
            self._send({"type": "hello", "version": PROTOCOL_VERSION})

    def _unregister_some(self) -> None:
        while self._removed:
            self._send({"type": "unregister"} | self._removed[-1]._asdict())
            self._removed.pop()

    def _register_some(self) -> None:
        while self._unsent and len(self._unanswered) < _REGISTRATIONS_IN_FLIGHT:
            qp = self._unsent.pop()
            if qp in self._queue_pairs:
                target, labels = self._queue_pairs[qp]
                try:
                    fields = {"type": "register", "udp_sport": target.socket.getsockname()[1]}
                except OSError:
                    self.refusals[qp] = "its socket is closed"
                    continue
                self._send(fields | qp._asdict() | labels, target.socket.fileno())
                self._unanswered.add(qp)

    def _handle(self, message: dict[str, Any]) -> None:
        if "dest_qp" not in message:
            return
        qp = QpKey(message["src"], message["dst"], message["dest_qp"])
        if message["type"] in ("registered", "error"):
            self._unanswered.discard(qp)
        if qp not in self._queue_pairs:
            return
        if message["type"] == "registered":
            self.registered.add(qp)
            self._hears_idle.update([qp] if message.get("announces_idle") else [])
            self.refusals.pop(qp, None)
        elif message["type"] == "error":
            self.registered.discard(qp)
            self.refusals[qp] = str(message["message"])
        elif message["type"] == "set_port":
            failure = None
            try:
                self._queue_pairs[qp][0].set_port(_checked_port(message["udp_sport"]))
            except OSError as error:
                failure = errno.errorcode.get(error.errno or 0, "EIO")
            self._acks.append({"type": "ack", "id": message["id"], "error": failure} | qp._asdict())

    def _send_acks(self) -> None:
        # Idle notices can fill the socket. They may be lost, but the agent takes a lost answer for a failure.
        with suppress(BlockingIOError):
            while self._acks:
                self._send(self._acks[0])
                del self._acks[0]

    def _send(self, message: dict[str, object], *descriptors: int) -> None:
        if self._socket is not None:
            socket.send_fds(self._socket, [json.dumps(message).encode()], descriptors)


def _parse(data: bytes) -> dict[str, Any]:
    """Raises ValueError for what no agent sends."""
    try:
        message = json.loads(data)
    except RecursionError:
        message = None
    if not isinstance(message, dict):
        raise ValueError("not a JSON object")
    if "dest_qp" in message and [type(message.get(name)) for name in QpKey._fields] != [str, str, int]:
        raise ValueError("not a QP")
    return message


def _checked_port(value: object) -> int:
    """Port 0 would have the kernel choose one."""
    if type(value) is not int or not 0 < value < 1 << 16:
        raise OSError(errno.EINVAL, "not a port")
    return value
