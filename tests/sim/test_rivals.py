"""The modes that steering is compared with: `rehash`, `hopper` and `ideal`."""

import itertools
from random import Random

import numpy as np
import pytest

from hopsteer_sim.engines._ecmp import PORTS
from hopsteer_sim.steering import ideal
from hopsteer_sim.steering.assignment.exact import minimise_busiest
from hopsteer_sim.steering.assignment.problem import Choice, Problem
from tests.support.sims import ENGINES, MB, fault, flows, leaf_spine, run, simulation, wire_ns

SLOW = {"fabric": leaf_spine(2, 4, 2, link_gbps=10), "duration_ms": 1500}
ALONE_NS = wire_ns(10 * MB, gbps=10)
EAGER = {"hopper_chance": 1, "hopper_smoothing": 1, "hopper_round_ms": 1}
PERMUTATION = {"kind": "permutation", "bytes": 20 * MB}


@pytest.fixture
def collision(tmp_path):
    return flows(tmp_path, (0, 2, 10 * MB, 0), (1, 3, 10 * MB, 0), iterations=1000)


@pytest.mark.parametrize("engine", ENGINES)
def test_blind_rehashing_finds_a_free_path_and_then_stops(engine, collision):
    result = run(engine, collision, steering="rehash", **SLOW)
    assert result.step_ns < 1.1 * ALONE_NS
    assert result.moves_ns[-1] < 700e6


def test_blind_rehashing_settles_where_collisions_cannot_all_be_cleared():
    keys = {"fabric": leaf_spine(4, 2, 4), "control": "dcqcn", "duration_ms": 3000}
    result = run("flow", PERMUTATION | {"iterations": 10_000}, steering="rehash", **keys)
    assert result.step_ns < 0.8 * run("flow", PERMUTATION | {"iterations": 10_000}, **keys).step_ns


def test_blind_rehashing_can_wait_for_the_end_of_a_step(collision):
    result = run("flow", collision, steering="rehash", rivals={"rehash_idle_wait_ms": 100}, **SLOW)
    ends_ns = np.cumsum(result.workloads[0].steps_ns)
    assert np.abs(ends_ns - result.moves_ns[0]).min() < 1000
    assert result.counters["naks"] == 0


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("steering", ["rehash", "hopper"])
def test_rivals_escape_a_black_hole(engine, steering, tmp_path):
    workload = flows(tmp_path, (0, 2, 10 * MB, 0), iterations=20)
    keys = SLOW | {"faults": [fault("black_hole", at_ms=50)], "duration_ms": None}
    result = run(engine, workload, steering=steering, **keys)
    assert (result.ending, result.proved_optimal) == ("finished", None)
    assert result.moves_ns[0] > 50e6


@pytest.mark.parametrize("steering", ["rehash", "hopper"])
def test_rivals_wait_as_long_as_agents_do(steering, collision):
    at_once = {"rehash_idle_wait_ms": 0}

    def moves_ns(workload=collision, **loops):
        return run("flow", workload, steering=steering, loops=loops, rivals=at_once, **SLOW).moves_ns

    assert moves_ns(move_latency_ms=41)[0] - moves_ns()[0] == pytest.approx(40e6, abs=1000)
    assert moves_ns(steer_from_ms=500)[0] > 500e6
    assert moves_ns(collision | {"steerable": False}) == []


@pytest.mark.parametrize("engine", ENGINES)
def test_a_round_trip_meets_the_queues_on_its_own_path(engine, collision):
    sim = simulation(engine, collision, control="dcqcn", **SLOW | {"duration_ms": 0.5})
    sim.run()
    net, slots = sim.world.engine, sim.jobs[0].slots[:1]
    idle_ns, own_ns = net.round_trips_ns(slots, idle=True)[0], net.round_trips_ns(slots)[0]
    probes_ns = net.round_trips_ns(np.repeat(slots, 32), np.array(PORTS[:32]))
    assert idle_ns == pytest.approx(4 * (2000 + (4048 + 60) * 8 / 10))
    assert own_ns > idle_ns + 10_000
    assert (probes_ns.max(), probes_ns.min() < own_ns - 5000) == (own_ns, True)


@pytest.mark.parametrize("engine", ENGINES)
def test_hopper_repairs_a_collision(engine, collision):
    result = run(engine, collision, steering="hopper", **SLOW)
    assert result.step_ns < 1.1 * ALONE_NS < result.workloads[0].steps_ns[0]


def test_hopper_stays_when_no_probe_is_better(tmp_path):
    incast = flows(tmp_path, (0, 2, 10 * MB, 0), (1, 2, 10 * MB, 1), iterations=10)
    assert run("flow", incast, control="dcqcn", steering="hopper", rivals=EAGER, **SLOW).moves_ns == []


