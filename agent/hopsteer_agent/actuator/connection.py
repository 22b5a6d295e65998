"""One job's connection to the agent."""

import asyncio
import json
import select
import socket
import struct
from dataclasses import dataclass, field

from hopsteer_agent.host.files import text_of
from hopsteer_agent.host.jobs import PROC
from hopsteer_telemetry import QpKey

_START_TIME_FIELD = 19  # of /proc/PID/stat, after the command's name


class Process:
    """The process that made a connection. The connection can outlive it, and its PID pass to another.

    `pid` is 0 if it is outside the agent's PID namespace.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._stat = PROC / str(pid) / "stat"
        self._started = self._read_start()

    @property
    def is_the_same(self) -> bool:
        return self._read_start() == self._started

    def _read_start(self) -> list[str]:
        return (text_of(self._stat) or "").rpartition(")")[2].split()[_START_TIME_FIELD:][:1]


@dataclass(slots=True)
class Claim:
    """`udp_sport` is the job's own word: what it registered, or the last move that it accepted."""

    udp_sport: int
    # The device and the QP's number there, for a verbs QP.
    kernel_qp: tuple[str, int] | None = None
    asked: tuple[int, int] | None = None  # the move's ID and port


@dataclass(slots=True, eq=False)
class Connection:
    sock: socket.socket
    process: Process
    uid: int
    greeted: bool = False
    queue_pairs: dict[QpKey, Claim] = field(default_factory=dict)
    # Registrations that wait for the kernel's word.
    pending: dict[QpKey, asyncio.Task[None]] = field(default_factory=dict)

    @classmethod
    def accepted(cls, sock: socket.socket) -> "Connection":
        sock.setblocking(False)
        pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return cls(sock, Process(pid), uid)

    @property
    def has_room(self) -> bool:
        """Linux calls a Unix socket writable while three quarters of its buffer are free."""
        poll = select.poll()
        poll.register(self.sock, select.POLLOUT)
        return poll.poll(0) == [(self.sock.fileno(), select.POLLOUT)]

    def send(self, message: dict[str, object]) -> bool:
        """False if the job is gone, or has stopped reading."""
        try:
            self.sock.send(json.dumps(message).encode())
        except OSError:
            return False
        return True
