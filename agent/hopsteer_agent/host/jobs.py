"""The job that a process belongs to, under the name that the schedulers' adapters give it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hopsteer_agent.host.files import names_in, read_bytes, text_of

PROC = Path("/proc")
MAX_LABEL_LENGTH = 128

_MOST_BYTES = 1 << 20
# v1 has /slurm[_NODE]/uid_N/job_N, and v2 /system.slice/[NODE_]slurmstepd.scope/job_N.
_SLURM_JOB = re.compile(r"slurm[^/\n]*(?:/uid_[0-9]+)?/job_([0-9]{1,20})(?:/|$)", re.MULTILINE)
# The cgroupfs driver has /podUID, and systemd's -podUID.slice, with underscores for the dashes.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:[./]|$)", re.MULTILINE)


class Owner(NamedTuple):
    """`pod` is NAMESPACE/NAME, or the pod's UID if nothing names it. The controller finds a pod's job."""

    job: str | None = None
    pod: str | None = None


def owner_of(pid: int, proc: Path, pod_logs: Path) -> Owner:
    """It blocks."""
    groups = text_of(proc / str(pid) / "cgroup", _MOST_BYTES) or ""
    environment = _environment(proc / str(pid))
    slurm, uids = _SLURM_JOB.search(groups), _POD.findall(groups)
    labels = (environment.get("HOPSTEER_JOB"), slurm and slurm[1], environment.get("SLURM_JOB_ID"))
    uid = uids[-1].replace("_", "-") if uids else None  # the innermost, where a node is itself a pod
    return Owner(_first_usable(labels), _first_usable((_pod_name(uid, pod_logs), uid)) if uid else None)


def is_thread_of(thread: int, pid: int, proc: Path = PROC) -> bool:
    return thread == pid or text_of(proc / str(pid) / "task" / str(thread) / "stat") is not None


def _first_usable(labels: Iterable[str | None]) -> str | None:
    return next(
        (text for text in labels if text and text.isprintable() and len(text) <= MAX_LABEL_LENGTH), None
    )


def _pod_name(uid: str, logs: Path) -> str | None:
    """The kubelet keeps a folder NAMESPACE_NAME_UID for each pod, and neither name can hold an underscore."""
    found = (name.split("_") for name in names_in(logs) if name.endswith(f"_{uid}"))
    return next((f"{parts[0]}/{parts[1]}" for parts in found if len(parts) == 3), None)


def _environment(process: Path) -> dict[str, str]:
    with suppress(OSError):  # another user's needs CAP_SYS_PTRACE
        items = read_bytes(process / "environ", _MOST_BYTES).decode(errors="replace").split("\0")
        return {name: value.strip() for name, _, value in (item.partition("=") for item in reversed(items))}
    return {}
