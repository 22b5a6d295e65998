"""A command's processor time and peak memory."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts from its parent's, so a tiny parent does the measuring.
_MEASURE = (
    "import os, sys; pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ); "
    "_, status, use = os.wait4(pid, 0);"
    "print(use.ru_utime + use.ru_stime, use.ru_maxrss * 1024e-6, file=sys.stderr); sys.exit(status != 0)"
)


class Run(NamedTuple):
    cpu_s: float
    peak_mb: float
    output: str


def measure(*command: str) -> Run:
    result = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *command], capture_output=True, text=True, check=True
    )
    cpu_s, peak_mb = result.stderr.splitlines()[-1].split()
    return Run(float(cpu_s), float(peak_mb), result.stdout)
