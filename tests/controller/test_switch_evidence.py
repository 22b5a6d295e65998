"""What single switches report, in the diagnosis: sFlow samples and drops."""

import pytest

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.explain.selection import About
from hopsteer_controller.explain.why import Facts, explain
from hopsteer_controller.explain.window import Window
from hopsteer_controller.history import documents
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.subjects import Subjects
from hopsteer_proto.insight import Incident
from hopsteer_proto.records import Cause, Finding
from hopsteer_telemetry import DropKind, DropReport, HopSummary, Link, SampledHop
from hopsteer_topology.generators import LeafSpine
from tests.controller.test_diagnosis import SECOND, UP, feed, flow

REASONS = {"buffer": "no_buffer_space", "acl": "acl", "route": "blackhole_route", "corrupt": "skb_csum"}


def live(**options):
    return Diagnoser(remember_ns=60 * SECOND, **options)


def sampled(summary, index):
    hop = summary._replace(hops=summary.hops[index : index + 1], path_complete=False, lost=None, gaps=0)
    return SampledHop(f"10.9.0.{index}", 64 - index, hop)


def dropped(summary, kind, switch_id, egress_port=None, **fields):
    place = {
        "switch_id": switch_id,
        "egress_port": egress_port,
        "qp": summary.qp,
        "udp_sport": summary.udp_sport,
    }
    times = (summary.first_ns, summary.last_ns)
    return DropReport("10.9.0.1", "sflow", REASONS[kind], DropKind(kind), *times, 5, **place | fields)


def run(diagnoser, second, summaries=(), *, samples=(), drops=()):
    diagnoser.observe_samples(samples)
    diagnoser.observe_drops(drops)
    feed(diagnoser, second, summaries)
    return [(f.cause, f.drop_kind, [link[:2] for link in f.links]) for f in diagnoser.findings() if f.active]


def test_samples_from_each_hop_in_turn_are_no_path_and_no_reroute():
    diagnoser, qp = live(), flow(1, 1).qp
    run(diagnoser, 0, [flow(1, 1)])
    paths = diagnoser.paths_between(qp.src, qp.dst)
    for second in range(1, 7):
        assert run(diagnoser, second, samples=[sampled(flow(1, 1, second=second), second % 3)]) == []
        assert diagnoser.last_period.sightings == diagnoser.last_period.deliveries == []
        assert [load.ends for load in diagnoser.loads.values()] == [None]
    assert diagnoser.paths_between(qp.src, qp.dst) == paths
    assert not diagnoser.is_inquiring(doubts_since_ns=0)


def test_a_sample_does_not_show_that_a_dead_link_is_back():
    diagnoser, link = live(), Link(101, 11)
    fields = {
        "queue_pairs": (),
        "queue_pair_count": 0,
        "lost": 0,
        "first_ns": 0,
        "last_ns": 0,
        "description": "",
    }
    diagnoser.restore([Finding(cause=Cause.LINK_DOWN, links=(link,), active=True, id=1, **fields)], 0)
    assert run(diagnoser, 1, samples=[sampled(flow(1, 1, second=1), 0)]) == [("link_down", None, [(101, 11)])]
    assert run(diagnoser, 2, [flow(1, 1, second=2)]) == []


def test_samples_alone_tell_a_collision_from_an_incast():
    crowd = [flow(1, 1, queues=UP), flow(2, 1, queues=UP, src=2), flow(3, 2)]
    assert run(live(), 0, samples=[sampled(s, 0) for s in crowd]) == [("collision", None, [(101, 11)])]
    diagnoser = live()
    senders = [sampled(flow(n, n, src=n, queues=(0, 0, 90_000)), 2) for n in (1, 2)]
    assert run(diagnoser, 0, samples=senders) == [("incast", None, [(102, 1)])]
    assert "is a guess" in diagnoser.findings()[0].description


def test_a_topology_says_what_a_sampled_link_leads_to():
    names = LinkNames(LeafSpine(leaves=2, spines=2, hosts_per_leaf=2).build())
    causes = {}
    for link in names.all_links():
        if (named := names.of(link)).source == "leaf0":
            hops = (HopSummary(link.switch_id, 1, link.egress_port, 90_000, 90_000),)
            diagnoser = live(names=names)
            run(diagnoser, 0, samples=[sampled(flow(n, 1, src=n, hops=hops), 0) for n in (1, 2)])
            causes[named.target] = [(f.cause, f.confidence) for f in diagnoser.findings()]
    assert causes["host0"] == [("incast", 1)]
    assert causes["spine0"] == [("collision", 1)]


def test_in_a_capture_too_the_switchs_word_replaces_the_guess():
    traffic = [flow(1, 1, lost=30), flow(2, 1, lost=30), flow(3, 2)]
    for kind, cause in (("buffer", "collision"), ("route", "silent_loss")):
        drops = [dropped(summary, kind, 201) for summary in traffic[:2]]
        assert run(Diagnoser(), 0, traffic, drops=drops) == [(cause, kind, [(201, 2)])]


