"""Runs the real command, and real daemons on loopback."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle

import httpx
from click.testing import CliRunner

from hopsteer.main import cli
from hopsteer_proto.client import Client
from hopsteer_runtime.errors import HopsteerError
from tests.support.forked import Forked

COMMAND = [sys.executable, "-m", "hopsteer"]
# Below those that agents keep for errands. Shuffled, so that suites side by side seldom try the same one.
# Each of pytest's workers has its own.
_WORKER, _WORKERS = os.getenv("PYTEST_XDIST_WORKER", "gw0"), os.getenv("PYTEST_XDIST_WORKER_COUNT", "1")
_OWN_PORTS = range(10_000 + int(_WORKER.removeprefix("gw")), 16_000, int(_WORKERS))
_PORTS = cycle(random.sample(_OWN_PORTS, len(_OWN_PORTS)))


def hopsteer(*arguments, stdin=b"", **options):
    result = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert "Traceback" not in result.stderr, result.stderr
    return result


def hopsteer_json(*arguments, **options):
    result = hopsteer(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def operate(*arguments):
    """Like `hopsteer`, but in this process, for tests that would spend their time on start-up."""
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    status, stderr = result.exit_code, result.stderr
    if isinstance(result.exception, HopsteerError):
        status, stderr = result.exception.exit_status, f"{stderr}hopsteer: {result.exception}\n"
    elif isinstance(result.exception, Exception):
        raise result.exception
    return subprocess.CompletedProcess(arguments, status, result.stdout, stderr)


def eventually(probe, timeout_s=30):
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def settles(probe, expected, timeout_s=30):
    """Waits until `probe` gives `expected`. What a daemon shows on its way there proves nothing."""
    deadline = time.monotonic() + timeout_s
    while (value := probe()) != expected:
        assert time.monotonic() < deadline, f"it stayed at {value!r}, and did not become {expected!r}"
        time.sleep(0.02)


def free_port(kind=socket.SOCK_STREAM):
    """It is below the ports that the kernel hands out, so no socket takes it by chance before it is used."""
    while True:
        with socket.socket(socket.AF_INET, kind) as sock, suppress(OSError):
            sock.bind(("127.0.0.1", next(_PORTS)))
            return sock.getsockname()[1]


def _is_listening(path):
    with socket.socket(socket.AF_UNIX) as sock:
        return sock.connect_ex(str(path)) == 0


class Daemon:
    def __init__(self, folder, ready_text, *arguments):
        self.folder, self._ready_text, self._arguments = folder, ready_text, arguments
        folder.mkdir(exist_ok=True)
        self.start()

    def start(self, **options):
        arguments = list(map(str, self._arguments))
        with (self.folder / "log").open("w") as log:
            self.process = (
                subprocess.Popen([*COMMAND, *arguments], stderr=log, **options)
                if options
                else Forked(arguments, log.name)
            )
        eventually(lambda: self._ready_text in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.terminate()
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, signal.SIGCONT)  # a test that failed may have left it stopped
            assert self.process.wait(30) == 0, self.log
        assert "Traceback" not in self.log, self.log


class Controller(Daemon):
    def __init__(self, folder, *flags, settings="", period_ms=100):
        self.address = f"127.0.0.1:{free_port()}"
        folder.mkdir(exist_ok=True)
        basics = f'period_ms = {period_ms}\nstate_dir = "."\ngrpc = "{self.address}"\nhttp = "127.0.0.1:0"'
        (folder / "controller.toml").write_text(f"{basics}\n{settings}")
        super().__init__(folder, "listening on", "controller", "--config", folder / "controller.toml", *flags)

    def token(self, role):
        return (self.folder / f"{role}.token").read_text().strip()

    def client(self, role="operator", **options):
        return Client(self.address, token=self.token(role), **options)

    @property
    def url(self):
        return re.search(r"REST is at (\S+)", self.log)[1]

    def http(self, role="operator", *, verify=False):
        """With a role of `None` it sends no token. Under TLS, `verify` takes an SSL context."""
        headers = {"Authorization": f"Bearer {self.token(role)}"} if role else {}
        return httpx.Client(base_url=self.url, headers=headers, verify=verify, trust_env=False, timeout=30)

    @property
    def agent_flags(self):
        return "--controller", self.address, "--token-file", self.folder / "agent.token"

    def operate(self, *arguments):
        return operate(*arguments, "--controller", self.address, "--state-dir", self.folder)

    def wait_for(self, *names):
        with self.client() as client:
            eventually(lambda: set(names) <= {agent.name for agent in client.agents() if agent.connected})


class Shard(Daemon):
    def __init__(self, folder, controller, *flags, ready_text=": connected"):
        self.address, self.token = f"127.0.0.1:{free_port()}", controller.token
        flags = flags or ("--name", folder.name, "--token-file", controller.folder / "shard.token")
        super().__init__(
            folder, ready_text, "shard", "--grpc", self.address, "--controller", controller.address, *flags
        )


class Agent(Daemon):
    def __init__(self, folder, *flags):
        """A settings file must give its own `feedback.listen`. Tests side by side would share the default."""
        listen = () if "--config" in flags else ("--feedback-listen", "127.0.0.1:0")
        flags = ("--run-dir", folder, "--state-dir", folder, "--name", folder.name, *listen, *flags)
        super().__init__(folder, "jobs register", "agent", *flags)

    def start(self):
        super().start()
        # A killed agent leaves its socket behind, so the file proves nothing.
        eventually(lambda: _is_listening(self.folder / "status.sock"))

    def operate(self, *arguments):
        return operate(*arguments, "--run-dir", self.folder)
