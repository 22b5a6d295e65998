"""What people type and save."""

from base64 import urlsafe_b64encode

from hopsteer.commands.devices_file import read_devices
from hopsteer_agent.settings import AgentSettings, LoneCollectorSettings
from hopsteer_controller.access.issuing import read_holders
from hopsteer_controller.access.roles import Role
from hopsteer_controller.schedulers.kubernetes.settings import KubernetesSettings
from hopsteer_controller.schedulers.slurm.settings import SlurmSettings
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_controller.service.errors import InvalidError
from hopsteer_controller.service.paging import page_of
from hopsteer_controller.topology_files import load_host_topology, load_topology
from hopsteer_proto.queries import PageRequest
from hopsteer_runtime import addresses
from hopsteer_runtime.connection_file import CONNECTION_FILE, Directions, read_directions
from hopsteer_runtime.credentials import read_secrets
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.moments import parse_duration_s, parse_moment_ns
from hopsteer_runtime.settings import load_settings
from hopsteer_sim.scenario.scenario import bundled_scenarios, load_scenario
from hopsteer_sim.workloads.flows_file import read_flows
from hopsteer_topology import TopologyError
from hopsteer_topology.domains import Domains
from hopsteer_topology.exports import export_topology
from hopsteer_topology.hostlist import compress_hostlist, expand_hostlist
from hopsteer_topology.lint import find_problems
from tests.fuzz.harness import Target
from tests.fuzz.mutations import mutate_json, mutate_text
from tests.support import hosts
from tests.support.needs import PROJECT
from tests.topology import (
    test_cabling_files,
    test_host_files,
    test_lldp_files,
    test_node_lists,
    test_slurm_files,
)

NOW_NS = 1_800_000_000 * 10**9


def saved(name):
    return (PROJECT / name).read_text()


def text_target(name, read, seeds, refusals=(), *, mutate=mutate_text, **sizes):
    """`read` takes text as a command line or a program gives it: bytes that are not UTF-8 stay in it."""

    def start(run):
        def read_bytes(data):
            outcome = read(data.decode(errors="surrogateescape"))
            return outcome if type(outcome) is Outcome else "read"

        yield [seed.encode() for seed in seeds], read_bytes

    return Target(name, start, mutate, refusals, **{"inputs": 50_000, "quick": 300} | sizes)


def file_target(name, read, seeds, *, called="file", mutate=mutate_text, refusals=BadInputError, **sizes):
    """`read` takes a path."""

    def start(run):
        path = run.folder / called

        def read_bytes(data):
            path.unlink(missing_ok=True)  # some file systems flush a file that is cut to nothing
            path.write_bytes(data)
            outcome = read(path)
            return outcome if type(outcome) is Outcome else "read"

        yield [seed.encode() for seed in seeds], read_bytes

    return Target(name, start, mutate, refusals, **{"inputs": 5000, "quick": 60} | sizes)


class Outcome(str):
    """What a reader that raises nothing made of its input."""


def _use_topology(path):
    """A file that was taken must also be fit to check and to convert."""
    imported = load_topology(path)
    find_problems(Domains(imported.fabric))
    export_topology(imported, "hopsteer")[0].encode()


def _topology(name, *seeds):
    return file_target(name, _use_topology, seeds, mutate=mutate_json, quick=40)


def _settings(name, model, *seeds):
    return file_target(name, lambda path: load_settings(model, path, {}), seeds, inputs=3000, quick=40)


def _read_hostlist(text):
    names = expand_hostlist(text)
    if len(names) < 1000:
        assert expand_hostlist(compress_hostlist(names)) == names


def _read_time(text):
    assert 0 < parse_moment_ns(text, NOW_NS) < 1 << 63


def _read_address(text):
    kind, _, rest = text.partition(" ")
    readers = {"ip": addresses.parse_ip_endpoint, "net": addresses.canonical_network}
    if kind in readers:
        readers[kind](rest)
    else:
        addresses.is_local(addresses.check_grpc_target(rest))


def _read_page_token(text):
    """Its JSON is changed as often as its letters are."""
    token = urlsafe_b64encode(text.encode(errors="replace")).decode() if text.startswith("[") else text
    items = [("leaf0", 1), ("leaf0", 2), ("leaf1", 1)]
    page, _ = page_of(items, tuple, PageRequest(page_token=token, page_size=1))
    assert len(page) <= 1


