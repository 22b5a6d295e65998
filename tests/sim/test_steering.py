"""The real agent and controller code, on both engines."""

import io

import pytest

from hopsteer_telemetry import PROBE_QP
from tests.support.packets import read_capture
from tests.support.sims import ENGINES, MB, fault, flows, leaf_spine, run, simulation, wire_ns

SLOW = {"fabric": leaf_spine(2, 4, 2, link_gbps=10), "duration_ms": 1500, "telemetry": {"sample_one_in": 64}}
ALONE_NS = wire_ns(10 * MB, gbps=10)


@pytest.fixture
def collision(tmp_path):
    return flows(tmp_path, (0, 2, 10 * MB, 0), (1, 3, 10 * MB, 0), iterations=1000)


def named(result):
    return [(finding.cause, [str(name) for name in finding.link_names]) for finding in result.findings]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("control", "hop_format"), [("dcqcn", "ifa"), ("none", "ioam"), ("hpcc", "ifa")])
def test_agents_repair_a_collision(engine, collision, control, hop_format):
    keys = SLOW | {"control": control, "telemetry": SLOW["telemetry"] | {"format": hop_format}}
    result = run(engine, collision, steering="local", **keys)
    assert result.workloads[0].steps_ns[0] > 1.9 * ALONE_NS
    assert result.step_ns < 1.1 * ALONE_NS
    assert (1 <= len(result.moves_ns) <= 4, result.findings) == (True, [])


@pytest.mark.parametrize("engine", ENGINES)
def test_the_controller_names_the_collision(engine, collision):
    result = run(
        engine, collision, control="dcqcn", steering="full", loops={"controller_period_ms": 50}, **SLOW
    )
    assert ("collision", ["leaf0 -> spine0"]) in named(result)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("counters", ["port", "qp"])
def test_counters_reveal_loss_that_sampling_hides(engine, tmp_path, counters):
    workload = flows(tmp_path, (0, 2, 10 * MB, 0), iterations=1000)
    keys = SLOW | {
        "telemetry": {"counters": counters},
        "faults": [fault("silent_loss", rate=0.01, at_ms=700)],
    }
    result = run(engine, workload, steering="full", **keys)
    assert 700e6 < result.moves_ns[0] < 900e6
    assert named(result) == [("silent_loss", ["leaf0 -> spine0", "spine0 -> leaf1"])]


@pytest.mark.parametrize("engine", ENGINES)
def test_agents_know_nothing_that_does_not_reach_them(engine, collision):
    keys = SLOW | {"duration_ms": 500, "steering": "local"}
    assert run(engine, collision, loops={"feedback_loss": 1}, **keys).moves_ns == []
    assert run(engine, collision, **keys).moves_ns != []


def test_delays_and_the_start_of_steering_are_settings(collision):
    def first_move_ms(**loops):
        return run("flow", collision, steering="local", loops=loops, **SLOW).moves_ns[0] / 1e6

    assert first_move_ms(move_latency_ms=41) - first_move_ms() == pytest.approx(40, abs=0.01)
    assert first_move_ms(feedback_delay_ms=400) > 400
    assert first_move_ms(steer_from_ms=900) > 900


@pytest.mark.parametrize("engine", ENGINES)
def test_probes_are_packets_within_their_budget(engine, collision):
    sim, stream = (
        simulation(engine, collision, steering="local", records=True, policy={"probes_per_s": 50}, **SLOW),
        io.BytesIO(),
    )
    sim.run(pcap=stream)
    probes = [
        summary for summary in read_capture(stream.getvalue())[0].drain() if summary.qp.dest_qp == PROBE_QP
    ]
    assert 5 < sum(summary.packets for summary in probes) <= 50 * 1.5 + 2
    assert len({summary.path for summary in probes}) > 1


def test_probes_mislead_when_switches_hash_the_qp_number(collision):
    def moves(hashes):
        keys = SLOW | {"fabric": leaf_spine(2, 2, 2, link_gbps=10), "switches": {"hash_qp_number": hashes}}
        return sum(
            len(run("flow", collision, steering="local", seed=seed, **keys).moves_ns) for seed in range(8)
        )

    assert moves(True) > 1.3 * moves(False)


def test_plans_are_followed_by_trial_when_switches_hash_the_qp_number():
    keys = {"fabric": leaf_spine(4, 4, 4), "control": "dcqcn", "duration_ms": 1800, "seed": 2}
    keys |= {"loops": {"controller_period_ms": 400}, "switches": {"hash_qp_number": True}}
    workload = {"kind": "permutation", "bytes": 20 * MB, "iterations": 10_000}
    ecmp, full = (run("flow", workload, steering=mode, **keys) for mode in ("ecmp", "full"))
    assert full.planned_moves > 0
    assert full.step_ns < 0.5 * ecmp.step_ns


