"""Builds the verbs shim with a C compiler and nothing else: `python3 build.py [FOLDER]`.

There are two libraries. The first holds the code and needs only libc, so it can be preloaded into any
program, even where verbs is not installed. The second is empty, is named as NCCL expects, and needs the first
and then the real library, so a lookup on its handle finds the shim's functions and then all the others.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
IN_TREE = SOURCES.parent / "hopsteer_agent/verbs_shim/lib"
CODE, FRONT, REAL = "libhopsteer_verbs.so", "libibverbs.so", "libibverbs.so.1"

_COMPILE = ["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-fvisibility=hidden", "-pthread"]
# The thread runs this code until exit, so dlclose must leave it in place.
_LINK = ["-Wl,-z,nodelete,-z,now,-z,relro", "-ldl"]


class BuildError(Exception):
    pass


def build(folder: Path, flags: Sequence[str] = ("-O2",), sources: Path = SOURCES) -> None:
    if sys.platform != "linux":
        raise BuildError("it needs Linux")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        exports = ["-Xlinker", f"--version-script={sources / 'exports.map'}"]
        _link(scratch / CODE, *_COMPILE, *flags, *sorted(sources.glob("*.c")), *exports, *_LINK)
        (empty := scratch / "empty.c").write_text("typedef int nothing;\n")
        _link(scratch / REAL, empty)  # the linker takes only its name
        _link(scratch / FRONT, empty, "-Wl,--no-as-needed,-rpath,$ORIGIN", scratch / CODE, scratch / REAL)
        for library in (CODE, FRONT):
            # By renaming, since writing over a library would crash the jobs that have it loaded.
            (scratch / library).replace(folder / library)


def build_if_possible(folder: Path) -> None:
    """The rest of Hopsteer works without it. `hopsteer run` and `hopsteer doctor` say if it is missing."""
    try:
        build(folder)
    except BuildError as error:
        shutil.rmtree(folder, ignore_errors=True)
        print(f"warning: the verbs shim was not built: {error}", file=sys.stderr)


def _link(library: Path, *arguments: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, *arguments]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"cannot run {compiler[0]}: {error.strerror}") from None
    if result.returncode:
        raise BuildError(f"{compiler[0]} failed:\n{result.stderr}")
    sys.stderr.write(result.stderr)


if __name__ == "__main__":
    try:
        build(Path(sys.argv[1]) if sys.argv[1:] else IN_TREE)
    except (BuildError, OSError) as error:
        sys.exit(f"the verbs shim was not built: {error}")
