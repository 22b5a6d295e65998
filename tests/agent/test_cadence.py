"""What an agent reports, and when, at a large fleet's pace."""

import asyncio
import time

import pytest

from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.report_stream import ReportStream
from hopsteer_agent.riders import Bundler
from hopsteer_agent.settings import ControllerLinkSettings
from hopsteer_agent.uplink import Uplink
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import HopSummary, QpKey, QpSummary
from tests.agent.test_plans import Planned

SLOWED = pb.Welcome(report_interval_ms=5000, urgent_gap_ms=750, urgent_queue_bytes=16_000)
TICK_MS = 250


def row(dest_qp, *, lost=0, queue=0, port=1, speed_bps=400 * 10**9):
    hops = (HopSummary(1, 1, port, queue, queue, speed_bps=speed_bps),)
    key = QpKey("10.0.0.1", "10.0.0.2", dest_qp)
    return QpSummary(key, 50_000, packets=10, requests=10, samples=10, lost=lost, gaps=lost, hops=hops)


@pytest.fixture
def reports_of(folder):
    """Runs for 6 s from a routine report. Gives each later report's time in ms, and the report."""

    def run(rows_at, welcome=SLOWED):
        (folder / "token").write_text("f" * 64)
        settings = ControllerLinkSettings(address="127.0.0.1:1", token_file=folder / "token")
        stream, reports = ReportStream(settings, pb.Hello(), Directory([], own_port=0), lambda: None), []
        stream._cadence.adopt(welcome)
        start_ns = time.monotonic_ns() + 10_000 * MS_NS
        stream.add([], start_ns)
        stream.annex = lambda report: reports.append((now_ms, report))
        for now_ms in range(TICK_MS, 6001, TICK_MS):
            stream.add(rows_at(now_ms), start_ns + now_ms * MS_NS)
        return reports

    return run


def test_calm_rows_wait_for_the_routine_report(reports_of):
    ((sent_ms, report),) = reports_of(lambda _: [row(1), row(2, queue=15_000)])
    assert (sent_ms, report.is_urgent, list(report.summaries.packets)) == (5000, False, [200, 200])


@pytest.mark.parametrize("change", [{"port": 2}, {"speed_bps": 100 * 10**9}])
def test_a_change_goes_at_once_and_alone(reports_of, change):
    reports = reports_of(lambda now_ms: [row(1), row(2, **change if now_ms >= 2000 else {})])
    assert [(ms, report.is_urgent, set(report.summaries.dest_qp)) for ms, report in reports] == [
        (2000, True, {2}),
        (5000, False, {1, 2}),
    ]


@pytest.mark.parametrize("trouble", [{"lost": 1}, {"queue": 100_000}])
def test_trouble_is_reported_while_it_lasts_and_no_packet_is_counted_twice(reports_of, trouble):
    reports = reports_of(lambda now_ms: [row(1), row(2, **trouble if 2000 <= now_ms <= 3500 else {})])
    assert [ms for ms, _ in reports] == [2000, 2750, 3500, 5000]
    assert list(reports[0][1].summaries.packets) == [70, 10]  # the calm before it has a row of its own
    assert sum(sum(report.summaries.packets) for _, report in reports) == 2 * 200


def test_a_small_fleet_or_an_earlier_controller_gets_every_row_at_its_interval(reports_of):
    reports = reports_of(lambda _: [row(1), row(2, lost=1)], pb.Welcome(report_interval_ms=1000))
    assert [(ms, len(report.summaries.src)) for ms, report in reports] == [(s * 1000, 2) for s in range(1, 7)]


@pytest.mark.parametrize(("is_allowed", "riders"), [(False, [0] * 20), (True, [16, 2])])
def test_messages_ride_together_only_if_the_controller_takes_that(is_allowed, riders):
    sent = []

    async def run():
        async def send(message):
            sent.append(message)

        bundler = Bundler(send)
        bundler.is_allowed = is_allowed
        for number in range(20):
            await bundler.write(pb.AgentMessage(written_ms=number))
        await bundler.flush()

    asyncio.run(run())
    assert [len(message.riders) for message in sent] == riders
    assert [part.written_ms for message in sent for part in (message, *message.riders)] == list(range(20))


def planned_uplink(folder):
    (folder / "token").write_text("f" * 64)
    settings = ControllerLinkSettings(address="127.0.0.1:1", token_file=folder / "token")
    host, uplink = Planned(), Uplink(settings, pb.Hello(), Directory([], own_port=0), lambda: None)
    welcome = pb.Welcome(makes_plans=True, census_interval_ms=60_000)
    welcome.MergeFrom(SLOWED)
    uplink._cadence.adopt(welcome)
    uplink._take(pb.ControllerMessage(welcome=welcome))
    return host, uplink


def test_a_calm_agent_offers_nothing_and_a_troubled_one_offers_afresh(folder):
    host, uplink = planned_uplink(folder)
    mail, entry = uplink._mail, host.fabric.entry(host.flows[0])

    def sent_at(later_s, *, is_troubled=False):
        """How many path maps it offers, if it offers; and whether it sends a census."""
        entry.was_troubled = is_troubled
        uplink.brief(host.agent, host.fabric.now_ns + later_s * 1000 * MS_NS, has_reported=True)
        return len(mail.offers.pop().path_maps) if mail.offers else None, bool(
            mail.census and mail.census.pop()
        )

    assert sent_at(0)[0] is None
    assert sent_at(60, is_troubled=True) == (2, True)
    assert [sent_at(65), sent_at(95)] == [(0, False), (None, False)]
    assert sent_at(100, is_troubled=True) == (2, False)
    entry.job = "new"
    assert sent_at(105)[1]


@pytest.mark.parametrize(("pause_s", "is_whole"), [(5, False), (21, True), (600, True)])
def test_an_agent_that_was_held_up_in_its_trouble_offers_its_qps_afresh(folder, pause_s, is_whole):
    (host, uplink), offers = planned_uplink(folder), []
    for later_s in (0, pause_s):
        host.fabric.entry(host.flows[0]).was_troubled = True
        uplink.brief(host.agent, host.fabric.now_ns + later_s * 1000 * MS_NS, has_reported=True)
        offers.append(uplink._mail.offers.pop())
    assert [(bool(offer.queue_pairs), bool(offer.path_maps)) for offer in offers] == [
        (True, True),
        (is_whole, is_whole),
    ]