def test_the_planner_reaches_ideal_where_single_moves_are_stuck():
    keys = {"fabric": leaf_spine(8, 4, 4), "control": "dcqcn", "duration_ms": 800, "seed": 2}
    workload = {"kind": "permutation", "bytes": 20 * MB, "iterations": 10_000}
    keys |= {"loops": {"controller_period_ms": 200}}
    local, full, ideal = (run("flow", workload, steering=mode, **keys) for mode in ("local", "full", "ideal"))
    assert full.step_ns < 1.01 * ideal.step_ns < 0.6 * local.step_ns
    assert (local.planned_moves, full.planned_moves > 0, full.moves_ns[-1] < 500e6) == (0, True, True)


@pytest.mark.parametrize("steering", ["local", "full"])
def test_a_chain_of_moves_ends_a_collision_that_no_single_move_can(tmp_path, steering):
    # Leaf 0 has a free uplink to spine 1, but both of its flows would meet another on the way down from it.
    rows = [(0, 4, 0), (1, 6, 0), (2, 5, 1), (8, 7, 1)]
    workload = flows(tmp_path, *[(src, dst, 10 * MB, spine) for src, dst, spine in rows], iterations=1000)
    keys = SLOW | {"fabric": leaf_spine(5, 2, 2, link_gbps=10), "control": "dcqcn", "duration_ms": 3000}
    keys |= {"loops": {"controller_period_ms": 50}}
    for seed in range(3):
        result = run("flow", workload, steering=steering, seed=seed, **keys)
        assert result.step_ns < 1.1 * ALONE_NS
        assert (len(result.moves_ns) >= 2, result.planned_moves > 0) == (True, steering == "full")


@pytest.mark.parametrize(
    "telemetry", [{"format": "hpcc"}, {"format": "ifa", "queue_depth": False}, {"format": "ioam"}], ids=str
)
def test_each_kind_of_telemetry_is_enough_to_end_a_collision(collision, telemetry):
    control = "hpcc" if telemetry["format"] == "hpcc" else "dcqcn"
    keys = {"fabric": leaf_spine(2, 4, 2), "duration_ms": 1000, "telemetry": telemetry, "control": control}
    assert run("flow", collision, steering="local", **keys).step_ns < 1.15 * wire_ns(10 * MB)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_black_hole_is_left_though_no_telemetry_comes_out_of_it(engine, tmp_path):
    workload = flows(tmp_path, (0, 2, 10 * MB, 0), iterations=1000)
    keys = SLOW | {"faults": [fault("black_hole", at_ms=300)], "duration_ms": 2000}
    assert run(engine, workload, steering="local", **keys).workloads[0].steps_ns[-1] < 1.1 * ALONE_NS


@pytest.mark.parametrize("seed", [110, 192, 252])
def test_an_incast_whose_queue_has_just_emptied_causes_no_move(seed):
    workload = {"kind": "incast", "bytes": 2 * MB, "senders": 8, "iterations": 1000}
    keys = {"fabric": leaf_spine(4, 3, 3, link_gbps=10), "control": "dcqcn", "duration_ms": 300}
    assert run("packet", workload, steering="local", seed=seed, **keys).moves_ns == []


def lossy_uplink_run(steering, **keys):
    workload = {"kind": "permutation", "bytes": 10 * MB, "iterations": 100_000}
    faults = [fault("silent_loss", at_ms=1500, **keys)]
    keys = {"fabric": leaf_spine(2, 2, 2, link_gbps=10), "control": "dcqcn", "duration_ms": 40_000}
    return run("flow", workload, steering=steering, faults=faults, **keys)


@pytest.mark.parametrize("steering", ["local", "full"])
def test_a_repaired_link_is_used_again_once_probes_have_crossed_it(steering):
    result = lossy_uplink_run(steering, rate=0.01, until_ms=2500)
    assert result.step_ns < 1.1 * ALONE_NS
    assert not [ns for ns in result.moves_ns if 4e9 < ns < 8e9]
    assert not any(finding.active for finding in result.findings if finding.cause == "silent_loss")


def test_a_link_that_loses_too_little_for_probes_to_show_is_tried_ever_more_rarely():
    result = lossy_uplink_run("full", rate=0.0005)
    assert len({ns // 10**9 for ns in result.moves_ns if ns > 3e9}) <= 4
    assert any(finding.active for finding in result.findings if finding.cause == "silent_loss")


def test_a_job_that_announces_its_pauses_is_moved_in_one(collision):
    def resent(announces):
        workload = collision | {"compute_ms": 5, "announces_idle": announces}
        keys = SLOW | {"control": "dcqcn", "duration_ms": 700, "steering": "local"}
        results = [run("packet", workload, seed=seed, **keys) for seed in range(2)]
        assert all(result.moves_ns for result in results)
        return sum(result.counters["resent_packets"] for result in results)

    assert resent(True) == 0 < resent(False)


def test_only_hosts_with_traffic_have_agents(collision):
    sim = simulation("flow", collision, steering="local", fabric=leaf_spine(512, 4, 2))
    assert len(sim.steerer._hosts) == 4
