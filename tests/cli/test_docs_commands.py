"""Each `hopsteer` in the manual's shell blocks is parsed, and run if a controller is all that it needs."""

import re
import shutil
import subprocess
from dataclasses import replace

import click
import pytest

from hopsteer.main import cli
from hopsteer_topology import format_topology
from hopsteer_topology.generators import LeafSpine
from tests.support import needs
from tests.support.daemons import Controller, operate
from tests.support.manual import PAGES, calls, shell_blocks

# These need root, etcd, a scheduler or agents, or take many seconds. Each has tests of its own.
ONLY_PARSED = {"agent status", "collector status", "demo", "kubernetes", "lab", "run", "slurm"}
ONLY_PARSED |= {"canary add", "move-state", "sim compare", "sim export", "topology live"}
# These name other machines or a service, or never end.
ONLY_PARSED_WITH = re.compile(
    r"--(controller|credentials|etcd|forget|local|state-dir|watch)\b|[$~]| /| -( |$)"
)
ADDED = {
    "agent": ["--check"],
    "collector": ["--check"],
    "controller": ["--check"],
    "sim run": ["--set", "duration_ms=20"],
}
# For the files that the reader is to bring.
STAND_INS = {
    "examples/agent.toml": ["agent.toml"],
    "examples/collector.toml": ["devices.toml"],
    "examples/lab-collision.pcap.gz": ["capture.pcap", "capture.pcapng.gz", "exports.pcap"],
    "examples/cabling.dot": ["dumps"],
    "sim_fabric/hopsteer_sim/scenario/bundled/two-small-jobs.toml": ["mine.toml"],
}
HOSTS = [*(f"gpu{n:03}" for n in range(1, 129)), "gpu1", "gpu2", "gpu7", "gpu20", *"abcd"]


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    """It knows the hosts, links and jobs that the manual names."""
    folder = tmp_path_factory.mktemp("manual")
    fabric = replace(LeafSpine(leaves=17, spines=4, hosts_per_leaf=8).build(), hosts=HOSTS)
    (folder / "fabric.json").write_text("".join(format_topology(fabric)))
    with (
        Controller(folder / "state", "--topology", folder / "fabric.json") as running,
        running.http() as http,
    ):
        jobs = [{"id": job, "nodes": ["a", "b"]} for job in ("4711", "vision", "default/train")]
        report = {"kind": "slurm", "interval_s": 600, "jobs": jobs}
        http.put("/api/v1/schedulers/slurm", json=report).raise_for_status()
        yield running


def defaults_for(command, values):
    return values | {
        word: defaults_for(inner, values) for word, inner in getattr(command, "commands", {}).items()
    }


@pytest.fixture
def reader(controller, tmp_path, monkeypatch):
    """A folder with the examples, and defaults that lead there and never to this machine's own daemons."""
    shutil.copytree(needs.PROJECT / "examples", tmp_path / "examples")
    for source, names in STAND_INS.items():
        for name in names:
            shutil.copy(needs.PROJECT / source, tmp_path / name)
    (tmp_path / "hosts.txt").write_text("node1\nnode2\n")
    (tmp_path / "copy").mkdir()
    monkeypatch.chdir(tmp_path)
    for name in ("HOPSTEER_CONTROLLER", "HOPSTEER_CREDENTIALS", "HOPSTEER_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    folders = {"state_dir": controller.folder}
    defaults = defaults_for(cli, folders) | {"doctor": {"run_dir": tmp_path, "sysfs": tmp_path / "copy"}}
    defaults["credentials"] = defaults_for(
        cli.commands["credentials"], {"state_dir": tmp_path, "controller": "127.0.0.1:1"}
    )
    monkeypatch.setitem(cli.context_settings, "default_map", defaults)


def parse(arguments):
    """Returns the command's name, or raises click's error."""
    command, words = cli, []
    while True:
        context = click.Context(command, **command.context_settings)
        rest = click.Command.parse_args(command, context, list(arguments))
        if not (rest and isinstance(command, click.Group)):
            return " ".join(words)
        word, command, arguments = command.resolve_command(context, rest)
        words.append(word)


def can_run(name, arguments):
    is_listed = {name, name.split()[0]} & ONLY_PARSED
    return not (is_listed or ONLY_PARSED_WITH.search(" ".join(arguments)))


@pytest.mark.parametrize("page", [page for page in PAGES if any(calls(page))], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, reader):
    for arguments in calls(page):
        if can_run(name := parse(arguments), arguments):
            result = operate(*arguments, *ADDED.get(name, ()))
            assert result.returncode == 0, f"hopsteer {' '.join(arguments)}\n{result.stderr}"


def test_most_commands_are_run_and_a_wrong_one_is_noticed():
    found = [arguments for page in PAGES for arguments in calls(page)]
    run = [arguments for arguments in found if can_run(parse(arguments), arguments)]
    assert len(run) > len(found) / 2 > 50
    for wrong in (["sim", "walk"], ["links", "--colour"], ["why"]):
        with pytest.raises(click.UsageError):
            parse(wrong)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_calls_of_the_api_are_answered(controller):
    blocks = [
        [line for line in block if line.startswith("api")] for page in PAGES for block in shell_blocks(page)
    ]
    script = "\n".join(line for block in blocks for line in block if "watch" not in line)
    assert script.count("\napi ") > 8
    script = script.replace("127.0.0.1:7470", controller.url).replace("curl", "curl --fail --noproxy '*'")
    result = subprocess.run(
        ["bash", "-exc", script], cwd=controller.folder.parent, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
