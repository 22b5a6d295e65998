import pytest

from hopsteer_sim.scenario.scenario import bundled_scenarios, load_scenario
from hopsteer_sim.simulation import Simulation
from tests.support.daemons import hopsteer, hopsteer_json, operate

SCENARIO = """
engine = "packet"
duration_ms = 1000

[fabric]
kind = "leaf-spine"
leaves = 4
spines = 2
hosts_per_leaf = 1
link_gbps = 10
link_delay_us = 1

[transport]
congestion_control = "dcqcn"
payload_bytes = 4000

[telemetry]
format = "ifa"
sample_one_in = 512

[workload]
kind = "flows"
file = "flows.csv"
iterations = 400

[[faults]]
kind = "silent_loss"
from = "leaf3"
to = "spine1"
rate = 0.01
at_ms = 200
"""


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "flows.csv").write_text(
        "src,dst,bytes,start,spine,ack_spine\n3,0,4000000,0,1,0\n1,0,400000,0,1,0\n"
    )
    (tmp_path / "s.toml").write_text(SCENARIO)
    return tmp_path / "s.toml"


def test_the_json_of_a_run_names_the_lossy_link(scenario):
    result = hopsteer_json("sim", "run", scenario, "--steering", "full", "--seed", 2)
    strongest = result["findings"][0]
    assert (strongest["cause"], result["isolated"], result["moves"] > 0) == ("silent_loss", [], True)
    assert [(link["from"], link["to"]) for link in strongest["links"]] == [("leaf3", "spine1")]
    assert result["mean_fct_us"] < result["max_fct_us"] == result["iteration_us"][-1]
    assert hopsteer_json("sim", "run", scenario, "--steering", "full", "--seed", 2) == result
    assert (
        "Silent loss on leaf3 -> spine1"
        in operate("sim", "run", scenario, "--steering", "FULL", "--seed", 2).stdout
    )


def test_a_scenario_saved_on_windows_and_typed_loosely(scenario):
    clean = load_scenario(str(scenario))
    loose = (
        SCENARIO.replace("leaf-spine", "Leaf_Spine")
        .replace("silent_loss", "silent-loss")
        .replace("dcqcn", "DCQCN")
    )
    scenario.write_bytes(loose.replace("[[faults]]", "[Faults]").replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_scenario(str(scenario)) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("leaves =", "leafs =", "s.toml: fabric.leafs: unknown key; did you mean fabric.leaves?"),
        ("spines = 2", "spines = 2\npods = 2", "fabric.pods: unknown key\n"),
        ("spines = 2", "", "fabric.spines: this key is required"),
        ("spines = 2", "spines = 0", "fabric.spines: input should be greater"),
        ("spines = 2", "spines = true", "fabric.spines: it must be a number"),
        ("spines = 2", "spines = 2\nnics_per_host = 8\nrail_optimised = true", "fabric: leaves is 4"),
        ("leaf-spine", "clos", "fabric: kind is 'clos'; it must be one of 'leaf-spine'"),
        ("iterations", "iteration", "workload.iteration: unknown key; did you mean workload.iterations?"),
        ("flows.csv", "none.csv", "none.csv: No such file"),
        ("rate = 0.01", "rate = 2", "faults.0.rate: input should be less"),
        ("rate = 0.01", "rate = true", "faults.0.rate: it must be a number"),
        ("from =", "form =", "faults.0.form: unknown key; did you mean faults.from?"),
        ('"leaf3"', '"leaf4"', "faults.0.from: the fabric has no host or switch called 'leaf4'"),
        ('"spine1"', '"leaf1"', "faults.0: there is no cable between leaf3 and leaf1"),
        (
            '"flows"\nfile = "flows.csv"',
            '"incast"\nbytes = 1\nhosts = "0-4"',
            "workload.hosts: 0-4 is not within 0-3",
        ),
    ],
)
def test_a_wrong_key_or_an_impossible_fabric_is_named(scenario, old, new, message):
    scenario.write_text(SCENARIO.replace(old, new))
    result = operate("sim", "run", scenario)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_refused_run_leaves_an_older_capture_alone(scenario, tmp_path):
    (tmp_path / "old.pcap").write_text("precious")
    result = hopsteer("sim", "run", scenario, "--pcap", tmp_path / "old.pcap", "--pcap-host", "nobody")
    assert (result.returncode, (tmp_path / "old.pcap").read_text()) == (2, "precious")


