"""The installed shim: how it is built and loaded, and `hopsteer run`."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hopsteer_agent.host.devices import Port
from hopsteer_agent.verbs_shim import LIBRARY_DIR, OPENED_NAME, PRELOADED_NAME, check, is_built
from hopsteer_agent.verbs_shim.launch import NoShimError, shim_environment
from tests.support import needs
from tests.support.daemons import COMMAND, hopsteer, operate
from tests.support.shim import BUILDER, PROGRAMS, Job, cc, environment

pytestmark = needs.linux


def is_steered(job, agent):
    job.open("mlx5")
    agent.accept()
    job.connect(7)
    agent.register()
    return (agent.move(7), job.port(7)) == (None, 50_000)


@needs.rdma_headers
def test_the_shims_declarations_match_the_real_headers(tmp_path):
    cc("-o", tmp_path / "check", PROGRAMS / "abi_check.c")
    assert subprocess.run(tmp_path / "check").returncode == 0


@needs.rdma_headers
def test_the_real_library_supplies_all_that_the_shim_does_not():
    script = """
import ctypes
libc, front, real = ctypes.CDLL(None), ctypes.CDLL("libibverbs.so"), ctypes.CDLL("libibverbs.so.1")
libc.dlvsym.restype, libc.dlvsym.argtypes = ctypes.c_void_p, [ctypes.c_void_p] + [ctypes.c_char_p] * 2
for name in "modify_qp destroy_qp close_device open_device create_qp reg_mr reg_dmabuf_mr".split():
    version = b"IBVERBS_1.12" if "dmabuf" in name else b"IBVERBS_1.1"
    ours, theirs = (libc.dlvsym(one._handle, b"ibv_" + name.encode(), version) for one in (front, real))
    print(ours and theirs and ours == theirs)