def test_hopper_waits_for_its_round_trip_and_then_the_difference(collision):
    keys = SLOW | {"control": "dcqcn", "loops": {"move_latency_ms": 0}, "rivals": EAGER}
    still = simulation("flow", collision, **keys | {"duration_ms": 1})
    still.run()
    own_ns, idle_ns = (
        still.world.engine.round_trips_ns(still.jobs[0].slots, idle=idle)[0] for idle in (False, True)
    )
    keys["rivals"] = EAGER | {"hopper_slow_multiple": 1.5, "hopper_better_share": 0.8}
    first_ns = run("flow", collision, steering="hopper", **keys).moves_ns[0]
    assert first_ns % 1e6 == pytest.approx(own_ns + (own_ns - idle_ns), abs=1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "fabric",
    [
        leaf_spine(16, 8, 8),
        {"kind": "fat-tree", "pods": 4, "leaves_per_pod": 4, "spines_per_pod": 4, "hosts_per_leaf": 4},
    ],
    ids=["two tiers", "three"],
)
def test_ideal_routes_a_full_permutation_with_no_collision(fabric, seed):
    result = run(
        "flow", {"kind": "permutation", "bytes": 100 * MB}, fabric=fabric, steering="ideal", seed=seed
    )
    assert (result.max_fct_ns < 1.03 * wire_ns(100 * MB), result.moves_ns) == (True, [])
    assert result.proved_optimal is True


def test_ideal_keeps_data_and_acks_off_dead_links(collision):
    faults = [
        fault("black_hole", *ends)
        for n in (0, 1)
        for ends in [("leaf0", f"spine{n}"), (f"spine{n}", "leaf0")]
    ]
    assert run("flow", collision, steering="ideal", faults=faults, **SLOW).step_ns < 1.01 * ALONE_NS


@pytest.mark.parametrize("seed", [*range(20), 162, 194, 285, 313])
def test_the_solver_agrees_with_brute_force(seed):
    rng = Random(seed)
    choices = [
        Choice(rng.choice([1, 1, 0.7, 0.35]), np.array([rng.sample(range(6), 2) for _ in range(3)]))
        for _ in range(6)
    ]
    capacities, forced = (np.array(rng.choices(values, k=6)) for values in ([1, 1, 0.5], [0, 0, 0.3]))
    problem = Problem(choices, capacities, forced.astype(float))
    assert minimise_busiest(problem)
    found, shares = problem.busiest_share(), []
    for picks in itertools.product(range(3), repeat=len(choices)):
        for choice, pick in zip(choices, picks, strict=True):
            choice.taken = pick
        shares.append(problem.busiest_share())
    assert found == pytest.approx(min(shares))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("searches", [True, False], ids=["searched", "solver alone"])
def test_ideal_agrees_with_brute_force(seed, searches, tmp_path, monkeypatch):
    if not searches:
        monkeypatch.setattr(ideal, "balance", lambda *_: None)
    rng = Random(seed)
    rows = [(src, (src + 4) % 8, rng.randint(4, 9) * MB) for src in range(8)]
    keys = {"fabric": leaf_spine(2, 2, 4), "faults": [fault("slow_link", gbps=60)], "seed": seed}
    sim = simulation("flow", flows(tmp_path, *rows, header="src,dst,bytes"), steering="ideal", **keys)
    assert sim.run().proved_optimal
    net, job = sim.world.engine, sim.jobs[0]
    headers = net.queue_pairs(job.slots)[["src", "dst", "udp_sport", "number"]].tolist()

    def busiest(paths):
        loads = np.bincount(np.ravel(paths), np.repeat(job.sizes_bytes, 4), len(net.links))
        return (loads / net.links["gbps"]).max()

    every = itertools.product(*(net.ecmp.ports_by_path(*header, most=2) for header in headers))
    assert busiest([net.ecmp.path(*header) for header in headers]) == pytest.approx(min(map(busiest, every)))


def test_ideal_claims_no_proof_of_what_is_too_large_to_solve(monkeypatch):
    keys = {"fabric": leaf_spine(4, 2, 4), "steering": "ideal"}
    assert run("flow", PERMUTATION, **keys).proved_optimal is True
    monkeypatch.setattr(ideal, "_MOST_EXACT_PATHS", 8)
    assert run("flow", PERMUTATION, **keys).proved_optimal is False


def test_ideal_fills_both_ports_of_a_nic():
    fabric = {"kind": "dual-plane", "segments_per_pod": 2, "hosts_per_segment": 4, "spines_per_plane": 4}
    sim = simulation("flow", PERMUTATION | {"qps_per_peer": 2}, fabric=fabric, steering="ideal")
    result = sim.run()
    assert result.proved_optimal is True
    assert result.max_fct_ns < 1.05 * wire_ns(10 * MB, sim.world.fabric.link_gbps.min())


def test_the_polish_shortens_the_step(monkeypatch):
    faults = [
        fault("slow_link", *ends, gbps=25) for n in range(4) for ends in _both_ways(f"leaf{n}", "spine0")
    ]
    keys = {"fabric": leaf_spine(4, 4, 4), "faults": faults, "control": "dcqcn", "steering": "ideal"}
    polished_ns = run("flow", PERMUTATION | {"iterations": 8}, **keys).step_ns
    monkeypatch.setattr(ideal, "polish", lambda *_: None)
    assert polished_ns < 0.95 * run("flow", PERMUTATION | {"iterations": 8}, **keys).step_ns


def _both_ways(one, other):
    return (one, other), (other, one)
