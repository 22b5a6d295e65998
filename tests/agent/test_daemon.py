"""A real agent process, fed by a real feedback socket and steering a real UDP sender."""

import json
import socket
import stat
from contextlib import ExitStack, closing

import pytest

from hopsteer_agent.status import read_status
from hopsteer_telemetry import QpSummary
from tests.support import needs
from tests.support.daemons import Agent, Controller, eventually, hopsteer, hopsteer_json
from tests.support.rig import QP, Rig, Sender, ask

pytestmark = needs.linux


@pytest.fixture
def start(folder):
    with ExitStack() as stack:
        yield lambda *flags: Rig(folder, stack, *flags)


def test_an_active_agent_moves_the_qp_and_logs_its_evidence(start):
    rig = start("--mode", "active")
    rig.register(job="[red]4711")
    rig.meet_loss("judged")
    records, good_port = [record for record in rig.feed() if record["stage"] != "declined"], rig.good_port
    assert rig.sender.port == good_port
    assert [record["stage"] for record in records] == ["requested", "applied", "seen", "judged"]
    assert (records[0]["version"], records[0]["job"], records[0]["evidence"]["signal"]) == (
        1,
        "[red]4711",
        "loss",
    )
    assert {"switch_id": 101, "egress_port": 11} in records[0]["evidence"]["links"]
    (row,) = hopsteer_json("agent", "status", "--run-dir", rig.agent.folder)["queue_pairs"]
    assert (row["udp_sport"], row["moves"], row["steerable"], row["trouble"]) == (good_port, 1, True, None)
    table = hopsteer("agent", "status", "--run-dir", rig.agent.folder).stdout
    assert f"[red]4711  {good_port}  101:12 > 102:1" in table


def test_one_bad_qp_is_refused_with_a_reason_and_spoils_no_other(start):
    rig, closed = start(), Sender()
    mislabelled = [rig.client.add(rig.sender, dest_qp=100 + n, job="x" * 129) for n in range(40)]
    gone = rig.client.add(closed, dest_qp=99)
    closed.close()
    rig.register()
    rig.register()  # adding a QP twice is harmless
    eventually(lambda: rig.client.poll() or len(rig.client.refusals) == 41)
    assert "128 characters" in rig.client.refusals[mislabelled[0]]
    assert (rig.client.refusals[gone], rig.client.registered) == ("its socket is closed", {QP})


def test_removing_many_qps_at_once_keeps_the_rest(start):
    rig = start()
    queue_pairs = [rig.client.add(rig.sender, dest_qp=n) for n in range(1200)]
    eventually(lambda: [rig.client.poll() for _ in range(99)] and len(rig.client.registered) == 1200)
    for qp in queue_pairs[:1000]:
        rig.client.remove(qp)
    assert len(rig.client.registered) == 200

    def steerable():
        rig.client.poll()
        return sum(row["steerable"] for row in read_status(rig.agent.folder)["queue_pairs"])

    eventually(lambda: steerable() == 200)


def test_stopping_with_a_status_client_connected_is_quiet(folder):
    with socket.socket(socket.AF_UNIX) as idle, Agent(folder, "--no-capture", "--address", QP.src) as agent:
        idle.connect(str(folder / "status.sock"))
        read_status(folder)
    assert "Error" not in agent.log


def test_the_default_mode_is_shadow(start):
    rig = start()
    rig.register()
    rig.meet_loss("shadow")
    assert rig.sender.port == rig.bad_port
    assert "would move" in rig.agent.log


def test_the_job_outlives_the_agent_and_registers_again(start):
    rig = start()
    rig.register()
    rig.agent.kill()
    eventually(lambda: rig.client.poll() or not rig.client.registered)
    rig.agent.start()
    eventually(lambda: rig.client.poll() or QP in rig.client.registered)
    rig.client.close()
    eventually(lambda: not read_status(rig.agent.folder)["queue_pairs"][0]["steerable"])


