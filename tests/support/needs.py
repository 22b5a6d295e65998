"""Marks for tests that need something that a fresh machine may lack."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hopsteer_runtime.errors import HopsteerError
from hopsteer_sim.lab.namespaces import Namespaces, missing_requirements, run_tool

PROJECT = Path(__file__).parents[2]
CAPTURES = PROJECT.parent / "shared/data/captures"
HOSTS = PROJECT.parent / "shared/data/hosts"
SIMREF = PROJECT.parent / "shared/data/simref"
_WITH_SBIN = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"


def _lacking_for_the_lab():
    """In most containers even root may not make a namespace, and only trying tells."""
    if missing := missing_requirements():
        return missing
    namespaces = Namespaces(["trial"])
    name = namespaces.names["trial"]
    try:
        run_tool("ip", "netns", "add", name)
        run_tool("ip", "-netns", name, "link", "set", "lo", "up")
    except HopsteerError as error:
        return [f"the right to make network namespaces ({error})"]
    finally:
        namespaces.remove()
    return []


def _may_send_raw():
    try:
        socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW).close()
    except OSError:
        return False
    return True


raw_sockets = pytest.mark.skipif(not _may_send_raw(), reason="needs root or CAP_NET_RAW, for probes")
simref = pytest.mark.skipif(not SIMREF.is_dir(), reason="needs the peer simulators' runs in ../shared/data")
captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason="needs the captures in ../shared/data")
hosts = pytest.mark.skipif(not HOSTS.is_dir(), reason="needs the hosts' samples in ../shared/data")
ethtool = pytest.mark.skipif(not shutil.which("ethtool", path=_WITH_SBIN), reason="needs ethtool")
tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark and editcap")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
lab = pytest.mark.skipif(bool(_lacking := _lacking_for_the_lab()), reason=f"needs {', '.join(_lacking)}")
protoc = pytest.mark.skipif(
    not importlib.util.find_spec("grpc_tools"), reason="needs the dev extra: make lint"
)
promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")


def _has_sanitizers():
    def has(library):
        found = subprocess.run(["cc", f"-print-file-name={library}"], capture_output=True, text=True).stdout
        return Path(found.strip()).is_absolute()

    return sys.platform == "linux" and shutil.which("cc") and has("libasan.so") and has("libtsan.so")


sanitizers = pytest.mark.skipif(not _has_sanitizers(), reason="needs Linux, and GCC with libasan and libtsan")
rdma_headers = pytest.mark.skipif(
    not Path("/usr/include/infiniband/verbs.h").exists(), reason="needs rdma-core's headers: libibverbs-dev"
)
