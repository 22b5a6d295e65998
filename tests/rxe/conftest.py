import shutil
import subprocess
from pathlib import Path

import pytest

from tests.rxe.guest import booted

_BUILDS = {"linked": "stream.c -libverbs", "dlopen": "stream.c -DDLOPEN", "status": "status.c"}
_PROGRAMS = ("qemu-system-x86_64", "busybox", "cpio", "cc", "rdma", "ibv_rc_pingpong")
_PACKAGES = (
    "qemu-system-x86 busybox-static cpio kmod gcc iproute2 ibverbs-utils ibverbs-providers libibverbs-dev"
)


@pytest.fixture(scope="session")
def booted_guest():
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        pytest.exit(f"{', '.join(missing)} not found; on Debian, install {_PACKAGES}", returncode=1)
    with booted() as guest:
        for name, arguments in _BUILDS.items():
            command = ["cc", "-O2", "-Wall", *arguments.split(), "-o", guest.exchange / name]
            subprocess.run(command, check=True, cwd=Path(__file__).parent)
        yield guest


@pytest.fixture
def guest(booted_guest):
    booted_guest.switch.heal()
    return booted_guest
