"""The environment that puts a job under the verbs shim, and starting a job in it."""

import errno
import os
import re
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from hopsteer_agent.defaults import ACTUATOR_SOCKET_NAME
from hopsteer_agent.verbs_shim import (
    HOW_TO_BUILD,
    LIBRARY_DIR,
    NOT_BUILT,
    OPENED_NAME,
    PRELOADED_NAME,
    is_built,
)
from hopsteer_runtime.errors import BadInputError, HopsteerError

_MAX_SOCKET_PATH_BYTES = 107
_MAX_LABEL_LENGTH = 128


class NoShimError(HopsteerError):
    """The job can still run, unsteered."""


class NotFoundError(HopsteerError):
    exit_status = 127  # as in a shell


class NotExecutableError(HopsteerError):
    exit_status = 126


def shim_environment(
    environ: Mapping[str, str],
    *,
    run_dir: Path | None = None,
    job: str | None = None,
    verbose: bool = False,
    folder: Path = LIBRARY_DIR,
) -> dict[str, str]:
    """The variables to set. Setting them twice changes nothing more."""
    changes = {"HOPSTEER_SHIM_LOG": "1"} if verbose else {}
    if job is not None:
        if not (0 < len(job) <= _MAX_LABEL_LENGTH and job.isprintable()):
            raise BadInputError(f"--job takes 1 to {_MAX_LABEL_LENGTH} printable characters")
        changes["HOPSTEER_JOB"] = job
    if run_dir is not None:
        run_dir = run_dir.absolute()  # the job may change its folder
        if len(bytes(run_dir / ACTUATOR_SOCKET_NAME)) > _MAX_SOCKET_PATH_BYTES:
            raise BadInputError(f"--run-dir {run_dir} is too long for the path of a socket")
        changes["HOPSTEER_RUN_DIR"] = str(run_dir)
    if not is_built(folder):
        raise NoShimError(f"{NOT_BUILT}; {HOW_TO_BUILD}")
    if re.search("[:;]", str(folder)):
        raise NoShimError(f"the loader cannot take a folder with a colon or semicolon in its name: {folder}")
    # The loader splits LD_PRELOAD at spaces too, but finds a bare name on the library path.
    preloaded = PRELOADED_NAME if " " in str(folder) else str(folder / PRELOADED_NAME)
    preloads = re.findall("[^: ]+", environ.get("LD_PRELOAD", ""))
    folders = environ["LD_LIBRARY_PATH"].split(":") if environ.get("LD_LIBRARY_PATH") else []
    return changes | {
        # Last, since a sanitizer must be first, and a tracer that is ahead of the shim still sees every call.
        "LD_PRELOAD": ":".join([*(one for one in preloads if Path(one).name != PRELOADED_NAME), preloaded]),
        "LD_LIBRARY_PATH": ":".join([str(folder), *(one for one in folders if one != str(folder))]),
        # One that is already set is the user's choice of library, and may be all that makes the job work.
        "NCCL_IBVERBS_LIB": environ.get("NCCL_IBVERBS_LIB") or str(folder / OPENED_NAME),
    }


def environment_at_start() -> dict[str, str]:
    """A job must not inherit what Python and this command have since set, such as OPENBLAS_NUM_THREADS."""
    try:
        items = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return dict(os.environ)
    return {name: value for name, is_set, value in (i.partition("=") for i in items) if name and is_set}


def become(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """The job takes this process's place, so its exit status and its signals are its own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environ)
    except (FileNotFoundError, ValueError):
        is_there = shutil.which(command[0], path=environ.get("PATH", os.defpath))
        why = "its interpreter was not found; check its #! line and line endings" if is_there else "not found"
        raise NotFoundError(f"cannot run {command[0]!r}: {why}") from None
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            with suppress(OSError):  # a shell runs a script with no #! line, and refuses a foreign binary
                os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "hopsteer", *command], environ)
        raise NotExecutableError(f"cannot run {command[0]!r}: {error.strerror}") from None
