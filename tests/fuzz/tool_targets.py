"""What other programs and the kernel say: Slurm, Kubernetes, rdma, ethtool, sysfs and cgroups."""

import json
import re
from dataclasses import dataclass

from hopsteer_agent.host.devices import read_ports
from hopsteer_agent.host.ethtool import parse_statistics
from hopsteer_agent.host.jobs import MAX_LABEL_LENGTH, owner_of
from hopsteer_agent.host.queue_pairs import DiscoveryError, parse_listing
from hopsteer_agent.host.readings import read_counters
from hopsteer_controller.schedulers.kubernetes import jobs as pod_jobs
from hopsteer_controller.schedulers.kubernetes import keys
from hopsteer_controller.schedulers.kubernetes.nodes import read_node
from hopsteer_controller.schedulers.kubernetes.pods import needs_of, read_pod
from hopsteer_controller.schedulers.scheduler import SchedulerError
from hopsteer_controller.schedulers.slurm import comments, jobs, nodes
from hopsteer_controller.schedulers.slurm.commands import Commands
from hopsteer_controller.schedulers.slurm.needs import meets
from hopsteer_runtime.errors import BadInputError
from tests.fuzz.file_targets import Outcome, text_target
from tests.fuzz.harness import Target
from tests.fuzz.mutations import mutate_json, mutate_text


@dataclass(frozen=True)
class _Printed(Commands):
    """Runs nothing. Each command gives the next paragraph, with `;` between its columns."""

    paragraphs: list[str] | None = None

    def run(self, name, *arguments):
        token = re.search(r"\|(\w+)!", " ".join(arguments))[1]
        lines = self.paragraphs.pop(0).splitlines() if self.paragraphs else []
        return "".join(f"{line.replace(';', f'|{token}|')}|{token}!\n" for line in lines)


_SINFO = """\
gpu1;gpu1.a;batch*;up;idle+cloud;h100,ib;gpu:h100:8(S:0-1);128;1024000;Unknown;none
gpu2;gpu2;batch*;up;mixed+drain*;(null);gres/gpu:h100=2,nic:4;128;1024000;root;hopsteer: loss : Not responding
"""
_SQUEUE = """\
4711;4711;4711;N/A;PENDING;JobHeldUser;1800000000;N/A;;;hopsteer:wait=5m;train
4712;4700_3;4700;N/A;RUNNING;None;1800000000;1800000005;gpu[01-04,07];;(null);eval

4711;gpu[08-09]

4711;2;2;16;4;8;1.5G;batch,debug;(h100|a100)&ib;cpu=16,mem=24G,node=2;gres:gpu:4;gres/gpu=8;gres/gpu:h100=1;;
"""


def _read_sinfo(text):
    for node in nodes.read_nodes(_Printed(paragraphs=[text])).values():
        node.standing()


def _read_squeue(text):
    commands = _Printed(paragraphs=text.split("\n\n"))
    queue = {row["JobID"]: row for row in jobs.read_queue(commands)}
    list(jobs.running(queue.values()))
    for job, request in jobs.read_requests(commands).items():
        if job in queue:
            meets(jobs.needs_of(queue[job] | request, 1_800_000_000).constraint, frozenset({"ib"}))


def _read_comment(text):
    if (comment := comments.read_comment(text)) is None:
        return Outcome("not ours")
    comment.rewritten(comments.Stage.PASSED, text)
    return comments.read_options(comment.detail)


def _read_tags(text):
    tags = dict(line.partition("=")[::2] for line in text.splitlines())
    pod_jobs.read_membership("team", "train-3", tags)
    return Outcome("problem named") if pod_jobs.read_wishes(tags).problem else None


def _read_objects(text):
    """The extender answers 400 to each of these exceptions, since its caller's Pod is not checked first."""
    document = json.loads(text)
    node = read_node(document["node"])
    needs_of(read_pod(document["pod"], ("nvidia.com/gpu",))).constraints.admit(node)


