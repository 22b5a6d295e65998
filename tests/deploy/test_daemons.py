"""Runs each shipped unit's and manifest's command, with the capabilities that it is given and no others."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from hopsteer_sim.lab.namespaces import Namespaces, run_tool
from tests.support import needs
from tests.support.daemons import COMMAND, eventually, operate

UNITS = sorted(needs.PROJECT.glob("deploy/*/*.service"))
INSTALLED = "/opt/hopsteer/.venv/bin/hopsteer"

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
needs_setpriv = pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv")


def unit_of(daemon):
    """Its arguments and its capabilities."""
    text = (needs.PROJECT / f"deploy/systemd/hopsteer-{daemon}.service").read_text().replace("\\\n", " ")
    keys = dict(re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE))
    assert keys["CapabilityBoundingSet"] == keys.get("AmbientCapabilities", "")
    return shlex.split(keys["ExecStart"])[1:], re.findall(r"CAP_(\w+)", keys["CapabilityBoundingSet"])


class Machine:
    """A network namespace, and a folder that stands for its root."""

    def __init__(self, root, namespace, stack):
        self.root, self._namespace, self._stack = root, namespace, stack

    def rooted(self, text):
        return re.sub(r"(?<![\w.])/(etc|run|var)/", rf"{self.root}/\1/", text)

    def write(self, path, text):
        file = Path(self.rooted(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(self.rooted(text))

    def operate(self, line):
        result = operate(*shlex.split(self.rooted(line)))
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _command(self, arguments, capabilities):
        allowed = ",".join(["-all", *(f"+{name.lower()}" for name in capabilities)])
        confined = ["setpriv", f"--bounding-set={allowed}", "--inh-caps=-all", "--no-new-privs"]
        return ["ip", "netns", "exec", self._namespace, *confined, *COMMAND, *map(self.rooted, arguments)]

    def start(self, arguments, capabilities):
        """Returns a function that reads its log."""
        log = self.root / f"{len(list(self.root.glob('*.log')))}.log"
        with log.open("w") as stream:
            process = subprocess.Popen(self._command(arguments, capabilities), stderr=stream)

        def read_log():
            assert process.poll() is None, log.read_text()
            return log.read_text()

        @self._stack.callback
        def stop():
            process.terminate()
            assert process.wait(30) == 0, log.read_text()

        return read_log


@pytest.fixture
def machine(tmp_path_factory):
    namespaces = Namespaces(["host"])
    name = namespaces.names["host"]
    with ExitStack() as stack:
        stack.callback(namespaces.remove)
        run_tool("ip", "netns", "add", name)
        run_tool("ip", "-netns", name, "link", "set", "lo", "up")
        yield Machine(tmp_path_factory.mktemp("root"), name, stack)


@needs_systemd
def test_systemd_finds_nothing_wrong_with_the_units(tmp_path):
    for unit in UNITS:
        (tmp_path / unit.name).write_text(unit.read_text().replace(INSTALLED, sys.executable))
    result = subprocess.run(
        ["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "hopsteer" not in result.stdout + result.stderr


@needs.lab
@needs_setpriv
def test_the_daemons_find_each_other_with_only_the_capabilities_that_they_are_given(machine):
    state = "--state-dir /var/lib/hopsteer/controller"
    machine.write("/etc/hopsteer/controller.toml", (needs.PROJECT / "examples/controller.toml").read_text())
    machine.write("/etc/hopsteer/collector.toml", (needs.PROJECT / "examples/collector.toml").read_text())
    machine.write("/etc/hopsteer/agent.toml", "")
    controller = machine.start(*unit_of("controller"))
    eventually(lambda: "listening on" in controller())
    for name, role, folder in (
        ("gpu1", "agent", "credentials"),
        ("rack1", "collector", "collector-credentials"),
    ):
        machine.operate(f"credentials issue {name} --role {role} {state} --out /etc/issued")
        shutil.move(machine.rooted(f"/etc/issued/{name}"), machine.rooted(f"/etc/hopsteer/{folder}"))
    agent, collector = machine.start(*unit_of("agent")), machine.start(*unit_of("collector"))

    eventually(lambda: agent() and collector() and "agent gpu1 connected" in controller())
    eventually(lambda: "collector rack1 connected" in controller())
    assert "CAP_NET_RAW" not in agent()


@needs.lab
@needs_setpriv
@pytest.mark.parametrize("is_counters_only", [False, True])
def test_the_daemon_sets_agent_needs_its_one_capability_only_to_capture(machine, is_counters_only):
    _, settings, daemon_set = yaml.safe_load_all((needs.PROJECT / "deploy/kubernetes/agent.yaml").read_text())
    (container,) = daemon_set["spec"]["template"]["spec"]["containers"]
    text = settings["data"]["agent.toml"].replace("controller.example", "127.0.0.1")
    machine.write("/etc/hopsteer/settings/agent.toml", text)
    machine.operate("credentials tls localhost --state-dir /etc/hopsteer/credentials")
    machine.write("/etc/hopsteer/credentials/agent.token", "a" * 32)
    arguments = [argument.replace("$(NODE_NAME)", "n1") for argument in container["args"]]
    arguments += ["--run-dir", "/run/hopsteer", "--state-dir", "/var/lib/hopsteer/agent"]
    capabilities = [] if is_counters_only else container["securityContext"]["capabilities"]["add"]

    log = machine.start(arguments, capabilities)
    eventually(lambda: "jobs register" in log() and (machine.root / "run/hopsteer/status.sock").exists())
    assert ("CAP_NET_RAW" in log()) == is_counters_only
    assert json.loads(machine.operate("agent status --json --run-dir /run/hopsteer"))["name"] == "n1"
