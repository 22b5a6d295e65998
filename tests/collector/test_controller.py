"""Collectors at a real controller."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import pytest

from hopsteer_controller.collectors import Collectors
from hopsteer_controller.fleet import Fleet, Member
from hopsteer_proto.columns import MalformedReportError
from hopsteer_proto.export_messages import add_drops, add_samples, read_drops, read_samples
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import DropKind, DropReport, HopSummary, Link, QpKey, QpSummary, SampledHop
from tests.support import agent_stream, needs
from tests.support.collecting import TABLE, Collector, Switch, port_of
from tests.support.daemons import Agent, Controller, eventually, operate

pytestmark = needs.linux

INSIDE, OUTSIDE = QpKey("127.1.0.1", "127.1.0.2", 7), QpKey("127.2.0.1", "127.2.0.2", 7)
DEVICE = '[[collector.devices]]\nswitch_id = 101\naddresses = "192.0.2.11"\n'


@pytest.fixture(scope="module")
def controller():
    settings = "[gauges]\ninterval_s = 0.1\ncore_share = 1"
    with (
        tempfile.TemporaryDirectory(prefix="hopsteer-") as name,
        Controller(Path(name), settings=settings) as controller,
    ):
        yield controller


def issue(controller, folder, name, *flags):
    places = ("--state-dir", controller.folder, "--out", folder / "issued")
    assert operate("credentials", "issue", name, "--role", "collector", *places, *flags).returncode == 0
    return folder / "issued" / name


def status_of(client, name):
    return next((collector for collector in client.status().collectors if collector.name == name), None)


def uplinks(client):
    return {status.link.egress_port for status in client.links() if status.link.switch_id == 101}


def test_a_nic_counts_as_seen_in_exports_through_an_outage_but_not_for_ever():
    collectors, running, down = Collectors(Fleet()), Member("a", 1, 0), Member("b", 1, 0)
    collectors.note_receivers(running, ["moved on", "still there"])
    collectors.note_receivers(down, ["cut off"])
    running.heard_ns = hour_ns = 3600 * SECOND_NS
    collectors.note_receivers(running, ["still there"])

    def seen_at(now_ns):
        nics = ("moved on", "still there", "cut off", "never seen")
        return [nic for nic in nics if collectors.is_seen_in_exports(nic, now_ns)]

    assert (seen_at(hour_ns), seen_at(26 * hour_ns)) == (["still there", "cut off"], [])


def test_a_collector_reports_within_its_networks_until_it_is_revoked(controller, folder):
    credentials = issue(controller, folder, "rack1", "--network", "127.1.0.0/16")
    with (
        Collector(folder / "rack1", "--credentials", credentials, collector=DEVICE) as collector,
        closing(Switch(port_of(collector))) as switch,
        controller.client() as client,
    ):
        for is_lost in (False, True, False):
            switch.export(INSIDE, 50_000, uplink=11, count=10, is_lost=is_lost)
        switch.export(OUTSIDE, 50_000, uplink=12)
        eventually(lambda: (seen := status_of(client, "rack1")) and seen.health.lately_lost == 10)
        eventually(lambda: switch.export(INSIDE, 50_000, count=10) or 11 in uplinks(client))
        assert (12 in uplinks(client), client.findings()) == (False, [])
        assert status_of(client, "rack1").reports["foreign_rows"] == 1
        assert "rack1" not in [agent.name for agent in client.agents()]
        assert "1 collector lost exports in the last minute" in controller.operate("status").stdout

        eventually(lambda: switch.sample(INSIDE, 50_001, uplink=14, queue_bytes=9) or 14 in uplinks(client))
        found = eventually(lambda: switch.discard(INSIDE, 50_000, count=5) or client.findings())
        assert Link(101, 11) in found[0].links

        assert operate("credentials", "revoke", "rack1", "--state-dir", controller.folder).returncode == 0
        eventually(lambda: "revoked" in collector.status()["controller"])
        eventually(lambda: "collector_gone" in [concern.kind for concern in client.status().concerns])


@pytest.mark.parametrize("has_credentials", [False, True])
def test_in_an_agent_it_speaks_for_other_hosts_only_with_its_own_credential(
    has_credentials, controller, folder
):
    own, other = 20 + has_credentials, 30 + has_credentials
    credentials = f'credentials = "{issue(controller, folder, "rack2")}"' if has_credentials else ""
    (folder / "a.toml").write_text(f"policy.probes_per_s = 0\n{TABLE}{credentials}")
    qp = INSIDE._replace(src=f"127.3.0.{own}")
    flags = (
        "--config",
        folder / "a.toml",
        "--no-capture",
        "--address",
        qp.src,
        "--feedback-listen",
        "127.0.0.1:0",
    )
    with ExitStack() as stack:
        agent = stack.enter_context(Agent(folder / f"gpu{own}", *flags, *controller.agent_flags))
        switch, client = (
            stack.enter_context(closing(Switch(port_of(agent)))),
            stack.enter_context(controller.client()),
        )
        switch.export(OUTSIDE, 50_000, uplink=other)
        switch.export(qp, 50_000, uplink=own)
        eventually(lambda: {own, other if has_credentials else own} <= uplinks(client))
        assert (other in uplinks(client)) == has_credentials
        assert status_of(client, "rack2" if has_credentials else f"gpu{own}").in_agent != has_credentials
        shown = agent.operate("collector", "status").stdout
        assert ("only of this host's traffic" in shown) != has_credentials


def test_samples_from_a_switch_with_no_id_are_rolled_up(controller, folder):
    flags = ("--controller", controller.address, "--token-file", controller.folder / "collector.token")
    with (
        Collector(folder / "rack3", *flags) as collector,
        closing(Switch(port_of(collector))) as switch,
        controller.client() as client,
    ):

        def is_rolled_up():
            for uplink in (41, 42):
                switch.sample(INSIDE._replace(dest_qp=uplink), 50_000, uplink=uplink, queue_bytes=9)
            assert "Traceback" not in controller.log
            unnamed = [status for status in client.links() if status.link.egress_port in (41, 42)]
            return len(unnamed) == 2 and client.gauges().time_ns

        first_ns = eventually(is_rolled_up)
        eventually(lambda: is_rolled_up() > first_ns + 300 * MS_NS)


def test_a_collectors_token_does_not_make_a_host(controller):
    with agent_stream.agent(controller, role="collector") as stream, pytest.raises(grpc.RpcError) as refusal:
        next(stream.replies)
    assert refusal.value.code() is grpc.StatusCode.PERMISSION_DENIED


DROP = DropReport(
    "192.0.2.1", "sflow", "acl", DropKind.ACL, MS_NS, 3 * MS_NS, 4, 0, 1, None, 0, INSIDE, 9, 258, "a"
)


def test_drops_and_samples_keep_zero_apart_from_unknown_on_the_way():
    other = DROP._replace(qp=None, udp_sport=None, switch_id=None, other_traffic=True)
    summary = QpSummary(
        INSIDE, 9, 0, MS_NS, hops=(HopSummary(None, 0, 2),), hop_format="sflow", path_complete=False
    )
    report = pb.Report()
    add_drops(report, [DROP, other], sealed_ns=9 * MS_NS)
    add_samples(report, [SampledHop("192.0.2.1", 63, summary)], sealed_ns=9 * MS_NS)
    assert (report.switch_drops[0].ended_ms_ago, report.switch_drops[0].span_ms) == (6, 2)
    assert read_drops(report, sealed_ns=9 * MS_NS) == [DROP, other]
    assert read_samples(report, sealed_ns=9 * MS_NS) == [SampledHop("192.0.2.1", 63, summary)]


@pytest.mark.parametrize(
    "change",
    [{"reason": "\x1b[2J"}, {"packets": 0}, {"udp_sport": 1 << 16}, {"qp": QpKey("gpu1", "gpu2", 1)}],
)
def test_a_nonsensical_drop_report_is_refused(change):
    report = pb.Report()
    add_drops(report, [DROP._replace(**change)], sealed_ns=9 * MS_NS)
    with pytest.raises(MalformedReportError):
        read_drops(report, sealed_ns=0)
