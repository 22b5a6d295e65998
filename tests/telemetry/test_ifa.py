import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from hopsteer_telemetry import HopStamp, HopSummary
from hopsteer_telemetry.scapy_layers import IFA, IFAHop, IFAMetadata
from hopsteer_telemetry.wire import ifa
from hopsteer_telemetry.wire.frame import encode_ethernet
from tests.support.packets import PORT, QP4, QP6, decode, only_summary, send, via_spine

G = 10**9
ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
IPV4 = IP(src=QP4.src, dst=QP4.dst)


def crafted(hops, *, ip=IPV4, header=None, **metadata):
    udp = UDP(sport=PORT, chksum=0) / IFAMetadata(hops=hops, **metadata) / BTH(opcode=4, dqpn=9, icrc=0)
    return bytes(ETHER / ip / (header or IFA()) / udp)


def encoded(hops, psn=0, **options):
    return encode_ethernet(ifa.encode_packet(QP4, PORT, send(psn), hops, **options))


def test_a_record_spelled_out_from_the_table():
    record = bytes.fromhex("1abcde40 6005 0001 0011 0022 0000 03e8 0000 2710 0001 0000 0000 0010 0000 0fff")
    assert only_summary([crafted([IFAHop(record)])]).hops == (
        HopSummary(0xABCDE, 0x22, 0x11, 16 * 256, 16 * 256, 10_000, 10_000, 400 * G, None, 0),
    )


@pytest.mark.parametrize("ip", [IPV4, IPv6(src=QP6.src, dst=QP6.dst)])
def test_scapy_packets_decode_with_the_first_hop_first(ip):
    newest = IFAHop(device_id=2, egress_port=21, ingress_port=20, speed=1, queue_id=63, congestion=3)
    oldest = IFAHop(device_id=1, egress_port=11, ingress_port=10, queue_cells=3, residence_ns=700)
    summary = only_summary([crafted([newest, oldest], ip=ip)])
    assert (summary.hop_format, summary.qp.dest_qp, summary.udp_sport) == ("ifa", 9, PORT)
    assert summary.hops == (
        HopSummary(1, 10, 11, 768, 768, 700, 700, 100 * G, None, 0),
        HopSummary(2, 20, 21, 0, 0, 0, 0, 25 * G, None, 0),
    )


def test_scapy_reads_what_the_encoder_writes():
    hop = HopStamp(77, 5, 6, 2560, 1234, 200 * G, time_ns=3 * G + 42, tx_bytes=2**32 + 9)
    packet = Ether(encoded([hop, hop._replace(switch_id=78)], psn=55))
    newest, oldest = packet[IFAMetadata].hops
    assert (newest.device_id, oldest.device_id, packet[BTH].psn) == (78, 77, 55)
    assert (oldest.ingress_port, oldest.egress_port, oldest.queue_cells, oldest.speed) == (5, 6, 10, 5)
    assert (oldest.residence_ns, oldest.rx_seconds, oldest.rx_nanoseconds, oldest.tx_bytes) == (
        1234,
        3,
        42,
        9,
    )


def test_the_udp_length_leaves_out_the_stack():
    for frame in (encoded(via_spine(1)), crafted([IFAHop()] * 3)):
        assert (Ether(frame)[IP].len, Ether(frame)[UDP].len) == (20 + 4 + 24 + 4 + 96, 24)


def test_tail_stamps_give_the_same_hops_and_survive_a_snap_length():
    tail = encoded(via_spine(2, queues=(512, 0, 256)), tail_stamped=True)
    assert tail[-100:-96] == bytes.fromhex("10006540")  # the oldest hop, switch 101, comes first
    assert only_summary([tail]).hops == only_summary([encoded(via_spine(2, queues=(512, 0, 256)))]).hops
    decoder = decode([tail[:80]])
    assert ([s.hops for s in decoder.drain()], decoder.notes) == ([()], {"ifa_tail_cut": 1})


def test_withheld_fields_are_unknown_and_not_huge():
    assert only_summary([encoded([HopStamp(5)])]).hops == (HopSummary(5),)


def test_the_extra_second_of_trident_3_is_removed():
    assert only_summary([crafted([IFAHop(residence_ns=1_000_000_668)])]).hops[0].max_delay_ns == 668


def test_settings_that_no_packet_supplies():
    frame = encoded(via_spine(1, queues=(2540, 0, 0)), protocol=131, cell_bytes=254)
    assert decode([frame]).skipped == {"not_roce": 1}
    assert only_summary([frame], ifa_protocol=131, ifa_cell_bytes=254).hops[0].max_queue_bytes == 2540
    assert only_summary([frame], ifa_protocol=131, ifa_queue_words=False).hops[0].max_queue_bytes is None


def test_an_unknown_name_space_hides_the_hops_but_not_the_packet():
    decoder = decode([crafted([IFAHop(), IFAHop(lns=2)])])
    assert [(s.packets, s.hops) for s in decoder.drain()] == [(1, ())]
    assert decoder.notes == {"ifa_unknown_namespace": 1}


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (crafted([IFAHop()], header=IFA(version=1)), "bad_ifa"),
        (crafted([IFAHop()], current_length=200), "bad_ifa"),
        (crafted([IFAHop()], current_length=7), "bad_ifa"),
        (crafted([IFAHop()], header=IFA(flags="C")), "unsupported_ifa_option"),
        (crafted([IFAHop()], header=IFA(flags="MF")), "unsupported_ifa_option"),
        (crafted([IFAHop()], header=IFA(next_header=6)), "not_roce"),
    ],
)
def test_malformed_packets_are_counted_by_reason(frame, reason):
    assert decode([frame]).skipped == {reason: 1}


def test_a_full_stack_may_have_missed_hops():
    assert not only_summary([crafted([IFAHop()], header=IFA(max_length=8))]).path_complete


@pytest.mark.parametrize(
    ("span_ns", "sent_bytes", "throughput_bps"),
    [
        (1_000_000, 25_000_000, 200 * G),  # across the counter's wrap
        (100_000_000, 25_000_000, None),  # at 400G the counter may have gone right round
        (1_000_000, 2**31, None),  # faster than the link: a reset
    ],
)
def test_link_throughput_is_known_only_where_the_counter_can_be_trusted(span_ns, sent_bytes, throughput_bps):
    first = HopStamp(1, speed_bps=400 * G, time_ns=G - 5, tx_bytes=2**32 - 1000)
    second = first._replace(time_ns=first.time_ns + span_ns, tx_bytes=first.tx_bytes + sent_bytes)
    summary = only_summary([encoded([first]), encoded([second], psn=1)], gap_ns=span_ns)
    assert summary.hops[0].throughput_bps == throughput_bps
