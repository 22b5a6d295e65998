import numpy as np
import pytest

from hopsteer_runtime.errors import BadInputError
from tests.support.sims import ENGINES, MB, flows, leaf_spine, run, simulation, wire_ns


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["ring-all-reduce", "all-gather"])
@pytest.mark.parametrize("nics", [1, 4])
def test_an_unhindered_ring_has_its_nics_rate_as_bus_bandwidth(engine, kind, nics):
    ring = {"kind": kind, "bytes": 40 * MB * nics, "compute_ms": 7, "iterations": 2}
    (job,) = run(engine, ring, fabric=leaf_spine(1, 1, 4, nics_per_host=nics)).workloads
    assert job.bus_bytes_per_s == pytest.approx(nics * 12.5e9 * 4000 / (4048 + 60), rel=0.01)
    assert job.settled_step_ns - job.max_fct_ns == pytest.approx(7e6, abs=10)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_iteration_starts_when_the_last_has_ended(engine, tmp_path):
    workload = flows(
        tmp_path, (0, 2, MB, 0), (2, 0, MB, 500), header="src,dst,bytes,start", iterations=3, start_ms=2
    )
    result = run(engine, workload)
    assert list(result.workloads[0].steps_ns) == pytest.approx([500_000 + wire_ns(MB) + 9000] * 3, rel=0.001)
    assert result.max_fct_ns == pytest.approx(wire_ns(MB) + 9000, rel=0.001)
    assert result.cluster_ns == pytest.approx(2e6 + sum(result.workloads[0].steps_ns), abs=50)


def test_a_run_stops_at_its_duration_and_reports_the_last_whole_step(tmp_path):
    result = run("packet", flows(tmp_path, (0, 2, 10 * MB), iterations=99), duration_ms=2)
    assert (result.ending, result.cluster_ns, len(result.workloads[0].steps_ns)) == ("duration", 2e6, 2)


@pytest.mark.parametrize("seed", range(5))
def test_a_permutation_has_no_pair_on_one_leaf(seed):
    (job,) = simulation(
        "flow", {"kind": "permutation", "bytes": 1}, fabric=leaf_spine(2, 1, 8), seed=seed
    ).jobs
    assert sorted(job.dst) == list(range(16))
    assert (job.src // 8 != job.dst // 8).all()


@pytest.mark.parametrize("engine", ENGINES)
def test_background_flows_offer_their_load_and_reuse_their_slots(engine, tmp_path):
    (tmp_path / "sizes.csv").write_text("bytes,cumulative_percent\n0,0\n100000,50\n300000,100\n")
    sim = simulation(
        engine, {"kind": "background", "load": 0.2, "file": tmp_path / "sizes.csv"}, duration_ms=100
    )
    (background,) = sim.run().workloads
    assert background.flows == pytest.approx(0.2 * 4 * 12.5e9 * 0.1 / 125_000, rel=0.05)
    with pytest.raises(IndexError):
        sim.world.engine.queue_pairs([1000])


SAVED = {
    "semicolons and a decimal comma": "src;dst;bytes;start\n0;2;4000;1,5\n1;3;8000;0\n",
    "a mark and CRLF": "\ufeffSRC, Dst, Bytes, Start\r\n\r\n0, 2, 4000, 1.5\r\n,,,\r\n1, 3, 8000,\r\n",
    "tabs and names": "note\tstart\tbytes\tdst\tsrc\nx\t1.5\t4E+03\thost2\thost0/nic0\n\t\t8000.0\t3\t1",
    "a title": "Flows, run 7\n\nsrc;dst;bytes;start\n0;2;4000;1.5\n1;3;0 008 000;0\n",
    "spaces and a comment": "# two flows\nsrc dst bytes start\n0   2   4000  1.5\n1   3   8000  0\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_flows_file_as_people_save_it(tmp_path, text):
    (tmp_path / "f.csv").write_bytes(text.encode())
    sim = simulation("flow", {"kind": "flows", "file": tmp_path / "f.csv"})
    sim.run()
    rows = sim.world.engine.queue_pairs(np.arange(2))[["src", "dst", "bytes", "start_ns"]]
    assert rows.tolist() == [(0, 2, 4000, 1500), (1, 3, 8000, 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,5", "no column is called src"),
        ("src,dst,bytes", "lists no flows"),
        ("src,dst,bytes\n\n0,4,5", "line 3: dst is '4'; it must be a number from 0 to 3"),
        ("src,dst,bytes\n0,0,5", "line 2: src and dst are the same"),
        ("src,dst,bytes\n0,1,", "line 2: bytes is empty"),
        ("src,dst,bytes\n0,1,2.5", "whole number"),
        ("src,dst,bytes\n0,1,nan", "bytes is 'nan'"),
        ("src,dst,bytes\n0,1,2,000", "it has 4 cells"),
        ("src;dst;bytes\n0;1;2.000", "could be a thousand times larger"),
        ("src,dst,bytes\n0,gpu7,5", "no such host"),
        ("src,dst,bytes,spine\n0,2,5,2", "no switch called spine2"),
        ('src,dst,bytes\n0,2,"5', "line 2"),
    ],
)
def test_a_faulty_flows_file_names_its_line(tmp_path, text, message):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(BadInputError, match=message):
        simulation("flow", {"kind": "flows", "file": tmp_path / "f.csv"})
