"""Simulated agents and faults, with a controller that is shown only the rows that its triage picks."""

import pytest

from hopsteer_proto.records import Health
from hopsteer_sim.engines._tap import EPOCH_NS
from tests.support.picking import Shards, overfill, take
from tests.support.sims import fault, flows, leaf_spine, simulation

RING = [(host, (host + 2) % 6, 1 << 44, host % 2) for host in range(6)]


def run(folder, planted, way, *, seconds=5):
    keys = {"fabric": leaf_spine(3, 3, 2), "control": "dcqcn", "loops": {"controller_period_ms": 500}}
    timed = [{"at_ms": 1000} | planted]
    sim = simulation(
        "flow", flows(folder, *RING), steering="full", faults=timed, duration_ms=1000 * seconds, **keys
    )
    diagnoser = sim.controller.diagnoser
    shards, close = Shards(diagnoser, 2, lossless=True), diagnoser.close_period

    def observe(summaries):
        now_ns = EPOCH_NS + sim.world.engine.now_ns
        if way == "shards":
            shards.report(summaries, now_ns)
        else:
            diagnoser.observe_picks(take(diagnoser.triage, summaries, now_ns))

    def close_period(now_ns):
        shards.close(now_ns) if way == "shards" else overfill(diagnoser.triage, now_ns)
        return close(now_ns)

    overfill(diagnoser.triage, EPOCH_NS)
    diagnoser.observe, diagnoser.close_period = observe, close_period
    result = sim.run()
    findings = [(f.cause, sorted(map(str, f.link_names)), f.active) for f in result.findings]
    return findings, list(result.isolated), len(diagnoser.links_with([Health.DEGRADED, Health.FAILED]))


@pytest.mark.parametrize(
    ("planted", "way", "cause", "links", "isolated"),
    [
        (
            fault("silent_loss", "spine1", "leaf2", rate=0.002),
            "picked",
            "silent_loss",
            ["spine1 -> leaf2"],
            [],
        ),
        (fault("black_hole"), "shards", "silent_loss", ["leaf0 -> spine0"], []),
        (fault("black_hole", at_ms=1250), "picked", "silent_loss", ["leaf0 -> spine0"], []),
        (fault("slow_link", gbps=25, at_ms=0), "shards", "slow_link", ["leaf0 -> spine0"], []),
        (
            {"kind": "dead_nic", "host": "host2"},
            "picked",
            "link_down",
            ["host2 -> leaf1", "leaf1 -> host2"],
            ["host2"],
        ),
    ],
)
def test_a_fault_is_named_as_if_every_row_had_been_seen(tmp_path, planted, way, cause, links, isolated):
    assert run(tmp_path, planted, way) == ([(cause, links, True)], isolated, len(links))


def test_a_dead_cable_is_named_and_its_repair_seen(tmp_path):
    found = run(tmp_path, fault("link_down", until_ms=4000), "picked", seconds=9)
    assert found == ([("link_down", ["leaf0 -> spine0", "spine0 -> leaf0"], False)], [], 0)
