"""Builds the verbs shim with a C compiler and nothing else: `python3 build.py [FOLDER]`.

There are two libraries. The first holds the code and needs only libc, so it can be preloaded into any
program, even where verbs is not installed. The second is empty, is named as NCCL expects, and needs the first
and then the real library, so a lookup on its handle finds the shim's functions and then all the others.
"""

import os
import platform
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

# A job's container may have an older glibc than its host, and a preloaded library that asks for a newer one
# stops every program. glibc 2.34 moved these into libc under a new version, but still answers to the first.
_MOVED = {
    "libdl.so.2": ("dladdr", "dlerror", "dlopen", "dlsym", "dlvsym"),
    "libpthread.so.0": ("pthread_create", "pthread_detach", "pthread_mutex_trylock", "pthread_sigmask"),
}
_FIRST_GLIBC = {"x86_64": "GLIBC_2.2.5", "aarch64": "GLIBC_2.17", "ppc64le": "GLIBC_2.17"}


class BuildError(Exception):
    pass


def build(folder: Path, flags: Sequence[str] = ("-O2",), sources: Path = SOURCES) -> None:
    if sys.platform != "linux":
        raise BuildError("it needs Linux")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        scratch = Path(temporary)
        exports = ["-Xlinker", f"--version-script={sources / 'exports.map'}"]
        version = _FIRST_GLIBC.get(platform.machine()) if platform.libc_ver()[0] == "glibc" else None
        old_glibc = [_stand_in(scratch / name, version, _MOVED[name]) for name in _MOVED] if version else []
        _link(scratch / CODE, *_COMPILE, *flags, *sorted(sources.glob("*.c")), *old_glibc, *exports, *_LINK)
        real = _stand_in(scratch / REAL, "IBVERBS_1.1", ["ibv_open_device"])
        _link(scratch / FRONT, "-nostdlib", "-Wl,--no-as-needed,-rpath,$ORIGIN", scratch / CODE, real)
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


def _stand_in(library: Path, version: str, functions: Sequence[str]) -> Path:
    """The linker takes only names from it, which the loader then finds in the real library."""
    source, script = library.with_suffix(".c"), library.with_suffix(".map")
    source.write_text("".join(f"void {name}(void) {{}}\n" for name in functions))
    script.write_text(f"{version} {{ global: *; }};\n")
    _link(library, "-nostdlib", source, "-Xlinker", f"--version-script={script}")
    return library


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
