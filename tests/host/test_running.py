"""An agent on a host with RDMA ports, whose kernel is a folder."""

import asyncio
import os
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack
from random import Random

import httpx
import pytest

from hopsteer_agent.host import watch
from hopsteer_agent.host.kernel import Kernel
from hopsteer_agent.host.port_watch import PortWatch
from hopsteer_agent.host.readings import Reading, read_counters
from hopsteer_agent.host.settings import HostSettings
from hopsteer_agent.status import read_status
from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import HopSummary, QpSummary
from tests.support import needs
from tests.support.daemons import COMMAND, Controller, eventually, free_port, operate
from tests.support.prometheus import samples, undocumented
from tests.support.rdma_host import RdmaHost, listed_qp, write
from tests.support.rig import QP, Rig

pytestmark = needs.linux


class Traffic:
    def __init__(self, port):
        self.port, self.packets, self.naks, self.pausing_us = port, 0, (1 << 32) - 100, 0

    def send(self, *, naks=0, pausing_us=0):
        self.packets += 20_000
        self.naks, self.pausing_us = (self.naks + naks) % (1 << 32), self.pausing_us + pausing_us
        files = {
            "counters/port_xmit_packets": self.packets,
            "counters/port_xmit_data": 1000 * self.packets,
            "hw_counters/packet_seq_err": self.naks,
            "ethtool.txt": f"tx_prio3_pause_duration: {self.pausing_us}",
        }
        write(self.port.folder, files)


def words(result):
    return " ".join(result.stdout.split())


def test_with_counters_alone_an_operator_sees_the_job_its_loss_and_what_to_configure(folder):
    host, metrics = RdmaHost(folder / "kernel"), f"127.0.0.1:{free_port()}"
    traffic = Traffic(host.add_port(QP.src, "fd00::1"))
    traffic.send()
    host.add_process(50, "0::/system.slice/slurmstepd.scope/job_4711/step_0")
    host.add_process(60, "0::/kubepods/pod0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0/ab12")
    (host.folder / "pods/ml_llama-0_0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0").mkdir(parents=True)
    host.list_qps(*(listed_qp(n, 100 + n, 50) for n in range(8)), listed_qp(9, 9, 60, comm="\x1b[2J"))
    with Controller(folder / "controller", "--no-plan") as controller, ExitStack() as stack:
        flags = ("--metrics", metrics, "--address", "fd00::1", "--address", "127.0.0.9")
        agent = Rig(folder, stack, *flags, *controller.agent_flags, name="gpu0", policy=host.toml).agent
        viewer = stack.enter_context(controller.client("viewer"))

        def is_all_told():
            traffic.send(naks=40)
            kinds = {concern.kind for concern in viewer.status().concerns}
            return kinds == {"nic_loss", "no_telemetry", "unsteerable", "shared_token"} and any(
                spot.kind == "no_telemetry" for spot in viewer.why("4711").coverage.blind_spots
            )

        eventually(is_all_told)
        assert (viewer.status().jobs, viewer.why("ml/llama-0").coverage.queue_pairs) == (2, 1)
        why = words(controller.operate("why", "4711"))
        assert why.startswith("Loss, not located: job 4711 had loss counted by 1 NIC.")
        assert "8 QPs cannot be steered: no job has registered it" in why
        assert "Have the switches stamp RoCEv2" in why
        assert "Loss counted by 1 NIC: gpu0 127.0.0.1 (" in words(controller.operate("status"))
        with controller.http() as http:
            assert samples(http.get("/metrics").text)["hopsteer_nic_symptoms", "nic_loss"] == 1

        status = words(agent.operate("agent", "status"))
        assert "traffic but no telemetry" in status
        assert "mlx5_0/1 8 50 python 4711 no job has registered it" in status
        assert r"60 \x1b[2J ml/llama-0" in status
        (port,) = read_status(agent.folder)["host"]["ports"]
        assert (port["resets"], port["totals"]["naks"] < 40 * traffic.packets / 20_000) == (0, True)
        text = httpx.get(f"http://{metrics}/metrics", trust_env=False).text
        assert 'hopsteer_agent_nic_symptom{kind="nic_loss",port="mlx5_0/1"} 1.0' in text
        assert ('kind="crc_errors"' in text, undocumented(text, "hopsteer_agent_")) == (False, [])
        doctor = operate("doctor", "--config", folder / "gpu0.toml", "--run-dir", agent.folder)
        assert "Hop telemetry no traffic but no telemetry Have the switches" in words(doctor)

        shutil.rmtree(host.sysfs / "mlx5_0")
        eventually(lambda: not read_status(agent.folder)["host"]["ports"] and not viewer.status().jobs)
        assert viewer.why("4711").verdict == "unlocated_loss"


