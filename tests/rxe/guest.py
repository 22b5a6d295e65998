"""A QEMU guest with two soft-RoCE devices, emulated in software and with no way to any real network.

To run one command in it: python -m tests.rxe.guest 'rdma link'
"""

import select
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from tests.rxe.image import TREE, build_ram_disk, fetch_kernel
from tests.rxe.switch import Switch

ADDRESSES = ("192.0.2.1", "192.0.2.2")
# The GID of each device's IPv4 address.
GID_INDEX = 1

_DEADLINE_S = 180
_Found = TypeVar("_Found")


class Guest:
    """`exchange` is the guest's /exchange, and the only folder here that it can write to."""

    def __init__(self, qemu: subprocess.Popen[bytes], folder: Path, switch: Switch) -> None:
        self.exchange, self.capture, self.switch = folder / "exchange", folder / "eth0.pcap", switch
        self._qemu, self._console, self._commands = qemu, folder / "console.log", 0
        assert self._read_line() == "ready"

    def attempt(self, script: str) -> tuple[int, str]:
        self._commands += 1
        path = self.exchange / f"{self._commands}.sh"
        folders = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/tools"
        path.write_text(f"export PATH={shlex.quote(folders)}; cd {shlex.quote(str(TREE))}\n{script}\n")
        self._qemu.stdin.write(f"{path.stem}\n".encode())
        return int(self._read_line()), path.with_suffix(".out").read_text(errors="replace")

    def run(self, script: str) -> str:
        status, output = self.attempt(script)
        assert status == 0, f"{script}\n{output}"
        return output

    def start(self, name: str, command: str) -> None:
        """In the background. It leaves NAME.pid, NAME.log and, when it ends, NAME.status."""
        stem = f"/exchange/{name}"
        self.run(f"({command} >{stem}.log 2>&1 & echo $! >{stem}.pid; wait $!; echo $? >{stem}.status) &")

    def read(self, name: str) -> str:
        path = self.exchange / name
        return path.read_text(errors="replace") if path.exists() else ""

    def wait_for(self, find: Callable[[], _Found], *logs: str) -> _Found:
        deadline = time.monotonic() + _DEADLINE_S
        while not (found := find()):
            is_alive = time.monotonic() < deadline and self._qemu.poll() is None
            assert is_alive, "\n".join(["gave up waiting", *map(self.read, logs), self._console.read_text()])
            time.sleep(0.5)
        return found

    def finish(self, name: str) -> str:
        status = self.wait_for(lambda: self.read(f"{name}.status"), f"{name}.log")
        assert int(status) == 0, self.read(f"{name}.log")
        return self.read(f"{name}.log")

    def _read_line(self) -> str:
        is_ready = select.select([self._qemu.stdout], [], [], _DEADLINE_S)[0]
        line = self._qemu.stdout.readline() if is_ready else b""
        assert line, f"the guest does not answer:\n{self._console.read_text(errors='replace')}"
        return line.decode().strip()


def _shared_folders() -> list[Path]:
    folders = sorted({Path("/usr"), TREE, Path(sys.prefix), Path(sys.base_prefix)})
    return [folder for folder in folders if not set(folder.parents) & set(folders)]


def _qemu_command(folder: Path, wires: list[int]) -> list[str]:
    shared = _shared_folders()
    options = [
        "-accel tcg -cpu Nehalem -m 1024 -nodefaults -display none -no-reboot",
        f"-serial file:{folder}/console.log -serial stdio",
        f"-virtfs local,path={folder}/exchange,mount_tag=exchange,security_model=none",
    ]
    for index, wire in enumerate(wires):
        options.append(f"-netdev socket,id=eth{index},fd={wire}")
        options.append(f"-device virtio-net-pci,netdev=eth{index},mac=02:00:00:00:00:0{index},romfile=")
    options.append(f"-object filter-dump,id=capture,netdev=eth0,file={folder}/eth0.pcap,maxlen=128")
    command = ["qemu-system-x86_64", *" ".join(options).split()]
    for index, path in enumerate(shared):
        keys = f"mount_tag=shared{index},security_model=none,readonly=on,multidevs=remap"
        command += ["-virtfs", f"local,path={path},{keys}"]
    command += ["-kernel", str(fetch_kernel() / "vmlinuz"), "-initrd", str(build_ram_disk(folder, shared))]
    return [*command, "-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"]


@contextmanager
def booted() -> Iterator[Guest]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hopsteer-rxe-")))
        (folder / "exchange").mkdir()
        pairs = [socket.socketpair(type=socket.SOCK_DGRAM) for _ in range(3)]
        ports, nics = ([stack.enter_context(end) for end in ends] for ends in zip(*pairs, strict=True))
        wires, pipe = [nic.fileno() for nic in nics], subprocess.PIPE
        command = _qemu_command(folder, wires)
        qemu = stack.enter_context(subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, pass_fds=wires))
        stack.callback(qemu.kill)
        switch = Switch(ports)
        switch.start()
        stack.callback(switch.stop)
        yield Guest(qemu, folder, switch)


if __name__ == "__main__":
    with booted() as guest:
        exit_status, text = guest.attempt(" ".join(sys.argv[1:]))
    print(text, end="")
    sys.exit(exit_status)