"""
    found = subprocess.check_output([sys.executable, "-S", "-c", script], env=shim_environment({}), text=True)
    assert found.split() == ["False"] * 3 + ["True"] * 4


def test_it_asks_for_no_glibc_that_an_old_container_lacks():
    versions = re.findall(rb"GLIBC_2\.(\d+)", (LIBRARY_DIR / PRELOADED_NAME).read_bytes())
    assert max(map(int, versions)) <= 17


@needs.sanitizers
@pytest.mark.parametrize("variable", ["NCCL_IBVERBS_LIB", "LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_each_variable_alone_reaches_the_programs_that_it_is_for(builds, folder, agent, variable):
    environ = environment(builds / "plain") | {"HOPSTEER_RUN_DIR": str(folder)}
    environ[variable] = shim_environment(environ)[variable]
    with Job([builds / "plain" / ("linked" if variable == "LD_PRELOAD" else "job")], environ) as job:
        assert job.threads() == 1  # until it uses a device
        assert is_steered(job, agent)


@needs.sanitizers
def test_run_becomes_the_job_which_ends_with_its_main_thread(builds, folder, agent):
    command = [*COMMAND, "run", "--run-dir", folder, "--verbose", "--", builds / "plain/job"]
    with Job(command, environment(builds / "plain")) as job:
        assert is_steered(job, agent)
        job.tell("end_main_thread")
        status, errors = job.finish()
    assert status == 0
    assert f"hopsteer shim {job.process.pid}: 127.0.0.1 -> 127.0.0.2 QP 7: registered\n" in errors


@needs.sanitizers
def test_a_copy_works_from_a_folder_with_a_space(builds, folder, agent):
    copy, environ = shutil.copytree(LIBRARY_DIR, folder / "my shim"), environment(builds / "plain")
    with Job(
        [builds / "plain/linked"], environ | shim_environment(environ, run_dir=folder, folder=copy)
    ) as job:
        assert is_steered(job, agent)


def test_the_job_gets_its_own_environment_and_signals():
    environ = {"PATH": os.environ["PATH"], "ODD": os.fsdecode(b"a=\xff"), "LD_LIBRARY_PATH": "/opt/cuda"}
    script = "cat /proc/$$/environ >&2; grep SigIgn /proc/$$/status; kill -PIPE $$"
    command = [*COMMAND, "run", "--job", "4711", "sh", "-c", script]
    result = subprocess.run(command, env=environ, capture_output=True)
    assert dict(item.split("=", 1) for item in os.fsdecode(result.stderr).split("\0")[:-1]) == environ | {
        "HOPSTEER_JOB": "4711",
        "LD_PRELOAD": str(LIBRARY_DIR / PRELOADED_NAME),
        "LD_LIBRARY_PATH": f"{LIBRARY_DIR}:/opt/cuda",
        "NCCL_IBVERBS_LIB": str(LIBRARY_DIR / OPENED_NAME),
    }
    assert not int(result.stdout.split()[1], 16) & 1 << signal.SIGXFSZ - 1
    assert result.returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("content", "status", "said"),
    [
        (b'echo "$HOPSTEER_JOB $1" >&2; exit 3\n', 3, "4711 a  b\n"),
        (b"#!/bin/sh\r\ntrue\r\n", 127, "its interpreter was not found"),
        (b"\x7fELF\0\0\0\0\n", 126, "train"),
    ],
    ids=["no first line", "saved on Windows", "foreign binary"],
)
def test_a_script_starts_or_fails_as_in_a_shell(tmp_path, content, status, said):
    (tmp_path / "train").write_bytes(content)
    (tmp_path / "train").chmod(0o755)
    result = hopsteer("run", "--job", "4711", "--", tmp_path / "train", "a  b")
    assert (result.returncode, said in result.stderr) == (status, True)


def test_bad_usage_is_explained():
    missing = hopsteer("run", "--", "no-such-program")
    assert (missing.returncode, missing.stderr) == (
        127,
        "hopsteer: cannot run 'no-such-program': not found\n",
    )
    for arguments, complaint in [
        ((), "give either a command"),
        (("--print-env", "true"), "give either a command"),
        (("--json", "true"), "--json goes with --print-env"),
        (("--print-env", "--job", "a\nb"), "printable"),
        (("--print-env", "--run-dir", "/" + "x" * 100), "too long"),
    ]:
        result = operate("run", *arguments)
        assert (result.returncode, complaint in result.stderr) == (2, True)


def test_the_printed_environment_suits_a_shell_and_can_be_applied_twice():
    label = "it's $(a) job"
    lines = operate("run", "--print-env", "--job", label).stdout
    assert subprocess.check_output(["sh", "-c", f'{lines}echo "$HOPSTEER_JOB"'], text=True) == f"{label}\n"
    assert "LD_PRELOAD" in json.loads(operate("run", "--print-env", "--json").stdout)
    once = shim_environment({"LD_PRELOAD": "libasan.so.8 b.so", "NCCL_IBVERBS_LIB": "/opt/verbs.so"})
    assert once["LD_PRELOAD"] == f"libasan.so.8:b.so:{LIBRARY_DIR / PRELOADED_NAME}"
    assert (once["NCCL_IBVERBS_LIB"], shim_environment(once)) == ("/opt/verbs.so", once)


@pytest.mark.parametrize("compiler", ["false", "no-such-compiler"])
def test_a_failed_build_only_warns_and_leaves_no_stale_shim(tmp_path, monkeypatch, capsys, compiler):
    stale = shutil.copytree(LIBRARY_DIR, tmp_path / "lib")
    monkeypatch.setenv("CC", compiler)
    BUILDER["build_if_possible"](stale)
    assert ("the verbs shim was not built" in capsys.readouterr().err, is_built(stale)) == (True, False)
    with pytest.raises(NoShimError, match="install a C compiler"):
        shim_environment({}, folder=stale)


@needs.rdma_headers
def test_doctor_looks_for_the_vendors_call_in_the_real_libraries():
    def verdict(driver):
        fields = dict.fromkeys(["link_layer", "state", "rate_bps"]) | {"gids": (), "netdevs": ()}
        return check.steering_verdict(Port(device="nic0", number=1, folder=Path(), driver=driver, **fields))

    assert verdict("mlx5").reason.startswith("the library has mlx5dv_modify_qp_udp_sport")
    answers = [verdict(driver).answer for driver in ("mlx5", "rxe", None, "irdma")]
    assert answers == ["untested", "untested", "untested", "no"]
