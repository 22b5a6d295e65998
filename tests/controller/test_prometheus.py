"""The controller's /metrics, against what a simulated fabric really does."""

import re

import pytest
import yaml

from hopsteer_controller.outputs.prometheus import scrape_controller
from hopsteer_topology import format_topology, parse_topology
from tests.support import needs
from tests.support.cluster import cluster
from tests.support.daemons import Controller, eventually
from tests.support.prometheus import promtool, samples, undocumented, withdrawn
from tests.support.sims import MB, fault, flows, leaf_spine

ODD_NAME = 'le"a\\f{0}'
RULES = needs.PROJECT / "deploy/prometheus/alerts.yml"


def renamed(fabric):
    return parse_topology("".join(format_topology(fabric)).replace('"leaf0"', r'"le\"a\\f{0}"'))


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    """Two flows at 100 Gb/s, and from 6 s a lossy link under one."""
    folder = tmp_path_factory.mktemp("metrics")
    workload = flows(folder, (0, 2, 100 * MB, 0), (1, 3, 100 * MB, 1), name="4711", iterations=100_000)
    faults = [fault("silent_loss", rate=0.02, at_ms=6000)]
    keys = {"fabric": leaf_spine(2, 3, 2), "workload": workload, "faults": faults, "as_filed": renamed}
    with cluster(folder, **keys) as fleet:
        texts = []
        for _ in range(2):
            fleet.run(5.9)
            texts.append(scrape_controller(fleet.state, fleet.state.gauges.latest).decode())
        return *texts, fleet.status()


def test_a_sound_fabric_shows_its_traffic_in_base_units_and_names_no_link(scraped):
    found = samples(scraped[0])
    assert found["hopsteer_sending_bytes_per_second"] == pytest.approx(2 * 12.5e9, rel=0.15)
    assert found["hopsteer_tier_max_utilisation_ratio", "up", "2"] == pytest.approx(1, abs=0.15)
    assert (found["hopsteer_jobs"], found["hopsteer_coverage_ratio"]) == (1, 1)
    assert found["hopsteer_open_incidents", "silent_loss"] == 0
    assert "link=" not in scraped[0]


def test_a_fault_is_named_as_text_and_the_counts_are_the_statuses(scraped):
    _, text, status = scraped
    found = samples(text)
    assert found["hopsteer_link_faulty", "degraded", f"{ODD_NAME} -> spine0"] == 1
    assert found["hopsteer_link_loss_ratio", f"{ODD_NAME} -> spine0"] == pytest.approx(0.02, rel=0.6)
    assert {health: found["hopsteer_links", health] for health in status.links} == status.links
    assert found["hopsteer_open_incidents", "silent_loss"] == status.open_incidents["silent_loss"] == 1
    assert found["hopsteer_moves_total", "cured"] >= 1
    assert "4711" not in re.findall(r'="(.*?)"', text)


def test_released_metrics_keep_their_names_types_and_labels(scraped):
    assert withdrawn(scraped[1], is_agent=False) == []


@needs.promtool
def test_promtool_accepts_the_metrics_and_the_manuals_settings(scraped, tmp_path):
    assert (promtool("check", "metrics", stdin=scraped[1]), undocumented(scraped[1], "hopsteer_")) == ("", [])
    manual = (needs.PROJECT / "docs/prometheus.md").read_text()
    (tmp_path / "prometheus.yml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    (tmp_path / "viewer.token").touch()
    (tmp_path / "deploy").symlink_to(needs.PROJECT / "deploy")
    assert promtool("check", "config", tmp_path / "prometheus.yml") == ""
    watched = set(re.findall(r"\bhopsteer_(?!agent_)\w+", RULES.read_text()))
    assert watched <= set(re.findall(r"# TYPE (\w+)", scraped[1]))


@needs.promtool
def test_of_the_alerts_only_the_faulty_links_fires(scraped, tmp_path):
    series = [line.rpartition(" ") for line in scraped[1].splitlines() if line.startswith("hopsteer_")]
    given = [{"series": name, "values": f"{float(value):f}+0x20"} for name, _, value in series]
    # With two leaves, nothing tells the way up from the way down, so both are suspects.
    firing = [{"labels": '{alertname="HopsteerLinkFaulty"}', "value": 2}]
    query = {"expr": "count by (alertname) (ALERTS)", "eval_time": "15m", "exp_samples": firing}
    test = {"interval": "1m", "input_series": given, "promql_expr_test": [query]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    assert promtool("test", "rules", tmp_path / "test.yml") == ""


def test_a_controller_that_has_heard_nothing_leaves_load_out_and_shows_an_isolation(folder):
    topology = needs.PROJECT / "examples/topology.json"
    with Controller(folder, "--topology", topology, "--no-plan") as controller, controller.http() as http:
        answer = http.get("/metrics")
        assert answer.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
        found = samples(answer.text)
        assert (found["hopsteer_links", "unknown"], found["hopsteer_links", "healthy"]) == (8, 0)
        assert not {"hopsteer_coverage_ratio", "hopsteer_sending_bytes_per_second"} & found.keys()
        http.post("/api/v1/isolations", json={"node": "gpu1", "reason": "optic"})
        eventually(lambda: samples(http.get("/metrics").text)["hopsteer_isolations", "node"] == 1)
