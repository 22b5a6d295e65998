"""Regenerates the committed stubs from the .proto files: `make stubs`, or pass another output folder."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent


def generate(output: Path) -> None:
    sources = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("hopsteer_proto/**/*.proto"))
    outputs = [f"--{kind}_out={output.absolute()}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
    # protoc finds the mypy plug-ins on the PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *sources]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": path}, check=True)


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT)