def test_a_process_can_register_and_answer_for_only_its_own_qps(start):
    rig = start()
    rig.register()
    other, sock = rig.stack.enter_context(closing(Sender())), rig.raw_connection()
    claim = {"type": "register", "udp_sport": rig.sender.port, **QP._asdict(), "dest_qp": 8}
    assert "attach the QP's UDP socket" in ask(sock, claim)["message"]
    assert "must be UDP, bound to" in ask(sock, claim, other.socket)["message"]
    assert "must be UDP, bound to" in ask(sock, claim, sock)["message"]
    with (rig.agent.folder / "log").open() as file:
        assert "not a socket" in ask(sock, claim, file)["message"]
    claim["udp_sport"] = other.port
    assert "already registered" in ask(sock, claim | QP._asdict(), other.socket)["message"]
    for kind in ("unregister", "ack"):
        assert "has not registered" in ask(sock, {"type": kind, "id": 1, **QP._asdict()})["message"]
    assert ask(sock, claim, other.socket)["type"] == "registered"


def test_bad_messages_get_an_answer_and_harm_nothing(start):
    rig = start()
    claim = {"type": "register", "udp_sport": rig.sender.port, **QP._asdict()}
    assert "start with a hello" in ask(rig.raw_connection(greet=False), claim)["message"]
    sock = rig.raw_connection()
    for message, complaint in [
        (b"\xff not json", "Invalid JSON"),
        (b"[" * 2000, "Invalid JSON"),
        (b" " * 5000, "2048 bytes at most"),
        ({"type": "dance"}, "dance"),
        ({"type": "hello", "version": 0}, "version 1 or later"),
        (claim | {"src": "host1"}, "src: Value error, 'host1' is not an IP address"),
        (claim | {"dest_qp": 1 << 24}, "dest_qp: "),
        (claim | {"job": "a\x1b[2Jb"}, "job: "),
    ]:
        assert complaint in ask(sock, message)["message"]
    assert ask(sock, claim, rig.sender.socket)["type"] == "registered"


def test_feedback_about_another_hosts_qps_is_ignored(start):
    rig = start()

    def refused():
        rig.peer.send([QpSummary(QP._replace(src="127.0.0.9"), 1)])
        rig.peer.receive(0)
        return read_status(rig.agent.folder)["counters"]["feedback"]["for_another_host"]

    eventually(refused)
    assert read_status(rig.agent.folder)["queue_pairs"] == []


def test_a_second_agent_cannot_take_the_first_ones_sockets(start):
    folder = start().agent.folder
    second = hopsteer("agent", "--no-capture", "--run-dir", folder, "--state-dir", folder)
    assert (second.returncode, "another process is using" in second.stderr) == (1, True)
    assert stat.S_IMODE((folder / "status.sock").stat().st_mode) == 0o600
    assert read_status(folder)["mode"] == "shadow"


def test_reports_wait_out_a_controller_restart_and_keys_are_cached(start, folder):
    with Controller(folder / "c") as controller:
        agent = start("--controller", controller.address, "--token-file", folder / "c/agent.token").agent
        cache = agent.folder / "directory.json"
        eventually(cache.exists)
        assert json.loads(cache.read_text())["keys"] == (folder / "c/feedback.key").read_text().split()
        assert stat.S_IMODE(cache.stat().st_mode) == 0o600
        controller.kill()
        eventually(lambda: read_status(agent.folder)["counters"]["uplink"]["shed"])
        status = read_status(agent.folder)
        assert (status["counters"]["uplink"]["unacknowledged"], status["controller"][:13]) == (
            32,
            "not connected",
        )
        controller.start()
        with controller.client() as client:
            eventually(lambda: any(a.reports.get("ingested", 0) >= 32 for a in client.agents()), timeout_s=30)
        eventually(lambda: read_status(agent.folder)["counters"]["uplink"]["unacknowledged"] < 8)


def test_a_wrong_token_is_named_in_the_status(start, folder):
    with Controller(folder / "c") as controller:
        agent = start("--controller", controller.address, "--token-file", folder / "c/operator.token").agent
        eventually(lambda: "needs the agent token" in read_status(agent.folder)["controller"])
