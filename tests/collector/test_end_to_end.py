"""The simulator's exports go over UDP to a collector process, whose agents' moves go back into the fabric."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from ipaddress import IPv4Network
from random import SystemRandom

import pytest

from hopsteer_runtime.addresses import Endpoint
from hopsteer_runtime.units import MS_NS
from hopsteer_sim.live.run import LiveRun
from hopsteer_sim.scenario.scenario import load_scenario
from hopsteer_telemetry import PcapWriter
from hopsteer_telemetry.wire import frame
from tests.support import needs
from tests.support.collecting import Collector, port_of
from tests.support.daemons import Agent, Controller, eventually, free_port, operate, settles

pytestmark = needs.linux

SCENARIO = needs.PROJECT / "examples/export/scenario.toml"


def spines_of(live):
    world, job = live.simulation.world, live.simulation.jobs[0]
    rows = world.engine.queue_pairs(job.slots)[["src", "dst", "udp_sport", "number"]].tolist()
    return sorted(world.fabric.link_ends(world.engine.ecmp.path(*row)[1])[1] for row in rows)


def run_for(live, span_ms):
    """Returns the steerable job's rate meanwhile, in Gb/s of simulated time."""
    engine, slots = live.simulation.world.engine, live.simulation.jobs[0].slots
    start_ns, start_bytes = engine.now_ns, engine.queue_pairs(slots)["delivered_bytes"].sum()
    while engine.now_ns < start_ns + span_ms * MS_NS:
        live.simulation.advance()
    return 8 * (engine.queue_pairs(slots)["delivered_bytes"].sum() - start_bytes) / (engine.now_ns - start_ns)


def moves_of(agents, stage):
    logs = [path.read_text() for agent in agents if (path := agent.folder / "moves.jsonl").exists()]
    return [
        move for log in logs for line in log.split("\n")[:-1] if (move := json.loads(line))["stage"] == stage
    ]


@needs.raw_sockets
def test_a_collision_ends_with_one_flow_on_the_only_free_spine(folder):
    # Suites side by side each need port 4791 of their own addresses.
    network = IPv4Network(f"127.{SystemRandom().randrange(64, 250)}.{SystemRandom().randrange(250)}.0/24")
    to = Endpoint("127.0.0.1", free_port(socket.SOCK_DGRAM))
    with ExitStack() as stack:
        controller = stack.enter_context(Controller(folder / "c", settings="plan = false"))
        flags = ("--mode", "active", "--no-capture", *controller.agent_flags)
        agents = [
            stack.enter_context(Agent(folder / f"host{n}", *flags, "--address", network[n + 1], "--seed", n))
            for n in range(2)
        ]
        scenario = load_scenario(str(SCENARIO), {"duration_ms": 1_000_000})
        live = LiveRun(scenario, to, stack, agents=folder, network=network)
        live.simulation.world.timeline.fire_due()
        eventually(lambda: run_for(live, 10) and len(live.hosts.registered) == 2)

        # Until the collector runs, the agents have the QPs and cannot know of the collision.
        assert run_for(live, 300) < 25
        assert (spines_of(live), live.hosts.moves_ns) == (["spine0", "spine0"], [])

        token = controller.folder / "collector.token"
        flags = ("--listen", to, "--controller", controller.address, "--token-file", token)
        collector = stack.enter_context(Collector(folder / "rack1", *flags))
        deadline, right = time.monotonic() + 60, ["spine0", "spine2"]
        # A move costs a NAK, so the rate takes a moment to show that both flows have a link to themselves.
        while not (spines_of(live) == right and run_for(live, 200) > 45 and spines_of(live) == right):
            assert time.monotonic() < deadline, (spines_of(live), [agent.log for agent in agents])
            run_for(live, 10)

        eventually(lambda: run_for(live, 10) and moves_of(agents, "seen"))
        first = min(moves_of(agents, "requested"), key=lambda move: move["time"])
        assert first["evidence"]["links"] == first["from_path"][:1]
        with controller.client() as client:
            (seen,) = eventually(
                lambda: [c for c in client.status().collectors if c.health.counts.get("reports")]
            )
            assert (seen.name, seen.reports.get("foreign_rows", 0)) == ("rack1", 0)
            assert sorted(agent.name for agent in client.agents()) == ["host0", "host1"]
            assert len(eventually(client.links)) >= 3
        assert collector.status()["counters"]["skipped"] == {}


def test_the_command_exports_what_it_says_and_names_absent_agents(folder):
    with Collector(folder / "c") as collector:
        flags = ("--to", port_of(collector), "--set", "duration_ms=60", "--json")
        sent = json.loads(operate("sim", "export", SCENARIO, *flags).stdout)["export"]
        assert (sent["reports"] > 100, sent["switches"], sent["probes"]) == (True, 1, None)
        settles(lambda: collector.counts()["reports"], sent["reports"])
        assert (collector.counts()["lost"], collector.status()["queue_pairs"]) == (0, 3)
        network = f"127.{SystemRandom().randrange(64, 250)}.251"
        result = operate(
            "sim", "export", SCENARIO, *flags, "--agents", folder, "--network", f"{network}.0/24"
        )
        assert f"--run-dir {folder}/host1 --address {network}.2" in result.stderr


@needs.tshark
def test_tshark_reads_the_export_by_its_template(folder):
    with ExitStack() as stack:
        sink = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        sink.bind(("127.0.0.1", 0))
        live = LiveRun(
            load_scenario(str(SCENARIO), {"duration_ms": 10}), Endpoint(*sink.getsockname()), stack
        )
        live.simulation.run()
        with (folder / "export.pcap").open("wb") as stream:
            writer = PcapWriter(stream)
            for _ in range(live.datagrams):
                udp = frame.encode_udp("192.0.2.1", "192.0.2.2", 9, sink.recv(1500), udp_dport=4739)
                writer.write(0, frame.encode_ethernet(frame.encode_ip("192.0.2.1", "192.0.2.2", 17, udp)))
    fields = ("-ecflow.sequence", "-ecflow.enterprise_private_entry", "-e_ws.expert")
    command = [shutil.which("tshark"), "-n", "-r", folder / "export.pcap", "-Tfields", *fields]
    records = 0
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        sequence, elements, complaints = line.split("\t")
        assert (int(sequence), complaints) == (records, "")
        records += len(elements.split(",")) // 3
    assert records == live.switches.reports_by_switch.total() > 10


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("--set", "telemetry.format=ioam"), "switches export only ifa"),
        (("--agents", ".", "--network", "192.0.2.0/24"), "within 127.0.0.0/8"),
        (("--agents", ".", "--network", "127.9.9.0/30"), "too small for 6 NICs"),
    ],
)
def test_what_cannot_be_exported_is_refused(flags, complaint):
    result = operate("sim", "export", SCENARIO, "--to", f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}", *flags)
    assert (result.returncode, complaint in result.stderr) == (2, True)
