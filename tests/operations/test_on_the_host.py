"""Cases modelled on public reports, played to real processes."""

import errno
import json
import os
import signal
from contextlib import ExitStack

import pytest

from hopsteer_agent.status import read_status
from hopsteer_telemetry import HopStamp
from hopsteer_telemetry.wire import hpcc
from hopsteer_telemetry.wire.frame import encode_ethernet
from tests.support import needs
from tests.support.daemons import Controller, eventually, hopsteer_json, operate
from tests.support.packets import PORT, QP4, pcap_bytes, send
from tests.support.rdma_host import MLX5, RdmaHost, write
from tests.support.rig import QP, Rig


@pytest.fixture
def rig(folder):
    """An active agent called gpu0 that reports to a controller, and a QP of job 4711."""
    with Controller(folder / "controller", "--no-plan") as controller, ExitStack() as stack:
        rig = Rig(folder, stack, "--mode", "active", *controller.agent_flags, name="gpu0")
        rig.controller, rig.viewer = controller, stack.enter_context(controller.client("viewer"))
        rig.register(job="4711")
        eventually(lambda: rig.viewer.status().jobs)
        yield rig


def refuse(sender, *errors):
    """Has the job answer with each error in turn, and then obey. Returns the ports that it is asked for."""
    asked, obey = [], sender.set_port

    def set_port(port):
        asked.append(port)
        if len(asked) <= len(errors):
            raise OSError(errors[len(asked) - 1], "refused")
        obey(port)

    sender.set_port = set_port
    return asked


@needs.linux
def test_a_qp_whose_actuator_says_eopnotsupp_is_marked_not_steerable_and_asked_no_more(rig):
    """Infrawaves/DeepEP_ibrc_dual-ports_multiQP 11."""
    asked = refuse(rig.sender, *[errno.EOPNOTSUPP] * 100)
    eventually(lambda: any(line["reason"].startswith("not steerable") for line in rig.feed()))
    assert (len(asked), rig.sender.port) == (1, rig.bad_port)
    assert not read_status(rig.agent.folder)["queue_pairs"][0]["steerable"]
    eventually(
        lambda: "1 QP cannot be steered: the job answered E" in rig.controller.operate("why", "4711").stdout
    )
    assert rig.viewer.why("4711").steering.moved == 0


@needs.linux
def test_a_qp_whose_actuator_says_ebusy_once_is_asked_once_more(rig):
    asked = refuse(rig.sender, errno.EBUSY)
    assert rig.meet_loss("judged", "failed")["reason"] == "cured"
    assert asked == [rig.good_port] * 2


@needs.linux
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stalled"])
def test_the_job_goes_on_and_its_host_becomes_unknown_if_the_agent_stops_mid_move(rig, blow):
    """NVIDIA/nccl 1405."""
    obey = rig.sender.set_port

    def set_port(port):
        os.kill(rig.agent.process.pid, blow)
        obey(port)

    def has_moved():
        rig.feed()  # its log may stay empty, since the blow can come before the request is written there
        return rig.sender.port == rig.good_port

    rig.sender.set_port = set_port
    eventually(has_moved)

    def is_unknown():
        for _ in range(100):  # enough to fill the socket of an agent that has stopped reading
            rig.client.idle(QP)
        rig.client.poll()
        return "its agent" in rig.viewer.node("gpu0").reason

    try:
        eventually(is_unknown, timeout_s=30)
    finally:
        rig.agent.kill()
    assert (rig.sender.port, rig.viewer.node("gpu0").health) == (rig.good_port, "unknown")
    assert rig.viewer.status().agents["fresh"] == 0
    assert rig.viewer.why("4711").verdict != "no_network_evidence"
    assert not any(move.stage == "judged" for move in rig.viewer.moves())


@needs.linux
def test_a_counter_that_is_unreadable_or_has_no_pma_is_missing_and_the_others_are_reported(folder):
    """prometheus/node_exporter 966 and 3265. A folder stands for a file whose read fails."""
    host, bad = RdmaHost(folder / "kernel"), {"port_xmit_data", "out_of_sequence"}
    files = {name: 7 for name in MLX5 if "out_of_sequence" not in name}
    port = host.add_port(QP.src, files=files | {"counters/port_xmit_data": "N/A (no PMA)"})
    (port.folder / "hw_counters/out_of_sequence").mkdir()
    report = json.loads(operate("doctor", "--sysfs", host.sysfs, "--run-dir", folder, "--json").stdout)
    (seen,) = report["devices"][0]["ports"]
    assert (seen["counters"]["packet_seq_err"], seen["totals"]["gaps_received"]) == (7, None)
    assert (bad & seen["counters"].keys(), seen["unreadable"].keys()) == (set(), bad)
    with ExitStack() as stack:
        agent = Rig(folder, stack, policy=host.toml).agent

        def watched():
            return next((p for p in read_status(agent.folder)["host"]["ports"] if p["totals"]), None)

        eventually(watched)
        write(port.folder, {"hw_counters/packet_seq_err": 9})
        eventually(lambda: watched()["totals"]["naks"] == 2)
        assert not {"bytes_sent", "gaps_received"} & watched()["totals"].keys()
        assert "cannot read port_xmit_data, out_of_sequence" in agent.operate("agent", "status").stdout


def test_an_hpcc_hop_of_unknown_speed_has_no_utilisation_and_wrapped_counters_are_no_spike():
    """alibaba-edu/High-Precision-Congestion-Control 39. Both hops carry 50 Gb/s, through both wraps."""

    def frame(number):
        counters = {"time_ns": 2**24 - 50_000 + 1024 * number, "tx_bytes": 2**27 - 200_000 + 6400 * number}
        hops = [HopStamp(queue_bytes=0, speed_bps=speed, **counters) for speed in (7 * 10**9, 100 * 10**9)]
        return 1024 * number, encode_ethernet(hpcc.encode_packet(QP4, PORT, send(number), hops))

    report = hopsteer_json("analyze", "-", "--hpcc", stdin=pcap_bytes(map(frame, range(100))))
    unknown, known = report["queue_pairs"][0]["hops"]
    assert (unknown["speed_bps"], unknown["throughput_bps"]) == (None, None)
    assert (known["speed_bps"], known["throughput_bps"]) == (100 * 10**9, 50 * 10**9)
    assert report["findings"] == []
