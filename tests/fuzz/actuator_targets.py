"""The actuator protocol at its three ends: the agent, the Python client and the C shim."""

import asyncio
import ctypes
import json
import os
import socket
import subprocess
from contextlib import closing, suppress
from itertools import count
from random import Random
from types import SimpleNamespace

from hopsteer_agent.actuator.client import ActuatorClient
from hopsteer_agent.actuator.server import ActuatorServer
from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.settings import PolicySettings
from tests.fuzz import sanitized
from tests.fuzz.harness import Target, fenced
from tests.fuzz.mutations import mutate_bytes, mutate_json

_QP = {"src": "127.0.0.1", "dst": "127.0.0.1", "dest_qp": 7}
_FROM_AGENT = (
    {"type": "hello", "version": 1, "verbs": True},
    {"type": "registered", **_QP, "announces_idle": True},
    {"type": "set_port", "id": 3, "udp_sport": 50_000, **_QP},
    {"type": "error", "message": 'not "yours"', **_QP},
    {"type": "error", "message": "too many connections"},
    {
        "type": "labels",
        "src": "fd00::1",
        "dst": "fd00::2",
        "later": [{"a": "}"}],
        "flow_labels": [1, 2, 3] * 23,
    },
    {"type": "labels_valid", "for_ms": 3000},
)
_SHIM_MESSAGE_BYTES = 2048


def _encoded(messages):
    return [json.dumps(message).encode() for message in messages]


def _unix_socket():
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _sending_socket():
    """It is connected to itself, and sends nothing."""
    sock = socket.socket(type=socket.SOCK_DGRAM)
    sock.bind(("127.0.0.1", 0))
    sock.connect(sock.getsockname())
    return sock


def _agent(run):
    path, steering = run.folder / "actuator.sock", Steering(PolicySettings(), "active", Random(1))

    async def start():
        return ActuatorServer(path, steering, lambda actions: None)

    def read(data):
        socket.send_fds(job, [data or b" "], [udp.fileno()])  # an empty message reads as the end
        runner.run(asyncio.sleep(0))
        answers = []
        with suppress(BlockingIOError):
            while answer := job.recv(65_536):
                assert len(answer) <= _SHIM_MESSAGE_BYTES, "a job would not read an answer of this length"
                answers.append(json.loads(answer))
            raise AssertionError("the agent hung up")
        return "error" if any(answer["type"] == "error" for answer in answers) else "read"

    with (
        asyncio.Runner() as runner,
        closing(runner.run(start())),
        _unix_socket() as job,
        _sending_socket() as udp,
    ):
        job.connect(str(path))
        job.setblocking(False)
        runner.run(asyncio.sleep(0))
        port = udp.getsockname()[1]
        seeds = (
            {"type": "hello", "version": 1, "verbs": False, "job": "4711"},
            {"type": "register", **_QP, "udp_sport": port, "local_qp": 5, "job": "a", "announces_idle": True},
            {
                "type": "register_verbs",
                **_QP,
                "udp_sport": port,
                "device": "rxe0",
                "local_qp": 5,
                "mover": "rxe",
            },
            {"type": "idle", **_QP, "for_ms": 2.5},
            {"type": "ack", **_QP, "id": 1, "error": "EINVAL"},
            {"type": "unregister", **_QP},
        )
        yield _encoded(seeds), read


def _client(run):
    """It runs inside the job, so it may raise nothing. It may hang up, and is then started again."""
    path, ends = run.folder / "actuator.sock", SimpleNamespace(client=None, agent=None)

    def set_port(udp_sport):
        assert type(udp_sport) is int, "the job was asked for a port that is no number"
        assert 0 < udp_sport < 65_536, "the job was asked for a port that does not exist"

    def stop():
        if ends.agent:
            ends.client.close()
            ends.agent.close()
        ends.agent = None

    def read(data):
        if ends.agent is None:
            ends.client = ActuatorClient(path)
            ends.client.add(SimpleNamespace(socket=udp, set_port=set_port), dest_qp=_QP["dest_qp"])
            ends.client.poll()
            ends.agent = listener.accept()[0]
            ends.agent.setblocking(False)
        ends.agent.send(data[:4096])
        ends.client.poll()
        with suppress(BlockingIOError):
            with suppress(ConnectionResetError):
                while answer := ends.agent.recv(65_536):
                    json.loads(answer)
            stop()
        return "read" if ends.agent else "hung up"

    with _unix_socket() as listener, _sending_socket() as udp:
        listener.bind(str(path))
        listener.listen()
        yield _encoded(_FROM_AGENT), read
        stop()


class _Session(ctypes.Structure):
    _fields_ = (("stage", ctypes.c_int), ("out", ctypes.c_char * _SHIM_MESSAGE_BYTES))


def _shim(run):
    """The shim's own sources but for those that face verbs, with no QP. Its answers are checked by Python."""
    folder, library = sanitized.PROJECT / "agent/verbs_shim", run.folder / "protocol.so"
    sources = [path for path in folder.glob("*.c") if path.stem not in ("verbs", "provider")]
    flags = sanitized.FLAGS if "libasan" in os.environ.get("LD_PRELOAD", "") else ()
    compiler = ["cc", "-shared", "-fPIC", "-std=gnu11", "-D_GNU_SOURCE", *flags, *sources, "-o", library]
    subprocess.run(compiler, check=True, env={"PATH": os.environ["PATH"]})
    shim, session, turns = ctypes.PyDLL(library), _Session(), count(1)
    shim.session_receive.argtypes = (ctypes.POINTER(_Session), ctypes.c_char_p, ctypes.c_int64)

    def read(data):
        if next(turns) % 4096 == 0:
            shim.session_end(ctypes.byref(session))
        session.out = b""
        shim.session_receive(session, fenced(data[:_SHIM_MESSAGE_BYTES] + b"\0"), 0)
        if not session.out:
            return "no answer"
        answer = json.loads(session.out)
        assert answer["error"], "it says that it moved a QP which does not exist"
        return "read" if answer["error"] == "ENOENT" else answer["error"]

    yield _encoded(_FROM_AGENT), read
    shim.session_end(ctypes.byref(session))


def _mostly_bytes(data, other, rng):
    return (mutate_json if rng.random() < 0.1 else mutate_bytes)(data, other, rng)


TARGETS = (
    Target("actuator-agent", _agent, mutate_json, inputs=20_000, quick=300),
    Target("actuator-client", _client, mutate_json, inputs=20_000, quick=300),
    Target("actuator-shim", _shim, _mostly_bytes, inputs=300_000, quick=3000, is_compiled=True),
)