def test_a_saved_topology_serves_the_simulator_and_names_a_capture(scenario, tmp_path):
    pcap, topology = tmp_path / "host0.pcap", tmp_path / "fabric.json"
    hopsteer("topology", "generate", scenario, "-o", topology)
    result = hopsteer_json("sim", "run", scenario, "--pcap", pcap, "--set", "telemetry.sample_one_in=1")
    findings = hopsteer_json("analyze", pcap, "--topology", topology)["findings"]
    assert ("spine1", "leaf0") in {(link["from"], link["to"]) for f in findings for link in f["links"]}
    head, _, tail = SCENARIO.partition('kind = "leaf-spine"')
    scenario.write_text(f'{head}kind = "file"\nfile = "fabric.json"\n{tail[tail.index("[transport]") :]}')
    assert hopsteer_json("sim", "run", scenario)["iteration_us"] == result["iteration_us"]


def test_compare_pairs_its_seeds_and_draws_them(tmp_path):
    flags = ("two-jobs", "--seeds", 3, "--steering", "ecmp, ideal", "--set", "duration_ms=1000")
    ecmp, ideal = hopsteer_json("sim", "compare", *flags, "--plot", tmp_path / "steps.png")["modes"]
    pairs = zip(ecmp["step_us"]["by_seed"], ideal["step_us"]["by_seed"], strict=True)
    assert ideal["speed_up"]["by_seed"] == pytest.approx([theirs / ours for theirs, ours in pairs])
    assert ecmp["step_us"]["least"] < ecmp["step_us"]["mean"] < ecmp["step_us"]["most"]
    assert (tmp_path / "steps.png").read_bytes().startswith(b"\x89PNG")
    assert "Speed against ecmp" in hopsteer("sim", "compare", *flags).stdout


def test_compare_reports_a_faulty_scenario_in_one_line(scenario):
    result = hopsteer("sim", "compare", scenario, "--set", "faults.to=nowhere")
    # On a busy machine the workers take long enough to start that progress is shown.
    (error,) = [line for line in result.stderr.splitlines() if line != "Simulating: 0%"]
    assert (result.returncode, "nowhere" in error) == (2, True)


@pytest.mark.parametrize("name", bundled_scenarios())
def test_every_bundled_scenario_runs_to_a_result(name):
    assert Simulation(load_scenario(name)).run().step_ns > 0


def test_the_bundled_lossy_link_is_found():
    (finding,) = Simulation(load_scenario("silent-loss"), steering="full").run().findings
    assert (finding.cause, "leaf3 -> spine1" in finding.description) == ("silent_loss", True)


def test_list_names_the_bundled_scenarios_and_prints_one():
    assert [row["name"] for row in hopsteer_json("sim", "list")["scenarios"]] == list(bundled_scenarios())
    assert 'kind = "torus"' in operate("sim", "list", "torus").stdout
    assert "did you mean two-jobs?" in operate("sim", "run", "two-job").stderr


def test_a_host_whose_only_link_fails_is_listed_as_isolated(scenario):
    on_host = SCENARIO.replace('from = "leaf3"\nto = "spine1"', 'from = "host3"\nto = "leaf3"')
    scenario.write_text(on_host.replace("duration_ms = 1000", "duration_ms = 5000"))
    assert hopsteer_json("sim", "run", scenario, "--steering", "full")["isolated"] == ["host3"]
    assert "would have taken out host3" in operate("sim", "run", scenario, "--steering", "full").stdout
