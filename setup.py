"""Builds the compiled modules. Everything else about the package is in pyproject.toml."""

import os
import runpy
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = sorted(Path().glob("*/hopsteer_*/**/*.pyx"))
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


setup(
    cmdclass={"build_ext": BuildWithShim},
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