def test_samples_with_no_queue_figures_do_not_make_a_link_healthy():
    diagnoser = live()
    blind, calm = flow(1, 1, queues=(None,) * 3), flow(2, 2)
    run(diagnoser, 0, samples=[sampled(blind, 0), sampled(calm, 0)])
    assert [diagnoser.health_of(Link(101, port)) for port in (11, 12)] == ["unknown", "healthy"]


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("egress_port", [11, None])
def test_a_buffer_drop_turns_what_looked_like_a_faulty_link_into_congestion(lossless, egress_port):
    traffic = [flow(1, 1, lost=30), flow(2, 1, lost=30), flow(3, 2)]
    assert run(live(lossless=lossless), 0, traffic)[0][0] == "silent_loss"
    diagnoser = live(lossless=lossless)
    drops = [dropped(traffic[0], "buffer", 101, egress_port)]
    assert run(diagnoser, 0, traffic, drops=drops) == [("collision", "buffer", [(101, 11)])]
    assert "reported dropping 5 packets (no_buffer_space)" in diagnoser.findings()[0].description
    assert (diagnoser.health_of(Link(101, 11)), diagnoser.links_to_avoid()) == ("congested", [])


def test_drops_of_other_or_unknown_traffic_make_no_finding():
    drops = [dropped(flow(1, 1), kind, 101, 12, qp=None) for kind in REASONS]
    drops.append(dropped(flow(1, 1), "buffer", 101, 11, qp=None, other_traffic=True))
    assert run(live(), 0, [flow(1, 1)], drops=drops) == []


@pytest.mark.parametrize(("kind", "words"), [("acl", "ACL drops"), ("route", "routing drops")])
def test_an_acl_or_routing_drop_is_named_once_and_costs_no_host_its_place(kind, words):
    diagnoser, traffic = live(), [flow(n, 1 + n % 2, src=n, lost=40) for n in range(1, 5)]
    traffic += [flow(4 + n, 1 + n % 2, src=n, leaf=3) for n in range(1, 5)]
    drops = [dropped(summary, kind, 102) for summary in traffic[:4]]
    assert run(diagnoser, 0, traffic, drops=drops) == [("silent_loss", kind, [(102, 1)])]
    (finding,) = diagnoser.findings()
    assert (finding.cut_off_nic, diagnoser.health_of(Link(102, 1))) == (None, "healthy")
    stored = documents.plain(Incident(finding=finding, suspects=("leaf2 -> host9",)))
    facts = Facts(
        about=About(kind="link", name="leaf2 -> host9", links=frozenset(["leaf2 -> host9"])),
        window=Window(0, SECOND),
        now_ns=SECOND,
        incidents=[documents.read(Incident, stored, "it")],
    )
    answer = explain(facts)
    assert f"{words} on leaf2 -> host9 ({REASONS[kind]})" in answer.summary
    assert [step.endswith("The link is not at fault.") for step in answer.next_steps] == [True]


def test_every_link_that_a_report_names_can_be_asked_about_by_that_name():
    diagnoser = live()
    drops = [
        dropped(flow(1, 1), kind, *place)
        for kind, *place in (("buffer", None, 7), ("acl", None), ("route", 9))
    ]
    run(diagnoser, 0, drops=[*drops, dropped(flow(1, 1), "corrupt", 9, ingress_port=4)])
    subjects = Subjects(None, seen_links=diagnoser.links)
    links = [finding.links for finding in diagnoser.findings()]
    assert len(links) == 4
    assert [subjects.resolve(subjects.name_of(link)).links for (link,) in links] == links


def test_an_acl_drop_does_not_hide_loss_elsewhere():
    traffic = [flow(1, 1, lost=40), flow(2, 2, leaf=3)]
    found = run(live(), 0, traffic, drops=[dropped(traffic[1], "acl", 101)])
    assert sorted(kind or "" for _, kind, _ in found) == ["", "acl"]


def test_corrupt_frames_blame_the_link_that_brought_them():
    diagnoser = live()
    drops = [dropped(flow(1, 1), "corrupt", 201, ingress_port=1)]
    assert run(diagnoser, 0, [flow(1, 1)], drops=drops) == [("silent_loss", "corrupt", [(101, 11)])]
    assert diagnoser.health_of(Link(101, 11)) == "degraded"


def test_a_reported_case_outlasts_a_restart_and_ends_a_minute_after_its_last_report():
    before, after = live(), live()
    expected = run(before, 0, drops=[dropped(flow(1, 1), "route", 201)])
    after.restore(before.findings(), SECOND)
    assert run(after, 30, drops=[dropped(flow(1, 1, second=30), "route", 201)]) == expected
    assert (after.findings()[0].id, after.links_to_avoid()) == (before.findings()[0].id, [])
    assert (run(after, 89), run(after, 92)) == (expected, [])
