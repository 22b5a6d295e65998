"""The agent's end of the actuator protocol. docs/protocols.md describes it."""

import asyncio
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from hopsteer_agent.actuator import MAX_MESSAGE_BYTES, PROTOCOL_VERSION
from hopsteer_agent.actuator.advisor import Advisor
from hopsteer_agent.actuator.connection import Connection
from hopsteer_agent.actuator.messages import (
    JOB_MESSAGE,
    Acknowledge,
    Hello,
    Idle,
    JobMessage,
    Register,
    RegisterVerbs,
    Unregister,
    qp_named_in,
)
from hopsteer_agent.actuator.proofs import VerbsProof, check_socket
from hopsteer_agent.actuator.registrar import Registrar
from hopsteer_agent.host.kernel import Kernel
from hopsteer_agent.steering.actions import Actions, SetPort
from hopsteer_agent.steering.engine import RegistrationError, Steering
from hopsteer_agent.unix_socket import listen_on
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import QpKey

MAX_CONNECTIONS = 768
MAX_CONNECTIONS_PER_USER = 256
MAX_PENDING_PER_CONNECTION = 256
_MESSAGES_PER_TURN = 64
_ADVISE_EVERY_S = 0.1


class _Shim(NamedTuple):
    """A connection that speaks for verbs QPs. Its job's label may take a while to find."""

    proof: VerbsProof
    job: asyncio.Task[str | None]


