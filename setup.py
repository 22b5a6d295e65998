"""Builds the compiled modules and bundles files. Everything else about the package is in pyproject.toml."""

import os
import runpy
import shutil
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

SOURCES = sorted(Path().glob("*/hopsteer_*/**/*.pyx"))
BUNDLED = ["dashboards/json", "dashboards/provisioning", "deploy", "examples"]
# The per-packet code is many small inline functions, whose constants fold only when all are inlined.
FLAGS = ["-O3", "-g0", "-DCYTHON_INLINE=inline __attribute__((always_inline))"]


class BuildWithShim(build_ext):
    """The verbs shim is a plain library, which jobs load and Python does not."""

    def run(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        super().run()
        root = "agent" if self.inplace or self.editable_mode else self.build_lib
        builder = runpy.run_path("agent/verbs_shim/build.py")
        builder["build_if_possible"](Path(root, "hopsteer_agent/verbs_shim/lib"))


class BuildWithFiles(build_py):
    """What `hopsteer files` gives out. An editable install finds it in the checkout."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            bundled = Path(self.build_lib, "hopsteer/bundled")
            shutil.rmtree(bundled, ignore_errors=True)  # an earlier build's may hold files that have gone
            for folder in BUNDLED:
                shutil.copytree(folder, bundled / folder)


setup(
    cmdclass={"build_ext": BuildWithShim, "build_py": BuildWithFiles},
    ext_modules=cythonize(
        [
            Extension(".".join(source.with_suffix("").parts[1:]), [str(source)], extra_compile_args=FLAGS)
            for source in SOURCES
        ],
        include_path=sorted({source.parts[0] for source in SOURCES}),
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "cdivision": True},
    ),
)
