"""What a sending agent makes of drop reports, and of exports that never came."""

import hashlib
import hmac
import struct
from random import Random

import pytest

from hopsteer_agent.feedback.datagrams import FeedbackCodec
from hopsteer_agent.steering.counters import NicCounters
from hopsteer_agent.steering.drops import DropNotice
from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_runtime.addresses import Endpoint
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import PROBE_QP, HopSummary, Link, QpKey, QpSummary

KEY, PEER = "0123456789abcdef", Endpoint("10.0.0.9", 1)
QP, PORT = QpKey("10.0.0.1", "10.0.1.1", 7), 50_000
UPLINK, DOWNLINK, LAST = Link(101, 10), Link(200, 2), Link(102, 1)


class Sender:
    """Even ports cross spine 200 and odd ones 201. All that it hears comes through exports."""

    def __init__(self, mode="active", *, has_sent=True):
        self.agent, self.now_ns, self.moves = Steering(PolicySettings(), mode, Random(1)), SECOND_NS, []
        self.agent.register(QP, PORT, self.now_ns)
        self.entry = self.agent.table.entries[QP]
        if has_sent:
            self.hear(QP, PORT)

    def hear(self, qp, port, psn_advance=1, lost=None):
        spine = port % 2
        hops = (
            HopSummary(101, 1, 10 + spine, 0, 0),
            HopSummary(200 + spine, 1, 2, 0, 0),
            HopSummary(102, 9, 1, 0, 0),
        )
        counts = {"packets": 1, "requests": 1, "samples": 1, "psn_advance": psn_advance, "lost": lost}
        self.agent.observe(QpSummary(qp, port, hops=hops, **counts), self.now_ns)

    def run(self, span_ms, *, answers=lambda port: True, **summary):
        for _ in range(span_ms // 10):
            self.now_ns += 10 * MS_NS
            actions = self.agent.tick(self.now_ns)
            self.moves += [request.udp_sport % 2 for request in actions.set_ports]
            for probe in actions.probes:
                if answers(probe.udp_sport):
                    self.hear(QP._replace(dest_qp=PROBE_QP), probe.udp_sport, **summary)

    def drop(self, kind="route", packets=5, port=PORT, **place):
        self.agent.observe_drop(DropNotice(QP, port, packets, kind, **place), self.now_ns)

    @property
    def suspects(self):
        return {link for link, record in self.agent.links.records.items() if record.suspected_loss_ratio}


@pytest.mark.parametrize(
    ("notice", "suspects", "moves"),
    [
        ({"switch_id": 101, "egress_port": 10}, {UPLINK}, [1]),
        ({"switch_id": 102, "kind": "corrupt"}, {DOWNLINK}, [1]),
        ({"switch_id": 200, "kind": "acl"}, {UPLINK, DOWNLINK}, [1]),
        ({}, {UPLINK, DOWNLINK, LAST}, [1]),
        ({"switch_id": 102, "egress_port": 1}, {LAST}, []),
        ({"switch_id": 101, "kind": "corrupt"}, set(), []),
        ({"switch_id": 101, "kind": "buffer"}, set(), []),
        ({"packets": 2}, set(), []),
        ({"port": 1234}, set(), []),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_qp_leaves_the_links_that_a_report_points_to_if_it_can(notice, suspects, moves):
    sender = Sender()
    sender.drop(**notice)
    assert sender.suspects == suspects
    sender.run(500)
    assert sender.moves == moves


def test_a_qp_that_was_dropped_from_its_first_packet_is_moved():
    sender = Sender(has_sent=False)
    sender.drop()
    sender.run(8000, answers=lambda port: port % 2)
    assert sender.moves[:1] == [1]


def test_rare_reports_are_weighed_against_the_packets_that_got_through():
    sender = Sender()
    for _ in range(9):
        sender.drop(packets=1)
        sender.hear(QP, PORT, psn_advance=100_000)
    assert sender.suspects == set()


@pytest.mark.parametrize(("psn_advance", "is_cleared"), [(1, True), (2, False)])
def test_only_an_unbroken_run_of_exported_probes_clears_a_suspect(psn_advance, is_cleared):
    sender = Sender("shadow")
    sender.drop(switch_id=101, egress_port=10)
    sender.run(5000, psn_advance=psn_advance)
    assert (not sender.suspects) == is_cleared


@pytest.mark.parametrize(("lost", "timeouts", "is_blamed"), [(None, 0, False), (None, 1, True), (0, 0, True)])
def test_probes_missing_from_exports_blame_a_path_only_with_the_nics_timeouts(lost, timeouts, is_blamed):
    sender = Sender("shadow")
    sender.run(1000, lost=lost)
    for second in range(6):
        sender.agent.observe_counters(NicCounters(QP, second, 0, timeouts * second), sender.now_ns)
        sender.run(1000, answers=lambda port: port % 2, lost=lost)
    assert sender.entry.route.black_holed == is_blamed


def test_a_drop_datagram_written_from_the_documented_layout_is_taken_once():
    def signed(nonce, body):
        data = b"HS\x01\x03" + struct.pack("!QQ", 5, 1) + nonce + body
        return data + hmac.new(KEY.encode(), data, hashlib.sha256).digest()[:16]

    row = bytes.fromhex("04 03 0a000001 0a000101 00000007 c350 00000009 0000000000000065 ffffffffffffffff")
    listener = FeedbackCodec([KEY])
    nonce = listener.open(signed(bytes(8), row), PEER, 0)[1].payload[20:28]
    assert listener.open(signed(nonce, row), PEER, 0) == ([DropNotice(QP, PORT, 9, "acl", 101, None)], None)
    assert listener.open(signed(nonce, row), PEER, 0) == ([], None)
    for end in range(1, len(row)):
        listener = FeedbackCodec([KEY])
        nonce = listener.open(signed(bytes(8), row), PEER, 0)[1].payload[20:28]
        assert (listener.open(signed(nonce, row[:end]), PEER, 0)[0], listener.refused) == (
            [],
            {"malformed": 1},
        )


def test_a_challenged_drop_datagram_is_sent_again_as_one():
    sender, listener, notice = FeedbackCodec([KEY]), FeedbackCodec([KEY]), DropNotice(QP, PORT, 1, "route")
    (first,) = sender.seal([notice], PEER)
    again = sender.open(listener.open(first.payload, PEER, 0)[1].payload, PEER, 0)[1]
    assert listener.open(again.payload, PEER, 0)[0] == [notice]