class ActuatorServer:
    """Any local user may connect. A registration lasts as long as its connection.

    Without a `kernel` to vouch for them, it takes no verbs QPs.
    """

    def __init__(
        self, path: Path, steering: Steering, act: Callable[[Actions], None], kernel: Kernel | None = None
    ) -> None:
        self.counters: Counter[str] = Counter()
        self._path = path
        self._steering = steering
        self._act = act
        self._connections: set[Connection] = set()
        self._shims: dict[Connection, _Shim] = {}
        self._registrar = Registrar(steering, self._refuse)
        self._proof = kernel and VerbsProof(kernel)
        self._advisor = Advisor(steering, self.counters)
        self._advising: asyncio.Task[None] | None = None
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
        if connection := self._registrar.owners.get(request.qp):
            connection.queue_pairs[request.qp].asked = request.move_id, request.udp_sport
            fields = {"type": "set_port", "id": request.move_id, "udp_sport": request.udp_sport}
            self._send(connection, fields | request.qp._asdict())

    def revoke(self, qp: QpKey) -> None:
        reason = "telemetry shows this QP being sent from another socket"
        self._registrar.revoke(qp, reason, time.monotonic_ns())

    def _accept(self) -> None:
        try:
            sock, _ = self._listener.accept()
        except OSError:
            return
        connection = Connection.accepted(sock)
        self._connections.add(connection)
        self._loop.add_reader(sock, self._read, connection)
        of_user = sum(other.uid == connection.uid for other in self._connections)
        if len(self._connections) > MAX_CONNECTIONS or of_user > MAX_CONNECTIONS_PER_USER:
            self._refuse(connection, "too many connections")
            self._drop(connection)

    def _read(self, connection: Connection) -> None:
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

    def _handle(self, connection: Connection, message: JobMessage, descriptors: Sequence[int]) -> None:
        now_ns = time.monotonic_ns()
        if isinstance(message, Hello) and message.version >= PROTOCOL_VERSION:
            self._greet(connection, message)
        elif isinstance(message, Hello) or not connection.greeted:
            self._refuse(connection, f"start with a hello of version {PROTOCOL_VERSION} or later")
        elif isinstance(message, Register):
            self._register(connection, message, descriptors, now_ns)
        elif isinstance(message, RegisterVerbs):
            self._ask_kernel(connection, message)
        elif isinstance(message, Unregister) and message.qp in connection.pending:
            connection.pending.pop(message.qp).cancel()
            if message.qp in connection.queue_pairs:
                self._registrar.release(message.qp, now_ns)
        elif (claim := connection.queue_pairs.get(message.qp)) is None:
            # A shim's messages cross the agent's, and it would take this for the refusal of a newer QP.
            if connection not in self._shims:
                self._refuse(connection, "this connection has not registered that QP", message.qp)
        elif isinstance(message, Acknowledge):
            if claim.asked and claim.asked[0] == message.id and message.error is None:
                claim.udp_sport = claim.asked[1]
            self._steering.acknowledge(message.qp, message.id, message.error, now_ns)
        elif isinstance(message, Idle):
            self._steering.note_idle(message.qp, round(message.for_ms * MS_NS), now_ns)
            self._act(self._steering.take_actions())  # the next tick might come too late
        else:
            self._registrar.release(message.qp, now_ns)

    def _greet(self, connection: Connection, message: Hello) -> None:
        connection.greeted = True
        if message.verbs and self._proof and connection not in self._shims:
            job = self._loop.create_task(self._welcome(connection, self._proof.kernel, message.job))
            self._shims[connection] = _Shim(self._proof, job)
            self._advising = self._advising or self._loop.create_task(self._advise_for_ever())
        agreed = {"verbs": True} if connection in self._shims else {}
        self._send(connection, {"type": "hello", "version": PROTOCOL_VERSION} | agreed)

    async def _welcome(self, connection: Connection, kernel: Kernel, job: str | None) -> str | None:
        job = job or (await kernel.owner_of(connection.process.pid)).job
        self._advisor.add(connection, job, time.monotonic_ns())
        return job

    async def _advise_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_ADVISE_EVERY_S)
            self._advisor.advise(time.monotonic_ns())

    def _register(
        self, connection: Connection, message: Register, descriptors: Sequence[int], now_ns: int
    ) -> None:
        try:
            check_socket(message, descriptors)
            self._registrar.add(connection, message, now_ns)
        except RegistrationError as error:
            self._refuse(connection, str(error), message.qp)
            return
        agreed = {"announces_idle": True} if message.announces_idle else {}
        self._send(connection, {"type": "registered"} | message.qp._asdict() | agreed)

    def _ask_kernel(self, connection: Connection, message: RegisterVerbs) -> None:
        if earlier := connection.pending.pop(message.qp, None):
            earlier.cancel()
        if (shim := self._shims.get(connection)) is None:
            self._refuse(connection, "the hellos did not agree on verbs", message.qp)
        elif len(connection.pending) >= MAX_PENDING_PER_CONNECTION:
            self._refuse(connection, f"{MAX_PENDING_PER_CONNECTION} QPs already await an answer", message.qp)
        else:
            work = self._register_verbs(connection, shim, message)
            connection.pending[message.qp] = self._loop.create_task(work)

    async def _register_verbs(self, connection: Connection, shim: _Shim, message: RegisterVerbs) -> None:
        qp = message.qp
        try:
            job = await asyncio.shield(shim.job)
            is_unrivalled = await shim.proof.check(connection.process, message, self._registrar.by_kernel_qp)
            self._registrar.add_verbs(
                connection,
                message,
                shim.proof,
                job=job,
                is_unrivalled=is_unrivalled,
                now_ns=time.monotonic_ns(),
            )
        except RegistrationError as error:
            del connection.pending[qp]
            self._refuse(connection, str(error), qp)
        else:
            del connection.pending[qp]
            self._send(connection, {"type": "registered"} | qp._asdict())

    def _refuse(self, connection: Connection, reason: str, qp: QpKey | None = None) -> None:
        self.counters["refused"] += 1
        self._send(connection, {"type": "error", "message": reason} | (qp._asdict() if qp else {}))

    def _send(self, connection: Connection, message: dict[str, object]) -> None:
        if not connection.send(message):  # it can register again
            self._drop(connection)

    def _drop(self, connection: Connection) -> None:
        if connection not in self._connections:
            return
        self._connections.remove(connection)
        for check in connection.pending.values():
            check.cancel()
        if shim := self._shims.pop(connection, None):
            shim.job.cancel()
            self._advisor.remove(connection)
        if self._advising and not self._shims:
            self._advising.cancel()
            self._advising = None
        for qp in list(connection.queue_pairs):
            self._registrar.release(qp, time.monotonic_ns())
        self._loop.remove_reader(connection.sock)
        connection.sock.close()
