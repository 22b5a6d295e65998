import pytest

from benchmarks.sim_fidelity import our_times, peer_runs
from hopsteer_sim.engines._ecmp import PORTS, Ecmp
from hopsteer_topology.generators import LeafSpine
from tests.support import needs
from tests.support.sims import MB, fault, flows, leaf_spine, run, simulation, wire_ns

PEER_RUNS = peer_runs(needs.SIMREF) if needs.SIMREF.is_dir() else [{"run": "absent"}]


@pytest.mark.parametrize(("packets", "gbps"), [(1, 100), (500, 100), (500, 10), (500, 800)])
def test_a_lone_flow_meets_the_closed_form(tmp_path, packets, gbps):
    data_ns, ack_ns = 4048 * 8 / gbps, 60 * 8 / gbps
    result = run("packet", flows(tmp_path, (0, 3, 4000 * packets)), fabric=leaf_spine(link_gbps=gbps))
    assert result.max_fct_ns == pytest.approx(
        8000 + 4 * data_ns + 4 * ack_ns + (packets - 1) * data_ns, abs=2
    )


@needs.simref
@pytest.mark.parametrize("peer", PEER_RUNS, ids=lambda peer: peer["run"])
def test_completion_times_match_the_hpcc_authors_simulator(peer):
    ours = our_times(needs.SIMREF, peer)
    limits = (0.15, 0.25) if peer["mode"].startswith("dcqcn") else (0.04, 0.02)
    assert ours.mean_us == pytest.approx(float(peer["fct_mean_us"]), rel=limits[0])
    assert ours.slowest_us == pytest.approx(float(peer["fct_max_us"]), rel=limits[1])


def test_one_loss_costs_a_nak_a_round_trip_of_packets_and_a_cut(tmp_path):
    def losing_one(cut):
        blink = fault("black_hole", at_ms=0.05, until_ms=0.0503)
        return run(
            "packet", flows(tmp_path, (0, 3, 40 * MB, 0)), faults=[blink], transport={"nak_rate_cut": cut}
        )

    plain, cut = losing_one(0), losing_one(0.5)
    assert (plain.counters["lost_packets"], plain.counters["naks"], plain.counters["timeouts"]) == (1, 1, 0)
    assert plain.counters["resent_packets"] == pytest.approx(9315 / 323.84 + 1, abs=1)
    # Half the rate for 300 us, then a quarter short for as long, and so on.
    assert cut.max_fct_ns - plain.max_fct_ns == pytest.approx(300_000, rel=0.03)


@pytest.mark.parametrize("lost_on", [("leaf0", "spine0"), ("leaf0", "host0")], ids=["data", "ack"])
def test_only_a_timeout_recovers_the_last_packet_or_its_ack(tmp_path, lost_on):
    result = run(
        "packet", flows(tmp_path, (0, 3, 100, 0)), faults=[fault("black_hole", *lost_on, until_ms=1)]
    )
    assert (result.counters["timeouts"], result.counters["naks"]) == (1, 0)
    assert result.max_fct_ns == pytest.approx(16e6, rel=0.001)


def test_leaving_a_queue_reorders_packets(tmp_path):
    sim = simulation("packet", flows(tmp_path, (0, 2, 20 * MB, 0), (1, 3, 20 * MB, 0)))
    engine, slot = sim.world.engine, sim.jobs[0].slots[0]
    other = next(
        p for p in PORTS if sim.world.fabric.link_ends(engine.ecmp.path(0, 2, p, 256)[1])[1] == "spine1"
    )
    sim.world.timeline.after(200_000, lambda: engine.set_ports(slot, other))
    counters = sim.run().counters
    assert counters["lost_packets"] == 0
    assert min(counters["naks"], counters["resent_packets"]) > 0


def test_an_incast_pauses_with_pfc_and_drops_without():
    def counters(pfc):
        incast = {"kind": "incast", "bytes": 2 * MB}
        return run(
            "packet", incast, fabric=leaf_spine(4, 2, 4), switches={"pfc": pfc, "buffer_mib": 2}
        ).counters

    lossless, lossy = counters(True), counters(False)
    assert (lossless["pauses"] > 0, lossless["overflow_packets"]) == (True, 0)
    assert (lossy["pauses"], lossy["overflow_packets"] > 0) == (0, True)


def test_spraying_a_full_permutation_comes_near_line_rate_with_no_resend():
    result = run(
        "packet", {"kind": "permutation", "bytes": 4 * MB}, fabric=leaf_spine(4, 4, 4), steering="spray"
    )
    assert result.max_fct_ns < 1.12 * wire_ns(4 * MB)
    assert result.counters["resent_packets"] == 0


def test_the_hash_is_even_differs_by_seed_and_reads_the_qp_number_only_if_told():
    fabric = LeafSpine(leaves=2, spines=8, hosts_per_leaf=1).build()

    def uplinks(ports=PORTS, number=1, seed=1, **options):
        ecmp = Ecmp(fabric, seed=seed, **options)
        return [ecmp.path(0, 1, port, number)[1] for port in ports]

    spread = uplinks()
    assert [spread.count(link) for link in set(spread)] == pytest.approx([2048] * 8, rel=0.08)
    assert uplinks(number=2) == spread != uplinks(seed=2)
    assert uplinks(number=2, hashes_qp_number=True) != uplinks(hashes_qp_number=True)


def test_pfc_loses_nothing_when_pauses_must_cross_a_slowed_link():
    workload, faults = (
        {"kind": "all-to-all", "bytes": 80 * MB},
        [fault("slow_link", gbps=1), fault("slow_link", "leaf0", "host0", gbps=1)],
    )
    counters = run("packet", workload, faults=faults, switches={"buffer_mib": 1}, duration_ms=100).counters
    assert (counters["pauses"] > 0, counters["overflow_packets"]) == (True, 0)
