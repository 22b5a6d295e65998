"""Named network namespaces that are removed again, and a way to work inside one."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hopsteer_runtime.errors import HopsteerError

_NETNS_DIR = Path("/run/netns")
_PREFIX = "hopsteer-"
_CLONE_NEWNET = 0x40000000
_PACKAGES = {"ip": "iproute2", "tc": "iproute2", "nft": "nftables"}


def missing_requirements(tools: Iterable[str] = _PACKAGES) -> list[str]:
    if sys.platform != "linux":
        return ["Linux"]
    missing = [] if os.geteuid() == 0 else ["root (run it with sudo)"]
    if not Path("/proc/sys/net/ipv6/ioam6_id").exists():
        missing.append("Linux 5.17 or later with IPv6, for IOAM")
    return missing + sorted({f"the {_PACKAGES[tool]} package" for tool in tools if not _find_tool(tool)})


def _find_tool(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


def run_tool(tool: str, *arguments: str, script: Iterable[str] = ()) -> str:
    result = subprocess.run(
        [_find_tool(tool) or tool, *arguments],
        input="".join(f"{line}\n" for line in script),
        capture_output=True,
        text=True,
        start_new_session=True,  # so that Ctrl-C cannot kill a clean-up half way
    )
    if result.returncode:
        problem = " ".join(result.stderr.split())
        raise HopsteerError(f"the lab could not be set up: `{tool} {' '.join(arguments)}` said: {problem}")
    return result.stdout


def _switch_to(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
        raise HopsteerError(f"cannot enter a network namespace: {os.strerror(ctypes.get_errno())}")


class Namespaces:
    """One namespace per device, named after this process so that labs can run side by side."""

    def __init__(self, devices: Iterable[str]) -> None:
        self.names = {device: f"{_PREFIX}{os.getpid()}-{device}" for device in devices}

    def create(self) -> None:
        _remove(name for name in _existing() if _was_abandoned(name))
        run_tool("ip", "-batch", "-", script=[f"netns add {name}" for name in self.names.values()])

    def remove(self) -> None:
        _remove(set(_existing()) & set(self.names.values()))

    @contextmanager
    def inside(self, device: str) -> Iterator[None]:
        """Sockets opened, sysctls written and processes started in this block belong to the device."""
        with (
            Path("/proc/thread-self/ns/net").open("rb") as home,
            (_NETNS_DIR / self.names[device]).open("rb") as away,
        ):
            try:
                _switch_to(away.fileno())
                yield
            finally:
                _switch_to(home.fileno())


@contextmanager
def work_folder() -> Iterator[Path]:
    """A private temporary folder, named and swept up in the same way as the namespaces."""
    for old in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*-lab-*"):
        if _was_abandoned(old.name) and old.lstat().st_uid == os.geteuid():
            shutil.rmtree(old, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-lab-") as name:
        yield Path(name)


def _existing() -> list[str]:
    return [path.name for path in _NETNS_DIR.glob(f"{_PREFIX}*")]


def _was_abandoned(name: str) -> bool:
    """A lab that was killed outright cannot clean up, so the next one does."""
    owner = name.split("-")[1]
    return owner.isdecimal() and not Path("/proc", owner).exists()


def _remove(names: Iterable[str]) -> None:
    if script := [f"netns delete {name}" for name in names]:
        with suppress(HopsteerError):  # another lab may be sweeping the same leftovers
            run_tool("ip", "-force", "-batch", "-", script=script)