def _flows(run):
    fabric = load_scenario("two-small-jobs").build_fabric()
    seeds = (
        saved("examples/export/colliding.csv"),
        "Flows\nSrc;Dst;Bytes;Start;Ack spine\nhost0;2;1.000.000;0,5;spine1\n# a comment\n1;3;5000;;-\n",
        'src\tdst\tbytes\n"0"\t"1"\t"1e6"\r\n',
    )
    yield from file_target("", lambda path: read_flows(path, fabric), seeds).start(run)


_DEVICES = """[[devices]]
switch_id = 101
addresses = ["192.0.2.1"]
cell_bytes = 208
chip = "tomahawk5"
ports = {1 = 2}
drop_kinds = {acl = "buffer"}
"""
_TIMES = (
    "now",
    "03:10",
    "yesterday 3:10:05 pm utc",
    "2026-03-01T03:10:00.5+02:00",
    "20m ago",
    "@1800000000.25",
)
_SLURM = test_slurm_files

TARGETS = (
    _topology("topology-own", saved("examples/topology.json")),
    _topology("topology-dot", test_cabling_files.DOT, saved("examples/cabling.dot")),
    _topology("topology-containerlab", test_cabling_files.LAB),
    _topology("topology-slurm", _SLURM.TREE, _SLURM.PRINTED_TREE, _SLURM.BLOCKS, _SLURM.PRINTED_BLOCKS),
    _topology("topology-slurm-yaml", _SLURM.YAML),
    _topology("topology-lldp", *(layout("alpha", True) for layout in test_lldp_files.LAYOUTS)),
    _topology("topology-kubernetes", test_node_lists.node_list()),
    file_target(
        "host-matrix",
        load_host_topology,
        [test_host_files.PAIRS, hosts.nvidia_smi(2, hosts.switched), saved("examples/host.txt")],
    ),
    file_target(
        "host-nccl-xml", load_host_topology, [test_host_files.dump(*[test_host_files.TO_SWITCH] * 4)]
    ),
    text_target(
        "hostlists",
        _read_hostlist,
        ["gpu[01-04,07],r[1-2]n[08-10]-ib", "a1 a2,b09,b10"],
        TopologyError,
        inputs=10_000,
    ),
    Target("csv", _flows, mutate_text, BadInputError),
    _settings("settings-agent", AgentSettings, saved("examples/agent.toml")),
    _settings("settings-collector", LoneCollectorSettings, saved("examples/collector.toml")),
    _settings("settings-controller", ControllerSettings, saved("examples/controller.toml")),
    _settings("settings-slurm", SlurmSettings, saved("deploy/slurm/slurm.toml")),
    _settings("settings-kubernetes", KubernetesSettings, '[controller]\naddress = "127.0.0.1:4790"\n'),
    file_target(
        "scenarios",
        lambda path: load_scenario(str(path)),
        [p.read_text() for p in bundled_scenarios().values()],
    ),
    file_target("devices", read_devices, [_DEVICES]),
    file_target(
        "holders", lambda path: read_holders(path, Role.AGENT), ['gpu1 10.0.0.1 # a\n"gpu2";fd00::1\n']
    ),
    file_target("secrets", read_secrets, [f"# a comment\n{'a1' * 16}\n{'b' * 16}\n"], inputs=2000),
    file_target(
        "connection",
        lambda path: read_directions(path.parent),
        [Directions("gpu1", "127.0.0.1:4790", token_file="token").to_text() + "# 1\n"],
        called=CONNECTION_FILE,
    ),
    text_target(
        "page-tokens",
        _read_page_token,
        ['["leaf0", 1]', "WyJsZWFmMCIsIDFd"],
        InvalidError,
        mutate=mutate_json,
        inputs=20_000,
    ),
    text_target("times", _read_time, _TIMES, ValueError, inputs=20_000),
    text_target("durations", parse_duration_s, ["90s", "1h 30min", "2.5 days"], ValueError, inputs=20_000),
    text_target(
        "addresses",
        _read_address,
        ["ip [fd00::1]:4792", "net 10.0.0.0/8", "grpc head:4790", "grpc unix:/a"],
        ValueError,
        inputs=20_000,
    ),
)
