"""The agent's end of the actuator protocol. docs/protocols.md describes it."""

import asyncio
import json
import os
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from hopsteer_agent.actuator import MAX_MESSAGE_BYTES, PROTOCOL_VERSION
from hopsteer_agent.actuator.messages import (
    JOB_MESSAGE,
    Acknowledge,
    Hello,
    Idle,
    JobMessage,
    Register,
    qp_named_in,
)
from hopsteer_agent.steering.actions import Actions, SetPort
from hopsteer_agent.steering.engine import RegistrationError, Steering
from hopsteer_agent.unix_socket import listen_on
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import QpKey
from hopsteer_telemetry.wire.frame import ROCE_PORT

MAX_CONNECTIONS = 768
MAX_CONNECTIONS_PER_USER = 256
MAX_QUEUE_PAIRS_PER_USER = 32_768
_MESSAGES_PER_TURN = 64


@dataclass(slots=True, eq=False)
class _Connection:
    sock: socket.socket
    uid: int
    greeted: bool = False
    queue_pairs: set[QpKey] = field(default_factory=set)


class ActuatorServer:
    """Any local user may connect. A registration lasts as long as its connection."""

    def __init__(self, path: Path, steering: Steering, act: Callable[[Actions], None]) -> None:
        self.counters: Counter[str] = Counter()
        self._path = path
        self._steering = steering
        self._act = act
        self._connections: set[_Connection] = set()
        self._owners: dict[QpKey, _Connection] = {}
        self._loop = asyncio.get_running_loop()
        self._listener = listen_on(path, socket.SOCK_SEQPACKET, mode=0o666)
        self._loop.add_reader(self._listener, self._accept)

    def close(self) -> None:
        for connection in list(self._connections):
            self._drop(connection)
        self._loop.remove_reader(self._listener)
        self._listener.close()
        self._path.unlink(missing_ok=True)

    def set_port(self, request: SetPort) -> None:
        if connection := self._owners.get(request.qp):
            fields = {"type": "set_port", "id": request.move_id, "udp_sport": request.udp_sport}
            self._send(connection, fields | request.qp._asdict())

    def revoke(self, qp: QpKey) -> None:
        if connection := self._owners.pop(qp, None):
            connection.queue_pairs.discard(qp)
            self._refuse(connection, "telemetry shows this QP being sent from another socket", qp)

    def _accept(self) -> None:
        try:
            sock, _ = self._listener.accept()
        except OSError:
            return
        sock.setblocking(False)
        uid = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1]
        connection = _Connection(sock, uid)
        self._connections.add(connection)
        self._loop.add_reader(sock, self._read, connection)
        if len(self._connections) > MAX_CONNECTIONS or len(self._of_user(uid)) > MAX_CONNECTIONS_PER_USER:
            self._refuse(connection, "too many connections")
            self._drop(connection)

    def _of_user(self, uid: int) -> list[_Connection]:
        return [connection for connection in self._connections if connection.uid == uid]

    def _read(self, connection: _Connection) -> None:
        for _ in range(_MESSAGES_PER_TURN):
            if connection not in self._connections:
                return
            try:
                data, descriptors, flags, _ = socket.recv_fds(connection.sock, MAX_MESSAGE_BYTES, 1)
            except BlockingIOError:
                return
            except OSError:
                data, descriptors, flags = b"", [], 0
            try:
                if not data:
                    self._drop(connection)
                elif flags & socket.MSG_TRUNC:
                    self._refuse(connection, f"a message may have {MAX_MESSAGE_BYTES} bytes at most")
                else:
                    self._handle(connection, JOB_MESSAGE.validate_json(data), descriptors)
            except ValidationError as error:
                problem = error.errors()[0]
                reason = ": ".join([*map(str, problem["loc"][1:]), problem["msg"][:200]])
                self._refuse(connection, reason, qp_named_in(data))
            finally:
                for descriptor in descriptors:
                    os.close(descriptor)

    def _handle(self, connection: _Connection, message: JobMessage, descriptors: Sequence[int]) -> None:
        now_ns = time.monotonic_ns()
        if isinstance(message, Hello) and message.version >= PROTOCOL_VERSION:
            connection.greeted = True
            self._send(connection, {"type": "hello", "version": PROTOCOL_VERSION})
        elif isinstance(message, Hello) or not connection.greeted:
            self._refuse(connection, f"start with a hello of version {PROTOCOL_VERSION} or later")
        elif isinstance(message, Register):
            self._register(connection, message, descriptors, now_ns)
        elif message.qp not in connection.queue_pairs:
            self._refuse(connection, "this connection has not registered that QP", message.qp)
        elif isinstance(message, Acknowledge):
            self._steering.acknowledge(message.qp, message.id, message.error, now_ns)
        elif isinstance(message, Idle):
            self._steering.note_idle(message.qp, round(message.for_ms * MS_NS), now_ns)
            self._act(self._steering.take_actions())  # the next tick might come too late
        else:
            self._release(connection, message.qp)

    def _register(
        self, connection: _Connection, message: Register, descriptors: Sequence[int], now_ns: int
    ) -> None:
        qp = message.qp
        try:
            _check_proof(message, descriptors)
            if qp in connection.queue_pairs:
                self._release(connection, qp)
            if (
                sum(len(other.queue_pairs) for other in self._of_user(connection.uid))
                >= MAX_QUEUE_PAIRS_PER_USER
            ):
                raise RegistrationError(f"a user may register {MAX_QUEUE_PAIRS_PER_USER:,} QPs at most")
            self._steering.register(qp, message.udp_sport, now_ns, job=message.job, local_qp=message.local_qp)
        except RegistrationError as error:
            self._refuse(connection, str(error), qp)
            return
        connection.queue_pairs.add(qp)
        self._owners[qp] = connection
        agreed = {"announces_idle": True} if message.announces_idle else {}
        self._send(connection, {"type": "registered"} | qp._asdict() | agreed)

    def _release(self, connection: _Connection, qp: QpKey) -> None:
        connection.queue_pairs.remove(qp)
        del self._owners[qp]
        self._steering.unregister(qp, time.monotonic_ns())

    def _refuse(self, connection: _Connection, reason: str, qp: QpKey | None = None) -> None:
        self.counters["refused"] += 1
        self._send(connection, {"type": "error", "message": reason} | (qp._asdict() if qp else {}))

    def _send(self, connection: _Connection, message: dict[str, object]) -> None:
        try:
            connection.sock.send(json.dumps(message).encode())
        except OSError:  # the job is gone, or has stopped reading; it can register again
            self._drop(connection)

    def _drop(self, connection: _Connection) -> None:
        if connection in self._connections:
            self._connections.remove(connection)
            for qp in list(connection.queue_pairs):
                self._release(connection, qp)
            self._loop.remove_reader(connection.sock)
            connection.sock.close()


def _check_proof(message: Register, descriptors: Sequence[int]) -> None:
    """A job shows that a QP is its own by lending the socket that the QP is sent from."""
    if not descriptors:
        raise RegistrationError("attach the QP's UDP socket to the message, as SCM_RIGHTS")
    try:
        lent = socket.socket(fileno=descriptors[0])
    except OSError:
        raise RegistrationError("the attached descriptor is not a socket") from None
    try:
        ends = (lent.getsockname()[:2], lent.getpeername()[:2]) if lent.proto == socket.IPPROTO_UDP else None
    except OSError:
        ends = None
    finally:
        lent.detach()
    if ends != ((message.src, message.udp_sport), (message.dst, ROCE_PORT)):
        raise RegistrationError(
            f"the attached socket must be UDP, bound to {message.src} port {message.udp_sport} "
            f"and connected to {message.dst} port {ROCE_PORT}"
        )
