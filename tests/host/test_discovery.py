"""The kernel's QPs, and whose they are."""

import asyncio
import json

import pytest

from hopsteer_agent.host.devices import read_ports
from hopsteer_agent.host.discovery import join
from hopsteer_agent.host.jobs import Owner, owner_of
from hopsteer_agent.host.kernel import Kernel, NotOwnedError
from hopsteer_agent.host.queue_pairs import DiscoveryError, KernelQp, list_queue_pairs, parse_listing
from hopsteer_agent.host.settings import HostSettings
from hopsteer_telemetry import QpKey
from tests.support import needs
from tests.support.rdma_host import RdmaHost, listed_qp, write

UID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"


@needs.hosts
def test_the_sample_listing_gives_its_recorded_qps_and_why_each_cannot_be_steered():
    listed = parse_listing((needs.HOSTS / "rdma/rxe-rdma-resource-show-qp.json").read_text()).queue_pairs
    assert listed["rxe0", 17] == KernelQp("rxe0", 1, 17, 99, "RC", "RTS", 105, "qptest", 1)
    assert (listed["rxe0", 20].remote_qp, listed["rxe0", 1].pid, len(listed)) == (None, None, 5)
    found, _ = join(listed.values(), {105: Owner("7")}, read_ports(needs.HOSTS / "sysfs/rxe"), [])
    assert {(f.port, f.owner.job, f.reason): count for f, count in found.items()} == {
        ("rxe0/1", "7", "no job has registered it"): 3,
        ("rxe0/1", "7", "a QP of type UD has no one path"): 1,
    }


@pytest.mark.parametrize(
    ("script", "said"),
    [(None, "install iproute2"), ("echo no netlink >&2; exit 1", "no netlink"), ("echo '[{'", "than JSON")],
)
def test_a_tool_that_fails_says_why(tmp_path, script, said):
    if script:
        write(tmp_path, {"rdma": f"#!/bin/sh\n{script}"})
        (tmp_path / "rdma").chmod(0o755)
    with pytest.raises(DiscoveryError, match=said):
        list_queue_pairs(str(tmp_path / "rdma"))


@pytest.mark.parametrize(
    ("cgroup", "environment", "owner"),
    [
        (
            "9:freezer:/slurm/uid_1000/job_4711/step_0\n1:name=systemd:/system.slice/slurmd.service",
            {},
            ("4711", None),
        ),
        ("4:cpuset:/slurm_gpu07/uid_0/job_12/step_batch/task_0", {}, ("12", None)),
        (
            "0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_3",
            {"SLURM_JOB_ID": 9},
            ("4711", None),
        ),
        ("0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0", {"SLURM_JOB_ID": 9}, ("9", None)),
        (
            f"0::/kubepods.slice/kubepods-burstable.slice/{SLICE}/cri-containerd-ab.scope",
            {},
            (None, "ml/llama-0"),
        ),
        (f"5:memory:/kubepods/besteffort/pod{UID}/ab12", {"HOPSTEER_JOB": "ml/x"}, ("ml/x", "ml/llama-0")),
        (f"0::/kubepods/pod{UID[:-1]}1/ab12", {}, (None, f"{UID[:-1]}1")),
        ("0::/user.slice/job_5", {"HOPSTEER_JOB": "\x1b[2J"}, (None, None)),
    ],
)
def test_a_process_is_its_slurm_jobs_or_its_pods(tmp_path, cgroup, environment, owner):
    RdmaHost(tmp_path).add_process(50, cgroup, **environment)
    (tmp_path / f"pods/ml_llama-0_{UID}").mkdir(parents=True)
    assert owner_of(50, tmp_path / "proc", tmp_path / "pods") == owner
    assert owner_of(51, tmp_path / "proc", tmp_path / "pods") == (None, None)


def test_a_qp_that_telemetry_showed_is_counted_once_and_has_an_owner_only_if_that_is_certain(tmp_path):
    port = RdmaHost(tmp_path).add_port("10.0.0.1")
    rows = [listed_qp(1, 7, 50), listed_qp(2, 7, 50), listed_qp(3, 8, 50), listed_qp(4, 8, 60)]
    certain, doubtful = QpKey("10.0.0.1", "10.0.0.2", 7), QpKey("10.0.0.1", "10.0.0.2", 8)
    listed = parse_listing(json.dumps(rows)).queue_pairs.values()
    found, owners = join(listed, {50: Owner("a"), 60: Owner("b")}, [port], [certain, doubtful])
    assert (owners, found.total()) == ({certain: Owner("a")}, 2)


def test_a_claim_holds_only_if_the_kernel_bears_all_of_it_out(tmp_path):
    host = RdmaHost(tmp_path)
    host.add_port("10.0.0.1")
    host.list_qps(listed_qp(17, 99, 51, pdn=3), listed_qp(18, 99, None, pdn=3), listed_qp(19, 99, 60, pdn=4))
    write(tmp_path, {"proc/50/task/51/stat": "51 (python)"})

    async def outcomes(*changes):
        kernel = Kernel(HostSettings(**host.settings))
        claim = {"device": "mlx5_0", "local_qp": 17, "remote_qp": 99, "src": "10.0.0.1"}
        return await asyncio.gather(
            *(kernel.check_claim(50, **claim | c) for c in changes), return_exceptions=True
        )

    false = ({"local_qp": 19}, {"local_qp": 5}, {"remote_qp": 98}, {"src": "10.0.0.9"}, {"device": "mlx5_1"})
    answers = asyncio.run(outcomes({}, {"local_qp": 18}, *false))
    assert list(map(type, answers)) == [KernelQp] * 2 + [NotOwnedError] * 5


def test_a_gid_is_read_without_its_zone(tmp_path):
    write(tmp_path / "mlx5_0/ports/1", {"link_layer": "Ethernet", "gids/0": "fd00::1%eth0"})
    assert [gid.address for port in read_ports(tmp_path) for gid in port.gids] == ["fd00::1"]
