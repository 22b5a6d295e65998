"""Marks for tests that need something that a fresh machine may lack."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

from hopsteer_sim.lab.namespaces import missing_requirements

PROJECT = Path(__file__).parents[2]
CAPTURES = PROJECT.parent / "shared/data/captures"
SIMREF = PROJECT.parent / "shared/data/simref"

simref = pytest.mark.skipif(not SIMREF.is_dir(), reason="needs the peer simulators' runs in ../shared/data")
captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason="needs the captures in ../shared/data")
tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark and editcap")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
lab = pytest.mark.skipif(bool(missing_requirements()), reason=f"needs {', '.join(missing_requirements())}")
protoc = pytest.mark.skipif(
    not importlib.util.find_spec("grpc_tools"), reason="needs the dev extra: make lint"
)
