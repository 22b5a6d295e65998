"""The processes of a small site, each with a loopback address, a group and a folder of its own."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.soak import network
from benchmarks.soak.fabric import Fabric, address_of

GRPC_PORT, HTTP_PORT, ETCD_PORT, INFLUXDB_PORT, MQTT_PORT = 7471, 7470, 2379, 8086, 1883

_FIRST_GROUP = 61_000
_HOPSTEER = ("-m", "hopsteer")
# 8 kB a second and a descriptor a minute: a small object for each report, or a socket for each failover.
_LEAKY_HOPSTEER = (
    "-c",
    """
import itertools, os, runpy, threading, time
def leak(kept=[]):
    for second in itertools.count():
        kept.append(os.urandom(8000) if second % 60 else os.dup(2))
        time.sleep(1)
threading.Thread(target=leak, daemon=True).start()
runpy.run_module("hopsteer", run_name="__main__")
""",
)


def find_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


class Member:
    def __init__(self, kind: str, name: str, number: int, folder: Path) -> None:
        self.kind, self.name, self.folder = kind, name, folder / name
        self.address, self.group = f"127.0.1.{number + 1}", _FIRST_GROUP + number
        self.log_path = self.folder / "log"
        self.command: Sequence[object] = ()
        self.process: subprocess.Popen[bytes]
        self.is_killed = False
        self.folder.mkdir(mode=0o700)
        network.mark_connections(self.group)

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def start(self) -> None:
        # The kernel forgets the signal at a change of group, so setpriv does both, in order.
        launcher = ["setpriv", f"--regid={self.group}", "--clear-groups", "--pdeathsig=KILL"]
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                [*launcher, *map(str, self.command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder)},
                # Linux shares the processors out by session, and each daemon would really have its own.
                start_new_session=True,
            )
        self.is_killed = False

    def send_signal(self, number: signal.Signals) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        """Its children are left to notice, as after the kernel's out-of-memory killer."""
        self.is_killed = True
        self.process.kill()
        self.process.wait()


class Site:
    """`spared` are frozen and cut off like the rest, but never killed, so that they live the whole run."""

    def __init__(self, folder: Path, fabric: Fabric, *, on_etcd: bool, spares: bool, leaks: bool) -> None:
        self.members: list[Member] = []
        self.token = secrets.token_hex(16)
        self._folder = folder
        self.etcd = [self._add("etcd", f"etcd{n}") for n in range(3 * on_etcd)]
        self.influxdb, self.broker = self._add("influxdb", "influxdb"), self._add("broker", "broker")
        self.controllers = [self._add("controller", f"controller{n}") for n in range(1 + on_etcd)]
        self.agents = [self._add("agent", f"host{n}") for n in range(fabric.hosts)]
        self.spared = [self.controllers[0], *self.agents[: fabric.hosts // 2]] if spares else []
        self.grpc = ",".join(f"{member.address}:{GRPC_PORT}" for member in self.controllers)
        self._leaky = self.spared if leaks else []

        (folder / "topology.json").write_text(json.dumps(fabric.topology()))
        (folder / "agent.token").write_text(secrets.token_hex(16))
        self._set_up_outputs()
        for member in self.etcd:
            self._set_up_etcd(member)
        for member in self.controllers:
            self._set_up_controller(member)
        for host, member in enumerate(self.agents):
            self._set_up_agent(member, host)

    def _add(self, kind: str, name: str) -> Member:
        self.members.append(Member(kind, name, len(self.members), self._folder))
        return self.members[-1]

    def _run_hopsteer(self, member: Member, settings: str) -> None:
        program = _LEAKY_HOPSTEER if member in self._leaky else _HOPSTEER
        member.command = [sys.executable, *program, member.kind, "--config", member.write("toml", settings)]

    def _set_up_etcd(self, member: Member) -> None:
        clients, peers = (f"http://{member.address}:{port}" for port in (ETCD_PORT, ETCD_PORT + 1))
        cluster = ",".join(f"{other.name}=http://{other.address}:{ETCD_PORT + 1}" for other in self.etcd)
        member.command = [
            find_program("etcd"),
            f"--name={member.name}",
            f"--data-dir={member.folder}/data",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster={cluster}",
        ]

    def _set_up_outputs(self) -> None:
        folder, address = self.influxdb.folder, self.influxdb.address
        settings = f"""
            reporting-enabled = false
            reporting-disabled = true
            bind-address = "{address}:8088"
            [meta]
            dir = "{folder}/meta"
            [data]
            dir = "{folder}/data"
            wal-dir = "{folder}/wal"
            query-log-enabled = false
            [monitor]
            store-enabled = false
            [http]
            bind-address = "{address}:{INFLUXDB_PORT}"
            log-enabled = false
        """
        self.influxdb.command = [
            find_program("influxd"),
            "run",
            "-config",
            self.influxdb.write("toml", settings),
        ]
        settings = f"user root\nlistener {MQTT_PORT} {self.broker.address}\nallow_anonymous true\n"
        self.broker.command = [find_program("mosquitto"), "-c", self.broker.write("conf", settings)]

    def _set_up_controller(self, member: Member) -> None:
        member.write("operator.token", self.token)
        shutil.copy(self._folder / "agent.token", member.folder)
        endpoints = [f"{other.address}:{ETCD_PORT}" for other in self.etcd]
        # By default these histories take hours to fill, and until then they would look like a leak.
        settings = f"""
            state_dir = "."
            topology = "../topology.json"
            grpc = "{member.address}:{GRPC_PORT}"
            http = "{member.address}:{HTTP_PORT}"
            history.keep_records = 100
            history.keep_events = 200
            gauges.series_minutes = 2
            gauges.interval_s = 2
            mqtt.broker = "{self.broker.address}:{MQTT_PORT}"
            influxdb.url = "http://{self.influxdb.address}:{INFLUXDB_PORT}"
        """
        self._run_hopsteer(member, settings + (f"etcd.endpoints = {endpoints}" if endpoints else ""))

    def _set_up_agent(self, member: Member, host: int) -> None:
        (member.folder / "sysfs").mkdir()
        settings = f"""
            name = "{member.name}"
            mode = "active"
            addresses = "{address_of(host)}"
            run_dir = "."
            state_dir = "."
            tick_ms = 40
            seed = {host}
            capture.interfaces = "nic{host}"
            feedback.listen = "{member.address}:7472"
            host.sysfs = "sysfs"
            policy.probes_per_s = 50
            controller.address = "{self.grpc}"
            controller.token_file = "../agent.token"
        """
        self._run_hopsteer(member, settings)
