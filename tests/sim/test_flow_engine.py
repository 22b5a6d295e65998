import pytest

from benchmarks.flow_error import errors
from tests.support.sims import CONTROLS, MB, fault, flows, leaf_spine, run, simulation, wire_ns


def test_sharing_is_max_min_and_what_a_flow_frees_is_shared_again(tmp_path):
    """Three flows share host 0's NIC. One shares host 2's link with a fourth, which gets the other 2/3."""
    rows = [(0, 1, 10 * MB), (0, 2, 10 * MB), (0, 3, 40 * MB), (4, 2, 50 * MB)]
    sim = simulation("flow", flows(tmp_path, *rows), fabric=leaf_spine(1, 1, 5))
    sim.run()
    assert sim.jobs[0].completion_times_ns == pytest.approx(
        [wire_ns(n * MB) for n in (30, 30, 60, 60)], rel=0.005
    )


@pytest.mark.parametrize(("control", "limit"), [("none", 0.1), ("hpcc", 0.1), ("dcqcn", 0.2)])
@pytest.mark.parametrize("case", ["permutation, one step", "incast of 8"])
def test_step_time_is_near_the_packet_engines(control, limit, case):
    assert abs(errors(control, case, seed=201)[0]) < limit


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("rate", [1e-4, 1e-3, 3e-3])
def test_goodput_under_loss_is_near_the_packet_engines(tmp_path, control, rate):
    keys = {"control": control, "faults": [fault("silent_loss", rate=rate)], "transport": {"timeout_ms": 1}}
    flow, packet = (
        run(engine, flows(tmp_path, (0, 3, 2000 * MB, 0)), **keys) for engine in ("flow", "packet")
    )
    assert flow.max_fct_ns == pytest.approx(packet.max_fct_ns, rel=0.15)
    assert flow.counters["naks"] == pytest.approx(packet.counters["naks"], rel=0.4)


def test_dcqcn_is_slow_to_take_up_what_another_flow_frees(tmp_path):
    workload = flows(tmp_path, (0, 2, 100 * MB, 0), (1, 3, 400 * MB, 0))
    flow, packet = (run(engine, workload, control="dcqcn").max_fct_ns for engine in ("flow", "packet"))
    assert flow == pytest.approx(packet, rel=0.15)
    assert flow > 1.25 * wire_ns(500 * MB)


def training(**keys):
    ring = {
        "kind": "ring-all-reduce",
        "hosts": "0,2,4,1,3,5",
        "bytes": 200 * MB,
        "compute_ms": 60,
        "iterations": 10**6,
    }
    return {"workload": ring, "fabric": leaf_spine(3, 3, 2), "control": "dcqcn", "duration_ms": 60_000} | keys


def two_jobs():
    ring = training()["workload"]
    return [ring | {"hosts": "0,2,4"}, ring | {"hosts": "1,3,5", "compute_ms": 23, "start_ms": 9000}]


SLOWS_LATER = [
    fault("slow_link", f"leaf{n}", f"spine{n}", gbps=20, at_ms=25_000, until_ms=45_000) for n in (0, 1)
]


@pytest.mark.parametrize("steering", ["ecmp", "full"])
@pytest.mark.parametrize(
    "scenario",
    [
        training(),
        training(faults=SLOWS_LATER),
        training(workload=two_jobs(), fabric=leaf_spine(3, 1, 2)),
        training(
            workload={"kind": "permutation", "bytes": 300_000 * MB, "iterations": 2},
            faults=SLOWS_LATER,
            duration_ms=None,
        ),
        training(workload=training()["workload"] | {"compute_ms": 15_000}),
    ],
    ids=["steps", "a fault", "two jobs", "long flows", "long compute"],
)
def test_skipping_steady_intervals_gives_what_a_fully_ticked_run_does(scenario, steering):
    scenario = scenario | {"telemetry": {"sample_one_in": 8192}, "steering": steering}
    skipped, ticked = run("flow", **scenario), run("flow", **scenario, skip_steady=False)
    assert (skipped.skipped_ns > skipped.cluster_ns / 4, ticked.skipped_ns) == (True, 0)
    assert skipped.cluster_ns == pytest.approx(ticked.cluster_ns, rel=0.01)
    # Jobs that disturb each other replay a sample of their steps, and after a skip agents draw other numbers.
    is_random = len(ticked.workloads) > 1 or (steering == "full" and "faults" in scenario)
    tolerance = 0.02 if is_random else 0.005
    for ours, theirs in zip(skipped.workloads, ticked.workloads, strict=True):
        assert len(ours.steps_ns) == pytest.approx(len(theirs.steps_ns), rel=tolerance, abs=1)
        assert ours.mean_step_ns == pytest.approx(theirs.mean_step_ns, rel=tolerance)


def test_days_take_only_the_seconds_in_which_something_changes():
    result = run("flow", **training(duration_ms=None, workload=training()["workload"] | {"compute_ms": 500}))
    assert (result.ending, len(result.workloads[0].steps_ns)) == ("finished", 10**6)
    assert result.cluster_ns == sum(result.workloads[0].steps_ns) > 6 * 86_400e9
    assert result.cluster_ns - result.skipped_ns < 60e9


def test_jobs_that_drift_toward_each_other_are_not_skipped_past_their_meeting():
    ring = training()["workload"] | {"compute_ms": 200}
    jobs = [ring | {"hosts": "0,2,4"}, ring | {"hosts": "1,3,5", "compute_ms": 201, "start_ms": 100}]
    scenario = training(workload=jobs, fabric=leaf_spine(3, 1, 2), duration_ms=600_000)
    skipped, ticked = run("flow", **scenario), run("flow", **scenario, skip_steady=False)
    assert max(ticked.workloads[0].steps_ns) > 1.05 * ticked.workloads[0].steps_ns[0]
    assert skipped.workloads[0].mean_step_ns == pytest.approx(ticked.workloads[0].mean_step_ns, rel=0.002)


def test_skipping_loses_no_background_flow():
    scenario = {
        "workload": {"kind": "background", "load": 2e-6},
        "duration_ms": 30_000_000,
        "control": "hpcc",
    }
    skipped, ticked = run("flow", **scenario), run("flow", **scenario, skip_steady=False)
    assert (skipped.workloads[0].flows, skipped.skipped_ns > 0) == (ticked.workloads[0].flows, True)
