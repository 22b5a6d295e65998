"""The soak's quick form, and proof that each of its checkers can fail."""

import json
import subprocess
import sys
from random import Random
from types import SimpleNamespace

import pytest

from benchmarks.soak import checks, flatness
from benchmarks.soak.flatness import Sample
from tests.support import needs
from tests.support.daemons import Controller
from tests.support.influxdb import needs_influxdb
from tests.support.mosquitto import needs_mosquitto


@needs.lab
@needs_influxdb
@needs_mosquitto
@pytest.mark.timeout(300)
def test_everything_comes_back_from_being_killed_frozen_and_cut_off():
    command = [sys.executable, "-m", "benchmarks.soak", "--quick", "--store", "sqlite", "--agents", "3"]
    run = subprocess.run(command, cwd=needs.PROJECT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    result = json.loads(run.stdout)
    assert (result["failures"], sum(result["faults"].values())) == ([], 3)
    assert min(result["moves"], result["acknowledged_isolation_calls"]) >= 3


def half_an_hour(leak_mb=lambda _: 0, leaked_descriptors=lambda _: 0):
    """It warms up for eight minutes, and a backlog and spare connections come and go."""
    rng = Random(1)
    return flatness.trend(
        [
            Sample(
                time_s,
                70 + min(time_s, 480) / 40 + rng.random() + 30 * (time_s % 400 > 360) + leak_mb(time_s),
                30 + rng.randrange(8) + leaked_descriptors(time_s),
            )
            for time_s in range(0, 1800, 2)
        ]
    )


def test_warm_up_and_passing_backlogs_are_flat_and_leaks_are_not():
    assert half_an_hour().is_flat
    assert not half_an_hour(leak_mb=lambda time_s: time_s * 0.005).is_flat
    assert not half_an_hour(leak_mb=lambda time_s: 6 * (time_s > 1190)).is_flat
    assert not half_an_hour(leaked_descriptors=lambda time_s: time_s // 120).is_flat


@needs.linux
@pytest.mark.parametrize(
    ("step", "is_flat"),
    [("os.urandom(1 << 19)[:0]", True), ("os.urandom(1 << 19)", False), ("os.dup(0)", False)],
)
def test_a_leak_planted_in_a_real_process_is_seen(step, is_flat):
    program = f"import os, sys\nkept = [({step}, print(flush=True)) for _ in sys.stdin]"
    with subprocess.Popen(
        [sys.executable, "-S", "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        samples = []
        for time_s in range(18):
            child.stdin.write(b"\n")
            child.stdout.readline()
            samples.append(flatness.sample(child.pid, time_s))
    assert flatness.trend(samples).is_flat == is_flat


def test_an_isolation_that_goes_missing_is_noticed_and_so_is_a_silent_agent(folder):
    with Controller(folder / "c", settings="plan = false") as controller, controller.client() as client:
        isolations = checks.Isolations(client, ["n1", "n2"])
        for _ in range(3):
            isolations.step()
        assert (isolations.reasons, isolations.problems, isolations.unaudited()) == (
            {"n2": "call 1"},
            [],
            None,
        )
        client.release("n2")
        isolations.step()
        assert isolations.problems == ["n2 should be isolated for 'call 1', and is for None"]
        assert checks.not_reporting(client, ["host0"], within_ns=1 << 60) == "nothing is heard from host0"


def test_absent_and_stale_outputs_and_tracebacks_are_noticed(tmp_path, monkeypatch):
    retained = {
        "hopsteer/status": b'{"status": "online"}',
        "hopsteer/state/isolation/node/n1": b'{"isolation": {"isolation": {"reason": "call 1"}}}',
    }
    assert checks.broker_behind(retained, ["call 1"]) is None
    assert checks.broker_behind(retained, ["call 2"]) == "the broker is wrong about call 1, call 2"
    assert checks.broker_behind({}, []) == "the broker's status is None"

    answer = json.dumps({"results": [{"series": [{"values": [[5 * 10**9, 1]]}]}]}).encode()
    monkeypatch.setattr(checks, "_get", lambda *_: (200, answer))
    members = [SimpleNamespace(name="a"), SimpleNamespace(name="b")]
    assert checks.influxdb_behind(members[0], 4 * 10**9) is None
    assert checks.influxdb_behind(members[0], 8 * 10**9) == "InfluxDB's last roll-up is 3 s too old"
    assert checks.not_serving(members, []) == "2 controllers lead"

    (tmp_path / "log").write_text("INFO connected\nTraceback (most recent call last):\n")
    assert len(checks.crashes([tmp_path / "log"])) == 1
