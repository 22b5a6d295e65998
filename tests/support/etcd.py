"""A real etcd cluster on loopback, and controllers that use it."""

import json
import shutil
import signal
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support.daemons import Controller, Daemon, eventually, free_port

needs_etcd = pytest.mark.skipif(not shutil.which("etcd"), reason="needs etcd: Debian's etcd-server")
# A lone member waits out an election timeout before it serves.
QUICK = ("--heartbeat-interval", 10, "--election-timeout", 100)


class Member:
    def __init__(self, folder, name, flags, scheme):
        self.name, self.address = name, f"127.0.0.1:{free_port()}"
        self.url, self.peer_url = f"{scheme}://{self.address}", f"http://127.0.0.1:{free_port()}"
        self.folder, self.flags, self.process = folder, list(flags), None

    def start(self):
        command = [
            *("etcd", "--name", self.name, "--data-dir", self.folder / self.name),
            *("--listen-client-urls", self.url, "--advertise-client-urls", self.url),
            *("--listen-peer-urls", self.peer_url, "--initial-advertise-peer-urls", self.peer_url),
            *self.flags,
        ]
        with (self.folder / f"{self.name}.log").open("w") as log:
            self.process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)

    @property
    def is_ready(self):
        log = (self.folder / f"{self.name}.log").read_text()
        assert self.process.poll() is None, log
        return "ready to serve client requests" in log

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class EtcdCluster:
    """Its limits and timers are etcd's defaults, unless `flags` change them."""

    def __init__(self, folder, members=3, *, flags=(), scheme="http"):
        folder.mkdir(exist_ok=True)
        self.members = [Member(folder, f"etcd{number}", flags, scheme) for number in range(members)]
        self.addresses = [member.address for member in self.members]
        peers = ",".join(f"{member.name}={member.peer_url}" for member in self.members)
        for member in self.members:
            member.flags += ["--initial-cluster", peers]

    def wait(self):
        eventually(lambda: all(member.is_ready for member in self.members))

    def __enter__(self):
        try:
            for member in self.members:
                member.start()
            self.wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for member in self.members:
            member.kill()


class HaController(Controller):
    """It is ready once it stands by. `etcd` is more lines for that table."""

    def __init__(self, folder, endpoints, *flags, lease_s=2, settings="", etcd="", period_ms=100):
        self.address, self._url = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        folder.mkdir(exist_ok=True)
        (folder / "controller.toml").write_text(
            f'period_ms = {period_ms}\nstate_dir = "."\ngrpc = "{self.address}"\n'
            f'http = "{self._url.removeprefix("http://")}"\n{settings}\n[etcd]\nname = "{folder.name}"\n'
            f"endpoints = {json.dumps(endpoints)}\nlease_s = {lease_s}\n{etcd}"
        )
        arguments = ("controller", "--config", folder / "controller.toml", *flags)
        Daemon.__init__(self, folder, "standing by", *arguments)

    @property
    def url(self):
        return self._url

    @property
    def is_leading(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", verify=False, trust_env=False, timeout=1).is_success
        return False


def leader_of(controllers):
    return eventually(lambda: next((each for each in controllers if each.is_leading), None))
