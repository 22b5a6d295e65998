"""The verbs shim in a scripted C job, over a fake verbs library, with a scripted agent or a real one."""

import json
import os
import runpy
import select
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hopsteer_agent.verbs_shim.launch import shim_environment

PROJECT = Path(__file__).parents[2]
SOURCES, PROGRAMS = PROJECT / "agent/verbs_shim", PROJECT / "tests/shim/programs"
BUILDER = runpy.run_path(str(SOURCES / "build.py"))

RESET, RTR, RTS, SQD, ERR = 0, 2, 3, 4, 6
RC, UC, UD = 2, 3, 4
IPV4, IPV6, ROCE_V1 = 0, 1, 2

_DRIVERS = {
    "mlx5": ["-DCALL=mlx5dv_modify_qp_udp_sport"],
    "bnxt_re": ["-DCALL=bnxt_re_dv_modify_qp_udp_sport"],
    "rxe": [],
    "irdma": [],
}
_SANITIZER_OPTIONS = {"TSAN_OPTIONS": "halt_on_error=1 die_after_fork=0 atexit_sleep_ms=0"}


def cc(*arguments):
    command = ["cc", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{SOURCES}", *arguments]
    subprocess.run(command, check=True)


def build_all(root):
    """A folder for each sanitizer, with `job`, `fake/` and the shim, and one for the installed shim."""
    for name in ("plain", "address", "thread"):
        (root / name / "fake").mkdir(parents=True)
    unlocked = shutil.copytree(SOURCES, root / "unlocked")
    text = (unlocked / "turns.c").read_text()
    (unlocked / "turns.c").write_text(text.replace("pthread_cond_wait(&move_ended, &state_lock);", "break;"))

    def programs(name, flags):
        verbs, exports = (
            root / name / "fake/libibverbs.so.1",
            f"-Wl,--version-script={PROGRAMS}/fake_verbs.map",
        )
        library = ("-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1", exports)
        cc(*flags, *library, "-o", verbs, PROGRAMS / "fake_verbs.c", "-ldl")
        cc(*flags, "-o", root / name / "job", PROGRAMS / "job.c", "-ldl")
        if not flags:
            cc("-DLINKED", "-o", root / name / "linked", PROGRAMS / "job.c", verbs, "-ldl")
            for driver, call in _DRIVERS.items():
                cc(
                    *call,
                    *library[:2],
                    "-o",
                    root / f"lib{driver}-fake.so",
                    PROGRAMS / "fake_driver.c",
                    verbs,
                )

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        work = [pool.submit(programs, "plain", [])]
        for name in ("address", "thread"):
            flags = [f"-fsanitize={name}"]
            work.append(pool.submit(programs, name, flags))
            work.append(pool.submit(BUILDER["build"], root / name / "shim", [*flags, "-Werror"]))
            work.append(pool.submit(BUILDER["build"], root / name / "unlocked", flags, unlocked))
        for one in work:
            one.result()


def environment(build):
    return {
        "PATH": os.environ["PATH"],
        "LD_LIBRARY_PATH": f"{build}/fake:{build.parent}",
        **_SANITIZER_OPTIONS,
    }


class Job:
    """`job.port(7)` sends the command "port 7" to tests/shim/programs/job.c, and returns its answer."""

    def __init__(self, command, environ):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=environ, stdin=pipe, stdout=pipe, stderr=pipe, text=True)

    @classmethod
    def sanitized(cls, build, run_dir, shim="shim", **more):
        environ = environment(build)
        environ |= shim_environment(environ, run_dir=run_dir, folder=build / shim) | more
        del environ["LD_PRELOAD"]  # a sanitizer's runtime has to be loaded first
        # Older sanitizers cannot start in the address space that newer kernels lay out.
        steady = subprocess.run(["setarch", "-R", "true"], capture_output=True).returncode == 0
        return cls([*["setarch", "-R"] * steady, build / "job"], environ)

    def tell(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def answer(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return int(line)

    def __getattr__(self, verb):
        return lambda *arguments: self.tell(verb, *arguments) or self.answer()

    def connect(self, number, peer=None, *, label=0, gid=IPV4, kind=RC, state=RTS):
        self.tell("connect", number, peer or number, label, gid, kind, state)
        assert self.answer() == 0

    def finish(self):
        """Returns its status and standard error."""
        _, errors = self.process.communicate(timeout=60)
        return self.process.returncode, errors

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.process.kill()
        if self.process.returncode is None:
            assert self.finish() == (0, "") or failure


def key(dest_qp):
    return {"src": "127.0.0.1", "dst": "127.0.0.2", "dest_qp": dest_qp}


class ScriptedAgent:
    def __init__(self, run_dir):
        self.sock = None
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(run_dir / "actuator.sock"))
        self._listener.listen()
        self._listener.settimeout(30)

    def accept(self, *, greet=True):
        """Returns the job's hello."""
        self.sock, _ = self._listener.accept()
        self.sock.settimeout(30)
        hello = self.receive()
        if greet:
            self.send(type="hello", version=1, verbs=True)
        return hello

    def send(self, **message):
        self.sock.send(json.dumps(message).encode())

    def receive(self):
        return json.loads(self.sock.recv(4096))

    def register(self):
        message = self.receive()
        assert message["type"] == "register_verbs"
        self.send(type="registered", **{name: message[name] for name in key(0)})
        return message

    def ask_to_move(self, dest_qp, port=50_000):
        self.send(type="set_port", id=9, udp_sport=port, **key(dest_qp))

    def move(self, dest_qp, port=50_000):
        """Returns the error. It also shows that the job has read all that was sent before."""
        self.ask_to_move(dest_qp, port)
        ack = self.receive()
        assert ack == {"type": "ack", "id": 9, "error": ack.get("error"), **key(dest_qp)}
        return ack["error"]

    def move_everything_until(self, job):
        """Until the job answers or dies. Returns the errors in the job's acknowledgements."""
        errors = []
        while job.process.stdout not in select.select([self.sock, job.process.stdout], [], [])[0]:
            try:
                message = self.receive()
                if message["type"] == "register_verbs":
                    self.send(type="registered", **key(message["dest_qp"]))
                elif message["type"] == "ack":
                    errors.append(message["error"])
                if message["type"] == "register_verbs" or message.get("error") in ("EAGAIN", "EBUSY"):
                    self.ask_to_move(message["dest_qp"])
            except (ValueError, ConnectionError):
                break
        return errors

    def close(self):
        self._listener.close()
        if self.sock:
            self.sock.close()


class FakeKernel:
    """A sysfs tree with nic0 at 127.0.0.1, and an `rdma` that lists what `add` was told."""

    def __init__(self, folder):
        self.sysfs, self.command, self._listing = folder / "infiniband", folder / "rdma", folder / "qps.json"
        self.rows = {}
        port = self.sysfs / "nic0/ports/1"
        for name, text in {
            "gids/0": "0000:0000:0000:0000:0000:ffff:7f00:0001",
            "gid_attrs/types/0": "RoCE v2",
            "link_layer": "Ethernet",
        }.items():
            (port / name).parent.mkdir(parents=True, exist_ok=True)
            (port / name).write_text(f"{text}\n")
        self.command.write_text(f"#!/bin/sh\nexec cat {self._listing}\n")
        self.command.chmod(0o755)
        self.save()

    def add(self, pid, local_qp, remote_qp):
        self.rows[local_qp] = {"ifname": "nic0", "port": 1, "lqpn": local_qp, "rqpn": remote_qp, "pid": pid}
        self.rows[local_qp] |= {"type": "RC", "state": "RTS"}
        self.save()

    def save(self):
        self._listing.with_suffix(".new").write_text(json.dumps(list(self.rows.values())))
        self._listing.with_suffix(".new").replace(self._listing)
