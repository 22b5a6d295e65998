"""Real verbs programs, the shim and the real agent, on the kernel's soft-RoCE."""

import json
import re
from collections import Counter

import pytest

from hopsteer_agent.steering.labels import unlabelled_port
from hopsteer_telemetry import PROBE_QP, QpKey
from tests.rxe.guest import ADDRESSES, GID_INDEX
from tests.rxe.hosts import SHIM, on_the_wire, ports_on_the_wire, running_agent, streaming
from tests.rxe.switch import UPLINKS, uplink_of

# Longer than the stream's pause, so that it always has messages in flight.
QUEUE_S = 0.15


@pytest.fixture(scope="module")
def agent(booted_guest):
    with running_agent(booted_guest, "agent") as agent:
        yield agent


def leave_a_queue(guest, agent, qp, log, queue_s=QUEUE_S):
    """Makes the QP's uplink queue, and checks the move that follows against the wire."""
    agent.wait_for(lambda: agent.row(qp).get("steerable") and agent.row(qp)["hops"], log)
    old_port = ports_on_the_wire(guest, qp)[-1]
    guest.switch.queues_s = {uplink_of(old_port): queue_s}
    move = agent.wait_for(lambda: agent.moves(qp, "judged"), log)[0]
    assert (move["from_port"], move["reason"]) == (old_port, "cured")
    assert move["to_path"][0]["egress_port"] == 10 + uplink_of(move["to_port"]) != 10 + uplink_of(old_port)
    agent.wait_for(lambda: move["to_port"] in ports_on_the_wire(guest, qp, least_packets=30), log)
    assert ports_on_the_wire(guest, qp) == [old_port, move["to_port"]]


def test_the_stream_notices_one_wrong_bit(guest):
    guest.switch.corrupts = True
    status, output = guest.attempt("/exchange/linked /exchange/never")
    assert status == 1
    assert "failed: buffer(&receiver, received)[index] == word(received, index)" in output


@pytest.mark.parametrize("loading", ["linked", "dlopen"])
def test_a_busy_qp_leaves_a_queue_with_its_data_intact(guest, agent, loading):
    with streaming(guest, loading, f"hopsteer run --verbose --job {loading} -- /exchange/{loading}") as qp:
        leave_a_queue(guest, agent, qp, f"{loading}.log")
        assert agent.row(qp)["job"] == loading
    agent.wait_for(lambda: not agent.row(qp).get("steerable"))


def test_rdma_cores_own_pingpong_is_moved(guest, agent):
    # It cannot be told when to stop, so it is held back until the agent has moved it.
    guest.switch.queues_s = dict.fromkeys(range(UPLINKS), 0.02)
    command = f"ibv_rc_pingpong --gid-idx {GID_INDEX} --size 1024 --iters 2000 --events --chk"
    guest.start("server", f"{command} --ib-dev rxe1")
    guest.run("until ss -Hltn | grep -q :18515; do sleep 0.2; done")
    guest.start("client", f"env {SHIM} HOPSTEER_SHIM_LOG=1 stdbuf -oL {command} --ib-dev rxe0 127.0.0.1")
    found = agent.wait_for(lambda: re.search(r"remote .* QPN (\w+)", guest.read("client.log")), "client.log")
    leave_a_queue(guest, agent, QpKey(*ADDRESSES, int(found[1], 16)), "client.log", queue_s=0.02)
    for output in map(guest.finish, ("client", "server")):
        assert "2000 iters in" in output
        assert "invalid data" not in output


def test_a_new_qp_connects_on_an_uplink_that_the_host_does_not_use_yet(guest, agent):
    """Queues are left to the advice's own tests: a starved guest sees them too seldom to remember them."""

    def advice_sent():
        return agent.status()["counters"]["actuator"].get("advice_sent", 0)

    def known_uplinks():
        """Those that are probed again and again. By design a search may, rarely, miss one."""
        ports = Counter(packet.udp_sport for packet in on_the_wire(guest, probes)[-5 * UPLINKS :])
        known = {uplink_of(port) for port, count in ports.items() if count > 2}
        row = agent.row(first)
        return row.get("hops") and len(known) == row["known_paths"] >= UPLINKS - 1 and known

    sent_before, probes = advice_sent(), QpKey(*ADDRESSES, PROBE_QP)
    with streaming(guest, "first", f"env {SHIM} /exchange/linked") as first:
        # There is no advice until the search for paths has ended, which is some time after it has found all.
        agent.wait_for(lambda: advice_sent() > sent_before)
        known = agent.wait_for(known_uplinks)
        taken = uplink_of(ports_on_the_wire(guest, first)[-1])
        enough = len(on_the_wire(guest, probes)) + 5 * UPLINKS
        agent.wait_for(lambda: len(on_the_wire(guest, probes)) >= enough)
        with streaming(guest, "second", f"env {SHIM} HOPSTEER_SHIM_LOG=1 /exchange/dlopen") as second:
            port = agent.wait_for(lambda: ports_on_the_wire(guest, second))[0]
    local_qp = int(re.search(r"QP (\d+) sends", guest.read("second.log"))[1])
    assert port != unlabelled_port(local_qp, second.dest_qp), (guest.read("second.log"), agent.status())
    assert uplink_of(port) in known - {taken}, guest.read("second.log")


def test_probes_go_by_raw_socket_once_their_labels_prove_to_be_ignored(guest, agent):
    with streaming(guest, "probed", f"env {SHIM} /exchange/linked") as qp:
        agent.wait_for(
            lambda: agent.row(qp).get("steerable") and agent.status()["probes"][qp.src]["predicted"]
        )
        status = agent.status()
    sender = status["probes"][qp.src]
    assert (sender["backend"], sender["unpredictable"]) == ("raw", {})
    assert "ignores the flow labels" in sender["note"]
    assert (
        status["counters"]["probes"]["sent_by_verbs"]
        >= status["counters"]["probes"]["from_unasked_ports"]
        >= 8
    )


def test_a_job_without_the_shim_is_found_and_its_loss_is_counted(guest, agent):
    def naks():
        return agent.status()["host"]["ports"][0]["totals"]["naks"]

    def kernels_naks():
        return json.loads(guest.run("rdma -j statistic show link rxe0/1"))[0]["rcvd_seq_err"]

    # The agent counts from its own start.
    before = agent.wait_for(lambda: [p["totals"] for p in agent.status()["host"]["ports"] if p["totals"]])[0]
    guest.switch.mirrors, earlier_naks = False, kernels_naks() - before["naks"]
    with streaming(guest, "bare", "env SLURM_JOB_ID=4711 /exchange/linked") as qp:
        guest.switch.losses = dict.fromkeys(range(UPLINKS), 0.05)
        agent.wait_for(lambda: naks() >= before["naks"] + 5)
        guest.switch.losses = {}

        def owners():
            found = agent.status()["host"]["unregistered"]
            return [(f["port"], f["pid"]) for f in found if f["job"] == "4711"]

        pid = int(guest.read("bare.pid"))
        agent.wait_for(lambda: sorted(owners()) == [("rxe0/1", pid), ("rxe1/1", pid)])
        assert len(ports_on_the_wire(guest, qp)) == 1
    agent.wait_for(lambda: earlier_naks + naks() == kernels_naks())
    report = json.loads(guest.run("hopsteer doctor --json"))
    (port,) = report["devices"][0]["ports"]
    assert (port["driver"], port["addresses"], port["totals"]["naks"]) == ("rxe", [qp.src], kernels_naks())
    checks = report["checks"] | port["checks"]
    assert [checks[name]["answer"] for name in ("agent", "discovery", "counters")] == ["yes"] * 3
