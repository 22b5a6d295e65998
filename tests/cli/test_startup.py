import subprocess
import sys

import pytest

from tests.support.daemons import hopsteer

HEAVY = {"grpc", "numpy", "pydantic", "scapy", "hopsteer_controller", "hopsteer_telemetry"}


@pytest.mark.parametrize(
    ("module", "allowed"),
    [
        ("hopsteer.main", set()),
        ("hopsteer_agent.daemon", {"pydantic", "hopsteer_telemetry"}),
        ("hopsteer_sim.simulation", {"numpy", "pydantic"}),
        ("hopsteer_agent.actuator.client", {"hopsteer_telemetry"}),
        ("hopsteer_controller.capture_analysis", {"hopsteer_controller", "hopsteer_telemetry"}),
    ],
)
def test_each_part_loads_only_what_it_needs(module, allowed):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
    )
    assert HEAVY & set(loaded.split()) == allowed


def test_commands_that_need_a_daemon_say_so(tmp_path):
    status = hopsteer("agent", "status", "--run-dir", tmp_path)
    assert (status.returncode, "no agent is running" in status.stderr) == (1, True)
    links = hopsteer("links", "--state-dir", tmp_path)
    assert (links.returncode, "start `hopsteer controller`" in links.stderr) == (2, True)
