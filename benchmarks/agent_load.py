"""A real agent's processor and memory use under load (needs root). docs/benchmarks.md has the method."""

import argparse
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from traffic import stamped_frame

from hopsteer_agent.actuator.client import ActuatorClient
from hopsteer_agent.status import read_status
from hopsteer_sim.lab.namespaces import Namespaces, missing_requirements, run_tool, work_folder
from hopsteer_sim.processes import Processes
from hopsteer_telemetry import QpKey
from hopsteer_telemetry.wire.frame import ROCE_PORT

SIDES = {"a": "b", "b": "a"}
ADDRESSES_PER_SIDE = 64
QPS_PER_ADDRESS_PAIR = 16
WARM_UP_S = 8
HOPSTEER = [sys.executable, "-m", "hopsteer"]


class FixedQp:
    """The agents are in shadow mode, so they never ask for a move."""

    def __init__(self, qp: QpKey, udp_sport: int) -> None:
        self.socket = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        self.socket.bind((qp.src, udp_sport))
        self.socket.connect((qp.dst, ROCE_PORT))

    def set_port(self, udp_sport: int) -> None:
        raise AssertionError("an agent in shadow mode asked for a move")


class Host:
    """An agent, the QPs registered with it, and their stamped packets on the way to the other host."""

    def __init__(
        self, side: str, folder: Path, processes: Processes, queue_pairs: int, queue_bytes: int
    ) -> None:
        self.home, far = folder / side, SIDES[side]
        addresses = [f"fd00:{side}::{n + 1:x}" for n in range(ADDRESSES_PER_SIDE)]
        script = ["link set lo up", "link set wire up", f"route add fd00:{far}::/64 dev wire"]
        run_tool(
            "ip",
            "-6",
            "-batch",
            "-",
            script=script + [f"address add {a}/128 dev wire nodad" for a in addresses],
        )
        # One feedback endpoint per far address, as if each were a host of its own.
        peers = [address.replace(f":{side}:", f":{far}:") for address in addresses]
        (folder / f"{side}.toml").write_text(
            f'name = "{side}"\nrun_dir = "{side}"\nstate_dir = "{side}"\ntelemetry.sampled = true\n'
            f"feedback.peers = [{{addresses = {peers}}}]\n"
            f'[controller]\naddress = "unix:{folder}/controller.sock"\n'
            'token_file = "controller/agent.token"\n'
        )
        self.pid = processes.start(side, [*HOPSTEER, "agent", "--config", str(folder / f"{side}.toml")]).pid
        self.wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.wire.bind(("wire", 0))
        self.client = ActuatorClient(self.home / "actuator.sock")
        self.frames: list[tuple[bytes, bytes]] = []
        for number in range(queue_pairs):
            pair = number // QPS_PER_ADDRESS_PAIR
            dst = peers[(pair + pair // ADDRESSES_PER_SIDE) % ADDRESSES_PER_SIDE]
            qp, udp_sport = QpKey(addresses[pair % ADDRESSES_PER_SIDE], dst, 256 + number), 50_000 + pair
            if number % QPS_PER_ADDRESS_PAIR == 0:
                target = FixedQp(qp, udp_sport)
            self.client.add(target, dest_qp=qp.dest_qp, job="benchmark")
            frame, psn_at = stamped_frame(
                "ioam", qp, udp_sport, 0, queue_bytes=queue_bytes, time_ns=0, payload_bytes=256
            )
            self.frames.append((frame[:psn_at], frame[psn_at + 3 :]))
        self._sent = 0

    def has_registered_all(self) -> bool:
        self.client.poll()
        return len(self.client.registered) == len(self.frames)

    def send_up_to(self, total: int) -> None:
        for index in range(self._sent, total):
            sample, number = divmod(index, len(self.frames))
            head, tail = self.frames[number]
            self.wire.send(head + (512 * sample % 2**24).to_bytes(3) + tail)
        self._sent = total

    def cpu_s(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        return (
            int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
        )


def wait_for(is_done: Callable[[], bool], processes: Processes) -> None:
    deadline = time.monotonic() + 60
    while not is_done():
        processes.check()
        if time.monotonic() > deadline:
            sys.exit("the daemons did not start")
        time.sleep(0.002)


def run(options: argparse.Namespace, queue_bytes: int) -> str:
    with ExitStack() as stack:
        folder = stack.enter_context(work_folder())
        namespaces, processes = Namespaces(SIDES), Processes(folder)
        stack.callback(namespaces.remove)
        stack.callback(processes.kill_all)
        namespaces.create()
        a, b = namespaces.names.values()
        run_tool("ip", *f"link add wire netns {a} type veth peer name wire netns {b}".split())
        flags = ["--grpc", f"unix:{folder}/controller.sock", "--state-dir", f"{folder}/controller"]
        processes.start("controller", [*HOPSTEER, "controller", *flags])
        wait_for((folder / "controller.sock").exists, processes)
        hosts = []
        for side in SIDES:
            with namespaces.inside(side):
                hosts.append(Host(side, folder, processes, options.queue_pairs, queue_bytes))
        for host in hosts:
            wait_for(host.has_registered_all, processes)
        started = time.monotonic()

        def send_until(elapsed_s: float) -> tuple[float, float, dict]:
            while (now := time.monotonic()) < started + elapsed_s:
                for host in hosts:
                    host.send_up_to(int((now - started) * options.samples_per_s))
                time.sleep(0.001)
            return time.monotonic(), hosts[0].cpu_s(), read_status(hosts[0].home)

        (start_s, start_cpu_s, before), (end_s, end_cpu_s, after) = (
            send_until(WARM_UP_S),
            send_until(WARM_UP_S + options.seconds),
        )
        capture = after["counters"]["capture"]
        samples_per_s = (capture["frames"] - before["counters"]["capture"]["frames"]) / (end_s - start_s)
        tracked = sum(bool(qp["hops"]) and qp["steerable"] for qp in after["queue_pairs"])
        oldest_s = max(qp["age_ms"] or 0 for qp in after["queue_pairs"]) / 1000
        cores = (end_cpu_s - start_cpu_s) / (end_s - start_s)
        load = f"{tracked:,} | {samples_per_s:,.0f} | {capture['drops']} | {oldest_s:.1f}"
        return f"{load} | {cores:.2f} | {hosts[0].peak_mb():.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queue-pairs", type=int, default=4096)
    parser.add_argument("--samples-per-s", type=int, default=50_000)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    if missing := missing_requirements(["ip"]):
        sys.exit(f"this benchmark needs {' and '.join(missing)}")
    print("| Fabric | QPs tracked | Samples per s | Capture drops | Oldest news, s | Cores | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for fabric, queue_bytes in [("quiet", 2000), ("every QP queued", 200_000)]:
        print(f"| {fabric} | {run(options, queue_bytes)} |", flush=True)


if __name__ == "__main__":
    main()
