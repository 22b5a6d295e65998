"""A copy of the compiled decoders, built under AddressSanitizer."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).parents[2]
# `bounds` sees an index that leaves an array but stays inside its structure, which `address` cannot.
FLAGS = ("-O1", "-g1", "-fsanitize=address,bounds", "-fno-sanitize-recover=all")

# Of the compiled modules, those that read outside input. The others stay the tree's own builds.
DECODERS = (
    "hopsteer_telemetry/*.pyx",
    "hopsteer_controller/triage/*.pyx",
    "hopsteer_controller/history/*.pyx",
)

_OPTIONS = "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16:max_allocation_size_mb=1024"
_PACKAGES = ("telemetry/hopsteer_telemetry", "controller/hopsteer_controller")
_SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


class Plant(NamedTuple):
    """A read of one byte too many, which `target` must find."""

    target: str
    module: str
    file: str
    sound: str
    faulty: str


PLANTS = (
    Plant(
        "roce", "_decoder", "wire/frame.pxd", "walk.at + 20 > walk.captured", "walk.at + 19 > walk.captured"
    ),
    Plant("ipfix", "_exports", "wire/cursor.pxd", "range(cursor.captured)", "range(cursor.captured + 1)"),
)


def build(folder):
    _copy(folder)
    _compile_changed(folder, [source for pattern in DECODERS for source in sorted(folder.glob(pattern))])


def build_planted(folder, plant):
    _copy(folder)
    package = folder / "hopsteer_telemetry"
    text = (package / plant.file).read_text()
    assert text.count(plant.sound) == 1, f"{plant.file} no longer has one {plant.sound!r}"
    (package / plant.file).write_text(text.replace(plant.sound, plant.faulty))
    _compile_changed(folder, [package / f"{plant.module}.pyx"])


def _copy(folder):
    for package in map(PROJECT.joinpath, _PACKAGES):
        shutil.rmtree(folder / package.name, ignore_errors=True)
        shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__"))


def _compile_changed(folder, sources):
    for source in sources:
        headers = b"".join(path.read_bytes() for path in sorted(source.parent.rglob("*.pxd")))
        digest = hashlib.sha256(headers + source.read_bytes() + repr((FLAGS, _SUFFIX)).encode()).hexdigest()
        built = folder / "built" / f"{source.stem}-{digest[:16]}"
        if not built.exists():
            _compile(source, folder, built)
        shutil.copy(built, source.with_suffix(_SUFFIX))


def _compile(source, folder, output):
    output.parent.mkdir(exist_ok=True)
    translated = source.with_suffix(".c")
    cython = [sys.executable, "-m", "cython", "-3", "-Xcdivision=True", "-I", folder]
    subprocess.run([*cython, source, "-o", translated], check=True, timeout=1200)
    # Python's own flags wrap signed sums, and so does the released build.
    compiler = ["cc", "-shared", "-fPIC", "-fwrapv", "-DNDEBUG", "-w", *FLAGS]
    subprocess.run([*compiler, "-I", sysconfig.get_path("include"), translated, "-o", output], check=True)


def environment(folder):
    """For a Python that imports the copy, and gives each of its objects an allocation of its own."""
    found = subprocess.run(["cc", "-print-file-name=libasan.so"], capture_output=True, text=True, check=True)
    # Without the C++ library at start-up, the sanitizer cannot pass on an exception of gRPC's or SciPy's.
    return os.environ | {
        "LD_PRELOAD": f"{found.stdout.strip()} libstdc++.so.6",
        "ASAN_OPTIONS": _OPTIONS,
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": str(folder),
    }
