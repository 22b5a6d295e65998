"""The agent's end, for verbs QPs: who may register one, and the labels that are advised."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

import pytest

from hopsteer_agent.actuator.advisor import LEASE_MS, Advisor
from hopsteer_agent.actuator.connection import Connection
from hopsteer_agent.actuator.registrar import NO_MOVER
from hopsteer_agent.actuator.server import ActuatorServer
from hopsteer_agent.host.kernel import Kernel
from hopsteer_agent.host.settings import HostSettings
from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.labels import label_for, port_of, unlabelled_port
from hopsteer_agent.steering.scope import Scope
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_agent.verbs_shim.launch import shim_environment
from hopsteer_proto.inquiry import Advice
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import PROBE_QP, HopSummary, Link, QpKey, QpSummary
from tests.support import needs
from tests.support.daemons import eventually
from tests.support.rig import ask
from tests.support.shim import FakeKernel, Job, environment, key

pytestmark = needs.linux

QP = QpKey(**key(99))
STRANGER = os.getppid()


def summary(qp, port, uplink=1, queue_bytes=0):
    hops = (HopSummary(101, 1, uplink, queue_bytes, queue_bytes), HopSummary(102, 1, 1, 0, 0))
    return QpSummary(qp, port, packets=8, requests=8, samples=8, hops=hops)


def explore(steering, now_ns, *, is_done=True):
    """Ports 49153 to 49156 lead to uplinks 1 to 4, and the second has a queue."""
    steering.register(QP._replace(dest_qp=1), 49_153, now_ns)
    for n in range(1, 5):
        steering.observe(summary(QP._replace(dest_qp=PROBE_QP), 49_152 + n, n, 10**6 * (n == 2)), now_ns)
    steering.table.paths_between(QP.src, QP.dst).fruitless_ports = 99 * is_done


class Host:
    """The real server and steering in a thread, over a fake kernel."""

    def __init__(self, folder, stack):
        self.folder, self.kernel, self._stack = folder, FakeKernel(folder), stack
        self.steering = Steering(PolicySettings(), "active", Random(1))
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever)
        thread.start()
        stack.callback(lambda: [self._loop.call_soon_threadsafe(self._loop.stop), thread.join()])
        kernel = Kernel(HostSettings(sysfs=self.kernel.sysfs, rdma_command=str(self.kernel.command)))
        self.server = self.call(
            lambda: ActuatorServer(folder / "actuator.sock", self.steering, print, kernel)
        )
        stack.callback(self.call, self.server.close)

    def call(self, function):
        async def run():
            return function()

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def connect(self, **hello):
        sock = self._stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        sock.settimeout(30)
        sock.connect(str(self.folder / "actuator.sock"))
        ask(sock, {"type": "hello", "version": 1, "verbs": True, "job": "4711"} | hello)
        return sock

    def show(self, port):
        self.call(lambda: self.steering.observe(summary(QP, port), time.monotonic_ns()))
        self.call(lambda: [self.server.revoke(qp) for qp in self.steering.take_actions().revoked])

    @property
    def entry(self):
        return self.steering.table.entries.get(QP)


@pytest.fixture
def host(folder):
    with ExitStack() as stack:
        yield Host(folder, stack)


def registration(**changes):
    fields = {
        "type": "register_verbs",
        "device": "nic0",
        "local_qp": 17,
        "udp_sport": 50_835,
        "mover": "mlx5",
    }
    return fields | QP._asdict() | changes


def answer(sock):
    while (message := json.loads(sock.recv(4096)))["type"].startswith("labels"):
        pass
    return message.get("message", message["type"])


def claim(sock, **changes):
    sock.send(json.dumps(registration(**changes)).encode())
    return answer(sock)


def test_ports_follow_from_labels_as_measured_on_soft_roce():
    assert (unlabelled_port(17, 99), port_of(0x12345), port_of(9)) == (50_835, 58_177, 49_161)
    assert all(label_for(port) and port_of(label_for(port)) == port for port in range(49_152, 65_536))


def test_only_the_process_that_the_kernel_names_may_register_a_qp(host):
    sock = host.connect()
    host.kernel.add(STRANGER, 17, 99)
    assert "as this process's" in claim(sock)
    host.kernel.add(os.getpid(), 17, 99)
    assert "connected to QP 98" in claim(sock, dest_qp=98)
    assert "not a RoCEv2 address of nic0" in claim(sock, src="127.0.0.9")
    assert "did not agree on verbs" in claim(host.connect(verbs=False))
    assert (claim(sock, mover=None), host.entry.job, host.entry.unsteerable) == (
        "registered",
        "4711",
        NO_MOVER,
    )
    # One QP has one peer, so it cannot be used to hold many keys.
    assert (claim(sock, dst="127.0.0.3"), host.entry.registered) == ("registered", False)


def test_a_qp_of_ones_own_does_not_pass_for_anothers_with_the_same_peer_number(host):
    sock = host.connect()
    host.kernel.add(STRANGER, 17, 99)
    host.kernel.add(os.getpid(), 18, 99)
    assert "another process's QP" in claim(sock, local_qp=18)
    assert claim(sock, local_qp=18, udp_sport=50_000) == "registered"  # its peer may well be another host
    host.show(50_835)
    assert ("telemetry shows" in answer(sock), host.entry.registered) == (True, False)
    assert "telemetry shows" in claim(sock, local_qp=18, udp_sport=50_000)


def test_a_qp_with_no_rival_is_believed_whatever_port_its_firmware_chose(host):
    host.kernel.add(os.getpid(), 17, 99)
    host.show(60_000)
    assert (claim(host.connect()), host.entry.udp_sport) == ("registered", 60_000)


def test_a_key_that_was_taken_in_advance_goes_to_the_qp_that_telemetry_shows(host):
    early, late = host.connect(), host.connect()
    host.kernel.add(os.getpid(), 17, 99)
    host.kernel.add(os.getpid(), 18, 99)
    assert claim(early, local_qp=18, udp_sport=50_000) == "registered"
    host.show(50_000)
    assert "already registered" in claim(late)
    assert "already registered" in claim(late, udp_sport=50_000)
    host.show(50_835)
    assert (claim(late), "another process" in answer(early)) == ("registered", True)
    del host.kernel.rows[17]
    host.kernel.save()
    assert (claim(early, local_qp=18), "no longer lists" in answer(late)) == ("registered", True)


def test_a_qp_that_ends_while_the_kernel_is_being_asked_is_not_registered(host):
    sock = host.connect()
    host.kernel.add(os.getpid(), 17, 99)
    host.kernel.add(os.getpid(), 18, 98)
    for message in (
        registration(),
        {"type": "unregister"} | QP._asdict(),
        registration(local_qp=18, dest_qp=98),
    ):
        sock.send(json.dumps(message).encode())
    eventually(lambda: QP._replace(dest_qp=98) in host.steering.table.entries)
    assert not host.call(lambda: host.entry and host.entry.registered)


def test_a_late_answer_about_a_qp_that_has_gone_draws_no_refusal(host):
    sock = host.connect()
    host.kernel.add(os.getpid(), 17, 99)
    for late in ({"type": "ack", "id": 1, "error": "ENOENT"}, {"type": "unregister"}):
        sock.send(json.dumps(late | QP._asdict()).encode())
    assert claim(sock) == "registered"


def test_a_connection_that_outlives_its_process_proves_nothing(host):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sock:
        script = f"import _socket as s; s.socket(fileno=0).connect('{host.folder}/actuator.sock')"
        child = subprocess.Popen([sys.executable, "-S", "-c", script], stdin=sock)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        sock.settimeout(30)
        ask(sock, {"type": "hello", "version": 1, "verbs": True})
        child.wait()
        host.kernel.add(child.pid, 17, 99)  # as if a new process had been given the PID
        assert "has ended" in claim(sock)


@needs.sanitizers
@needs.lab
def test_a_job_in_namespaces_of_its_own_is_advised_and_registered(host, builds):
    host.call(lambda: explore(host.steering, time.monotonic_ns()))
    environ = environment(builds / "plain")
    environ |= shim_environment(environ, run_dir=host.folder)
    command = ["unshare", "--pid", "--net", "--mount-proc", "--kill-child", builds / "plain/job"]
    with Job(command, environ) as job:
        job.open("mlx5")
        pid = int(Path(f"/proc/{job.process.pid}/task/{job.process.pid}/children").read_text())
        host.kernel.add(pid, 17, 99)

        def label():
            job.connect(17, 99)
            return job.label(17) or job.destroy(17)

        port = port_of(eventually(label))
        eventually(lambda: host.entry and host.entry.registered and host.entry.udp_sport == port)
        assert port in (49_153, 49_155, 49_156)


class Listener:
    def __init__(self, scope, job="4711", **options):
        self.steering, self.now_ns = Steering(PolicySettings(), scope, Random(1)), 100 * SECOND_NS
        explore(self.steering, self.now_ns, **options)
        self.sock, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.sock.setblocking(False)
        self.advisor = Advisor(self.steering, Counter())
        self.advisor.add(Connection.accepted(theirs), job, self.now_ns)

    def heard(self, after_s=0):
        self.now_ns += round(after_s * SECOND_NS)
        self.advisor.advise(self.now_ns)
        messages = []
        with ExitStack() as stack:
            stack.push(lambda kind, *_: kind is BlockingIOError)
            while True:
                messages.append(json.loads(self.sock.recv(4096)))
        return [message.get("flow_labels", message.get("for_ms")) for message in messages]


def test_idle_paths_are_advised_first_and_bad_ones_not_at_all():
    listener = Listener("active")
    labels, lease = listener.heard()
    assert (sorted(labels[:3]), labels[3:], lease) == ([1, 3, 4], [2], LEASE_MS)
    assert (listener.heard(0.1), listener.heard(1)) == ([], [LEASE_MS])
    paths = listener.steering.table.paths_between(QP.src, QP.dst)
    paths.by_port[49_153].links[0].suspect(0.01)
    listener.steering.take_advice(Advice(bad=(Link(101, 3),)), listener.now_ns)
    assert sorted(listener.heard(1)[0]) == [2, 4]
    assert listener.heard(60) == [[], LEASE_MS]


def test_nothing_is_advised_until_the_paths_are_all_known():
    assert Listener("active", is_done=False).heard() == [LEASE_MS]


def test_nothing_is_advised_for_a_job_that_may_not_be_moved():
    assert Listener("shadow").heard(1) == []
    assert Listener(Scope("canary", ["47*"]), "99").heard(1) == []
    listener = Listener(scope := Scope("canary", ["47*"]))
    assert len(listener.heard()) == 2
    scope.local_freezes = ("4711",)
    assert (listener.heard(0.1), listener.heard(1)) == ([0], [])
    scope.local_freezes = ()
    assert listener.heard(0.1)[-1] == LEASE_MS
