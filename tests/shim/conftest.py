from contextlib import closing

import pytest

from tests.support.shim import Job, ScriptedAgent, build_all


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    root = tmp_path_factory.mktemp("shim")
    build_all(root)
    return root


@pytest.fixture(params=["address", "thread"])
def build(builds, request):
    return builds / request.param


@pytest.fixture
def agent(folder):
    with closing(ScriptedAgent(folder)) as scripted:
        yield scripted


@pytest.fixture
def job(build, folder, agent):
    """Under each sanitizer in turn. It must end with status 0, having printed nothing."""
    with Job.sanitized(build, folder) as running:
        yield running
