"""Runs `hopsteer` in a process that is forked from one which has its libraries loaded already.

Loading them is nine tenths of a daemon's start. The lab, the demo and `hopsteer()` still start from cold.
"""

import multiprocessing
import os
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "hopsteer.main",
        "hopsteer_agent.daemon",
        "hopsteer_agent.uplink",
        "hopsteer_agent.collector.daemon",
        "hopsteer_controller.server.daemon",
        "hopsteer_controller.rest.connection",
    ]
)


def _run(arguments, environment, log):
    from hopsteer.main import main

    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["hopsteer", *arguments]
    main()


class Forked:
    """As much of `subprocess.Popen` as a daemon's tests need. Standard error is added to `log`."""

    def __init__(self, arguments, log):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, dict(os.environ), log), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, f"it was still running after {timeout} s"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()