_NOT_A_POD = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_TAGS = {
    keys.GROUP: "train",
    keys.RANK: "3",
    keys.SIZE: "16",
    keys.PATTERN: "All_To_All",
    keys.REQUIRE: "pod",
}
_AMOUNTS = {"cpu": "1500m", "memory": "1.5Gi", "nvidia.com/gpu": "8", "hugepages-2Mi": "1e3"}
_TERM = {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["3"]}]}
_OBJECTS = {
    "node": {
        "metadata": {"name": "gpu1", "labels": {"rack": "4"}},
        "spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]},
        "status": {"allocatable": _AMOUNTS, "conditions": [{"type": "Ready", "status": "True"}]},
    },
    "pod": {
        "metadata": {"namespace": "team", "name": "train-3", "uid": "a", "annotations": _TAGS},
        "spec": {
            "containers": [{"resources": {"limits": _AMOUNTS}, "ports": [{"hostPort": 22}]}],
            "tolerations": [{"key": "gpu", "operator": "Exists"}],
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_TERM]}
                }
            },
        },
        "status": {"phase": "Pending", "startTime": "2026-03-01T03:10:00Z"},
    },
}
_QP = {"ifname": "rxe0", "port": 1, "lqpn": 17, "rqpn": 99, "type": "RC", "state": "RTS", "pdn": 1}
_LISTING = [_QP | {"pid": 105, "comm": "train"}, _QP | {"lqpn": 18}]
_PORT_FILES = {
    "state": "4: ACTIVE",
    "rate": "400 Gb/sec (4X NDR)",
    "link_layer": "Ethernet",
    "gids/3": "0000:0000:0000:0000:0000:ffff:0a00:0001",
    "gid_attrs/types/3": "RoCE v2",
    "gid_attrs/ndevs/3": "eth2",
    "counters/port_xmit_data": "123456789",
    "hw_counters/out_of_sequence": "12",
}
_POD = "1a2b3c4d-0000-4000-8000-123456789abc"
_CGROUPS = (
    "0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0\n",
    "4:memory:/slurm_gpu1/uid_1000/job_4711/step_batch\n3:cpu:/\n",
    f"0::/kubepods.slice/kubepods-pod{_POD.replace('-', '_')}.slice/cri-containerd-1.scope\n",
    "PATH=/bin\0HOPSTEER_JOB=vision\0SLURM_JOB_ID=4711\0",
)


def _write(path, data):
    path.unlink(missing_ok=True)
    path.write_bytes(data)


def _sysfs(run):
    """A line for each of a port's files."""
    sysfs, written = run.folder / "infiniband", {}
    paths = [sysfs / "mlx5_0/ports/1" / name for name in _PORT_FILES]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)

    def read(data):
        for path, line in zip(paths, data.split(b"\n"), strict=False):
            if written.get(path) != line:
                _write(path, line)
                written[path] = line
        (port,) = read_ports(sysfs)
        reading = read_counters(port, everything=True)
        assert all(0 <= value < 1 << 64 for value in reading.values.values())
        return "read" if port.gids and not reading.unreadable else "read in part"

    yield ["\n".join(_PORT_FILES.values()).encode()], read


def _cgroups(run):
    (run.folder / "7").mkdir()
    (run.folder / f"team_train-3_{_POD}").mkdir()

    def read(data):
        for name in ("cgroup", "environ"):
            _write(run.folder / "7" / name, data)
        labels = list(filter(None, owner_of(7, run.folder, run.folder)))
        assert all(label.isprintable() and len(label) <= MAX_LABEL_LENGTH for label in labels)
        return "read" if labels else "no owner"

    yield [text.encode() for text in _CGROUPS], read


_LEFT_TO_SLURM = (SchedulerError, BadInputError)

TARGETS = (
    text_target("sinfo", _read_sinfo, [_SINFO], SchedulerError, inputs=20_000),
    text_target("squeue", _read_squeue, [_SQUEUE], _LEFT_TO_SLURM, inputs=20_000),
    text_target(
        "slurm-comments",
        _read_comment,
        ["mine;hopsteer:pattern=all_to_all, require=pod,wait=5m;more"],
        BadInputError,
        inputs=20_000,
    ),
    text_target("pod-annotations", _read_tags, ["\n".join(map("=".join, _TAGS.items()))], inputs=20_000),
    text_target(
        "rdma-listing",
        parse_listing,
        [json.dumps(_LISTING), json.dumps([_LISTING])],
        DiscoveryError,
        mutate=mutate_json,
        inputs=20_000,
    ),
    text_target(
        "ethtool",
        parse_statistics,
        ["NIC statistics:\n  rx_prio3_pause: 12\n  rx_crc_errors_phy: 0\n"],
        inputs=20_000,
    ),
    text_target(
        "kubernetes-objects",
        _read_objects,
        [json.dumps(_OBJECTS)],
        _NOT_A_POD,
        mutate=mutate_json,
        inputs=10_000,
    ),
    Target("sysfs", _sysfs, mutate_text, inputs=3000, quick=40),
    Target("cgroups", _cgroups, mutate_text, inputs=5000, quick=60),
)
