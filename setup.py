"""Builds the compiled modules. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCES = sorted(Path().glob("*/hopsteer_*/**/*.pyx"))
# The per-packet code is many small inline functions, whose constants fold only when all are inlined.
FLAGS = ["-O3", "-g0", "-DCYTHON_INLINE=inline __attribute__((always_inline))"]

setup(
    options={"build_ext": {"parallel": True}},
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