def test_a_real_agent_rehashes_a_jobs_socket_until_the_naks_stop(folder):
    host = RdmaHost(folder / "kernel")
    traffic = Traffic(host.add_port(QP.src))
    with ExitStack() as stack:
        policy = f"blind_rehash = true\nblind_window_ms = 100\n{host.toml}"
        rig = Rig(folder, stack, "--mode", "active", policy=policy)
        rig.register(job="4711")

        def is_cured():
            traffic.send(naks=40 * (rig.sender.port == rig.bad_port))
            rig.client.poll()
            return "judged, port" in rig.agent.log and "cured" in rig.agent.log

        eventually(is_cured)
        assert "blind rehash" in rig.agent.log
        assert read_status(rig.agent.folder)["queue_pairs"][0]["udp_sport"] == rig.sender.port != rig.bad_port


def test_naks_and_sampled_telemetry_together_reach_the_controllers_diagnosis(folder):
    host = RdmaHost(folder / "kernel")
    traffic = Traffic(host.add_port(QP.src))
    with Controller(folder / "controller", "--no-plan") as controller, ExitStack() as stack:
        rig = Rig(folder, stack, *controller.agent_flags, policy=host.toml)
        viewer, hops = stack.enter_context(controller.client("viewer")), (HopSummary(101, 1, 11, 0, 0),)
        times_ns = [time.time_ns()]

        def findings():
            traffic.send(naks=100)
            times_ns.append(time.time_ns())
            counts = {"packets": 40, "requests": 40, "samples": 40, "psn_advance": 20_000}
            rig.peer.send([QpSummary(QP, 50_000, *times_ns[-2:], request_bytes=160_000, hops=hops, **counts)])
            rig.peer.receive(0)
            return [incident.finding for incident in viewer.status().worst_incidents]

        finding = eventually(findings)[0]
        assert (finding.cause, finding.links[0][:2]) == ("silent_loss", (101, 11))
        assert abs(finding.first_ns - times_ns[0]) < 60 * SECOND_NS


@pytest.mark.skipif(os.geteuid() == 0 and not shutil.which("setpriv"), reason="needs util-linux's setpriv")
def test_with_no_cap_net_raw_it_runs_unless_the_capture_was_asked_for(folder):
    drop = ["setpriv", "--bounding-set=-net_raw"] * (os.geteuid() == 0)
    command = [*drop, *COMMAND, "agent", "--run-dir", folder, "--state-dir", folder, "--address", QP.src]
    command += ["--interface", "lo", "--feedback-listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as agent:
        try:
            assert "captures nothing" in agent.stderr.readline()
            eventually(lambda: operate("agent", "status", "--run-dir", folder).returncode == 0)
        finally:
            agent.terminate()
    refusal = subprocess.run([*command, "--capture"], capture_output=True, text=True, timeout=30)
    assert (refusal.returncode, "needs root or CAP_NET_RAW" in refusal.stderr) == (1, True)


def test_a_driver_that_hangs_holds_up_neither_the_loop_nor_the_other_ports(tmp_path, monkeypatch):
    host, released, hangs, readings = RdmaHost(tmp_path), threading.Event(), [], []
    for device in ("mlx5_0", "mlx5_1"):
        host.add_port(device=device)

    def read(port):
        if port.device == "mlx5_0":
            hangs.append(port)
            released.wait(60)
        return read_counters(port)

    async def run():
        settings, steering = HostSettings(**host.settings), Steering(PolicySettings(), "shadow", Random(1))
        watching = watch.HostWatch(
            settings, Kernel(settings), steering, [], lambda *call: readings.append(call)
        )
        task = asyncio.create_task(watching.run())
        while len(readings) < 5 and not task.done():
            await asyncio.sleep(0.01)
        task.cancel()
        return [port["age_ms"] is None for port in watching.status()["ports"]]

    monkeypatch.setattr(watch, "read_counters", read)
    try:
        assert (asyncio.run(run()), len(hangs)) == ([True, False], 1)
    finally:
        released.set()


@pytest.mark.parametrize("is_readable", [True, False])
def test_packets_whose_naks_went_uncounted_do_not_pass_for_clean(tmp_path, is_readable):
    steering = Steering(PolicySettings(), "shadow", Random(1))
    watching = PortWatch(RdmaHost(tmp_path).add_port(QP.src), [QP.src], steering)
    counts, rows = {"requests": 20, "request_bytes": 80_000, "psn_advance": 10_000}, []
    for second in range(1, 9):
        now_ns, naks = second * SECOND_NS, {"packet_seq_err": 0} if is_readable else {}
        hops = (HopSummary(101, 1, 11),)
        steering.observe(QpSummary(QP, 50_000, now_ns - SECOND_NS, now_ns, 20, hops=hops, **counts), now_ns)
        rows += watching.take(Reading(now_ns, {"port_xmit_packets": 10_000 * second} | naks, {}), now_ns)
    assert (bool(rows), watching.counted(now_ns)[0].packets_per_s) == (is_readable, 10_000)
