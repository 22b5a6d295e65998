"""Child processes, which on Linux never outlive their parent."""

import ctypes
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from hopsteer_runtime.errors import HopsteerError

_PR_SET_PDEATHSIG = 1


class Processes:
    def __init__(self, log_dir: Path) -> None:
        self._log_dir = log_dir
        self._running: dict[str, subprocess.Popen[str]] = {}

    def start(self, name: str, command: Sequence[str]) -> subprocess.Popen[str]:
        prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: None)
        with (self._log_dir / f"{name}.log").open("w") as log:
            self._running[name] = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                process_group=0,  # Ctrl-C reaches the parent alone, which then stops things in order
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        return self._running[name]

    def check(self) -> None:
        """Raises if any process has failed."""
        for name, process in self._running.items():
            if process.poll():
                last_words = (self._log_dir / f"{name}.log").read_text().strip().rpartition("\n")[2]
                raise HopsteerError(f"the {name} exited with status {process.returncode}: {last_words}")

    def kill(self, name: str) -> None:
        with self._running.pop(name) as process:
            process.kill()

    def kill_all(self) -> None:
        for name in list(self._running):
            self.kill(name)
