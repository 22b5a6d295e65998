import json
import os
import socket

import pytest

from tests.support import needs
from tests.support.daemons import operate
from tests.support.rdma_host import MLX5, RdmaHost, write


@pytest.fixture
def doctor(tmp_path):
    return lambda *flags: operate("doctor", "--run-dir", tmp_path, "--sysfs", *flags)


def answers(port):
    return [check["answer"] for check in port["checks"].values()]


@needs.hosts
@pytest.mark.parametrize("tree", ["procfs", "gpud-h100", "rxe"])
def test_every_counter_of_the_samples_is_given_as_recorded(doctor, tree):
    sysfs = needs.HOSTS / "sysfs" / tree
    devices = json.loads(doctor(sysfs, "--json").stdout)["devices"]
    given = {
        (d["name"], p["port"], *item) for d in devices for p in d["ports"] for item in p["counters"].items()
    }
    files = [path for path in sysfs.glob("*/ports/*/*counters/*") if path.name != "lifespan"]
    assert given == {(f.parts[-5], int(f.parts[-3]), f.name, int(f.read_text())) for f in files} != set()
    assert all(check["reason"] for d in devices for p in d["ports"] for check in p["checks"].values())


@needs.hosts
def test_infiniband_is_a_no_and_what_was_not_tried_is_never_a_yes(doctor):
    infiniband, bond = json.loads(doctor(needs.HOSTS / "sysfs/gpud-h100", "--json").stdout)["devices"]
    assert answers(infiniband["ports"][0]) == ["yes", "no", "no", "no"]
    counters, telemetry, steering, probes = answers(bond["ports"][0])
    assert (counters, telemetry, steering == "yes", probes) == ("yes", "untested", False, "untested")
    assert "no counter of CNPs or pause" in doctor(needs.HOSTS / "sysfs/gpud-h100").stdout


def test_an_odd_tree_is_read_as_far_as_it_goes(doctor, tmp_path):
    host = RdmaHost(tmp_path / "kernel")
    broadcom = {"hw_counters/tx_pkts": b"\xef\xbb\xbf 12\r\n", "hw_counters/seq_err_naks_rcvd": (1 << 64) - 2}
    host.add_port("10.0.0.1", device="roce_p1", files=broadcom)
    host.add_port(device="mlx5_10", files=MLX5 | {"state": "1: DOWN"})
    odd = host.add_port(device="mlx5_2", files={"rate": b"\xff", "gids/x": 1, "counters/\x1b[2J": "-1"})
    write(odd.folder, {"gids/7": "::ffff:10.0.0.9", "gid_attrs/ndevs/7": b"eth\0"})
    os.mkfifo(odd.folder / "counters/pipe")
    write(host.sysfs, {"README": "not a device", "bare/fw_ver": "1.0", "mlx5_2/ports/notes": ""})
    (host.sysfs / "gone").symlink_to("nowhere")
    (host.sysfs / "linked").symlink_to("roce_p1")
    ports = {d["name"]: d["ports"] for d in json.loads(doctor(host.sysfs, "--json").stdout)["devices"]}
    assert list(ports) == ["bare", "linked", "mlx5_2", "mlx5_10", "roce_p1"]
    (renamed,), (down,), (odd,) = ports["roce_p1"], ports["mlx5_10"], ports["mlx5_2"]
    assert (renamed["driver"], renamed["totals"]["packets_sent"]) == ("bnxt_re", 12)
    assert (answers(down), down["checks"]["probes"]["reason"]) == (
        ["yes", "no", "no", "no"],
        "the port is DOWN",
    )
    assert (odd["counters"], len(odd["unreadable"]), answers(odd)[0]) == ({}, 2, "no")
    assert "\x1b" not in doctor(host.sysfs).stdout


def test_no_devices_is_an_answer_but_a_wrong_folder_is_an_error(doctor, tmp_path):
    host = RdmaHost(tmp_path / "class")
    empty = doctor(host.sysfs, "--json")
    assert (empty.returncode, json.loads(empty.stdout)["devices"]) == (0, [])
    host.add_port()
    for wrong, said in [
        (tmp_path / "absent", "No such file"),
        (host.folder / "rdma", "Not a directory"),
        (host.sysfs / "mlx5_0", "is one device"),
        (tmp_path, f"pass {host.sysfs}"),
    ]:
        refusal = doctor(wrong, "--json")
        assert (refusal.returncode, refusal.stdout, said in refusal.stderr) == (2, "", True)


def test_an_empty_table_of_addresses_is_a_no(doctor, tmp_path):
    host = RdmaHost(tmp_path / "kernel")
    host.add_port(files=MLX5 | {"gids/0": "0000:0000:0000:0000:0000:0000:0000:0000"})
    (device,) = json.loads(doctor(host.sysfs, "--json").stdout)["devices"]
    assert answers(device["ports"][0]) == ["yes", "no", "no", "no"]


def test_an_agent_that_may_not_be_asked_is_not_said_to_be_absent(doctor, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    host = RdmaHost(tmp_path / "kernel")
    assert json.loads(doctor(host.sysfs, "--json").stdout)["checks"]["agent"]["answer"] == "no"
    monkeypatch.setattr(socket.socket, "connect", refuse)
    agent = json.loads(doctor(host.sysfs, "--json").stdout)["checks"]["agent"]
    assert (agent["answer"], "sudo" in agent["reason"]) == ("untested", True)
