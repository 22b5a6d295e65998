"""The graph that telemetry shows, with no file."""

import random
from dataclasses import replace

import pytest

from hopsteer_controller.cabling.survey import Survey
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import HopSummary, QpKey, QpSummary
from hopsteer_topology import parse_topology
from hopsteer_topology.domains import Domains
from tests.support.crossings import (
    FABRICS,
    Observer,
    cables_of,
    groups_of,
    links_named,
    roster_of,
    routes_across,
    summary_of,
    swapped,
)

DAY_NS = 86_400 * SECOND_NS
FLAT = FABRICS["leaf-spine"]
EVERYWHERE = routes_across(FLAT, random.Random(1))


def groups(observer):
    return groups_of(observer.picture.domains.records())


@pytest.fixture
def observer():
    observer = Observer(None, roster_of(FLAT))
    observer.watch(FLAT, EVERYWHERE)
    return observer


@pytest.mark.parametrize("with_ports", [True, False])
@pytest.mark.parametrize("kind", FABRICS)
def test_the_learned_domains_are_the_true_ones(kind, with_ports):
    fabric = FABRICS[kind]
    observer = Observer(None, roster_of(fabric))
    picture = observer.watch(fabric, routes_across(fabric, random.Random(1)), with_ports=with_ports)
    assert groups(observer) == groups_of(Domains(fabric).records())
    assert groups_of(Domains(parse_topology(picture.as_file())).records()) == groups(observer)


def test_the_saved_file_has_every_cable_with_its_ports_and_speed(observer):
    assert cables_of(parse_topology(observer.picture.as_file())) == cables_of(FLAT)


def test_telemetrys_links_lead_to_the_learned_ones(observer):
    fabric, route = observer.picture.domains.fabric, EVERYWHERE[0]
    for link in summary_of(FLAT, route).path:
        assert observer.picture.indexes.get(link) == fabric.link_at(link.switch_id, link.egress_port)


def test_more_of_the_same_traffic_changes_nothing(observer):
    domains, revision = observer.picture.domains, observer.survey.revision
    observer.watch(FLAT, EVERYWHERE[::2])
    assert (observer.picture.domains is domains, observer.survey.revision) == (True, revision)


def test_hosts_that_were_moved_change_leaves_but_not_for_a_moments_nonsense(observer):
    moved = swapped(FLAT, ("host0", "leaf0"), ("host6", "leaf1"))
    routes = routes_across(moved, random.Random(2))
    observer.watch(moved, routes, seconds=1)
    observer.watch(FLAT, EVERYWHERE)
    assert groups(observer) == groups_of(Domains(FLAT).records())
    observer.watch(moved, routes)
    assert cables_of(observer.picture.domains.fabric) == cables_of(moved)


def test_a_domain_keeps_its_name_when_an_earlier_spine_turns_up():
    observer, avoided = Observer(None, roster_of(FLAT)), FLAT.nodes_named("spine0")[0]
    observer.watch(FLAT, [route for route in EVERYWHERE if avoided not in FLAT.link_sources[route]])
    before = observer.picture.domains.records()[-1]
    after = observer.watch(FLAT, EVERYWHERE).domains.records()[-1]
    assert (after.name, len(after.switches)) == (before.name, len(before.switches) + 1)


def test_a_spine_that_stamps_nothing_does_not_pass_for_cables_between_leaves():
    observer = Observer(None, roster_of(FLAT))
    fabric = observer.watch(
        FLAT, routes_across(FLAT, random.Random(1), 400), silent=["spine0"]
    ).domains.fabric
    assert fabric.link_count == FLAT.link_count - 2 * len(FLAT.links_from(FLAT.nodes_named("spine0")[0]))


def test_a_nic_of_no_agent_is_counted_and_an_agent_with_no_traffic_is_in_no_domain():
    roster = {host: addresses for host, addresses in roster_of(FLAT).items() if host != "host3"}
    observer = Observer(None, roster | {"idle": ("10.9.9.9",)})
    picture = observer.watch(FLAT, EVERYWHERE)
    assert picture.unclaimed_count == 1
    assert set(picture.domains.fabric.hosts) - groups(observer)[-1][1] == {"idle"}


def test_pods_addresses_join_their_hosts_nic_and_are_bounded(observer):
    first = links_named(FLAT, "host0", "leaf0")[0]
    summary = summary_of(FLAT, next(route for route in EVERYWHERE if route[0] == first))
    for wave in range(4):
        pods = (f"10.200.{wave}.{pod}" for pod in range(50))
        observer.see([summary._replace(qp=summary.qp._replace(src=pod)) for pod in pods])
    fabric = observer.picture.domains.fabric
    assert (fabric.nic_count, fabric.link_count) == (FLAT.nic_count, FLAT.link_count)
    assert (fabric.nic_addresses[0][0], len(fabric.nic_addresses[0])) == (summary.qp.src, 32)


def _nonsense(count):
    hops = (tuple(HopSummary(1000 + 2 * n + hop, 1, 2) for hop in (0, 1)) for n in range(count))
    return [
        QpSummary(QpKey(f"10.7.0.{n}", f"10.8.0.{n}", 1), 1, samples=1, hops=own)
        for n, own in enumerate(hops)
    ]


def test_nonsense_fills_the_survey_only_to_its_limit_and_only_for_an_hour():
    observer = Observer(None, roster_of(FLAT))
    observer.survey = Survey(observer.owner_of, capacity=100)
    observer.see(_nonsense(200))
    assert (len(observer.survey.cables), observer.survey.shed > 0) == (100, True)
    observer.now_ns += 3700 * SECOND_NS
    assert cables_of(observer.watch(FLAT, EVERYWHERE).domains.fabric) == cables_of(FLAT)


def test_ids_that_no_format_carries_are_passed_over(observer):
    summary = summary_of(FLAT, EVERYWHERE[0])
    count = len(observer.survey.cables)
    observer.see([summary._replace(hops=hops) for hops in [(HopSummary(1 << 60, 1, 2),), (HopSummary(),)]])
    assert len(observer.survey.cables) == count


def test_months_of_silence_forget_a_switch_but_never_a_hosts_cable(observer):
    observer.now_ns += 89 * DAY_NS
    assert observer.watch(FLAT, []).domains.fabric.link_count == FLAT.link_count
    observer.now_ns += 2 * DAY_NS
    assert observer.watch(FLAT, []).domains.fabric.link_count == 2 * FLAT.nic_count
    assert groups(observer) == groups_of(Domains(replace(FLAT, is_joined_above=True)).records())
