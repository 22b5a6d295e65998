import struct
from random import Random

import pytest
from scapy.contrib.mac_control import MACControlClassBasedFlowControl
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, TCP, UDP, IPOption_NOP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment
from scapy.layers.l2 import CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether

from hopsteer_telemetry import Decoder, DecoderOptions, FrameBatch
from hopsteer_telemetry.wire import hpcc, ifa, ioam, roce
from hopsteer_telemetry.wire.frame import encode_ethernet, encode_pfc
from tests.support import needs
from tests.support.packets import PORT, QP4, QP6, decode, only_summary, plain, send, via_spine

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
IPV4, IPV6 = IP(src=QP4.src, dst=QP4.dst), IPv6(src=QP6.src, dst=QP6.dst)
ROCE = UDP(sport=PORT, dport=4791, chksum=0) / BTH(opcode=4, dqpn=QP4.dest_qp, psn=5, icrc=0)
STAMPED = [
    encode_ethernet(ioam.encode_packet(QP6, PORT, send(1), via_spine(1), trace_type=0xFFF002)),
    encode_ethernet(ifa.encode_packet(QP4, PORT, send(1), via_spine(1, speed_bps=10**11, tx_bytes=5))),
    encode_ethernet(ifa.encode_packet(QP6, PORT, send(1), via_spine(1), tail_stamped=True)),
    encode_ethernet(hpcc.encode_packet(QP4, PORT, roce.encode_ack(1, 1), via_spine(1, speed_bps=10**11))),
    plain(roce.encode_read_request(1, 1, length_bytes=9000)),
    encode_pfc({3: 100}),
]


@pytest.mark.parametrize(("ip", "qp"), [(IPV4, QP4), (IPV6, QP6)])
@pytest.mark.parametrize(
    ("link_type", "link"),
    [
        (1, ETHER),
        (1, ETHER / Dot1Q(vlan=5)),
        (1, ETHER / Dot1AD(vlan=5) / Dot1Q(vlan=6)),
        (113, CookedLinux()),
        (113, CookedLinux() / Dot1Q(vlan=5)),
        (276, CookedLinuxV2()),
        (101, None),
    ],
)
def test_every_link_layer(link_type, link, ip, qp):
    summary = only_summary([ip / ROCE if link is None else link / ip / ROCE], link_type=link_type)
    assert (summary.qp, summary.udp_sport) == (qp, PORT)


@pytest.mark.parametrize(
    "ip",
    [
        IP(src=QP4.src, dst=QP4.dst, options=[IPOption_NOP()] * 8),
        IPV6 / IPv6ExtHdrDestOpt() / IPv6ExtHdrFragment(),
    ],
)
def test_ip_options_and_extension_headers(ip):
    assert only_summary([ETHER / ip / ROCE]).qp.dest_qp == QP4.dest_qp


@pytest.mark.parametrize("ip", [IP(src=QP4.src, dst=QP4.dst, tos=3), IPv6(src=QP6.src, dst=QP6.dst, tc=3)])
def test_congestion_marks_are_counted(ip):
    assert only_summary([ETHER / ip / ROCE]).ecn_marked == 1


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (ETHER / IPV4 / TCP(dport=4791), "not_roce"),
        (ETHER / IPV4 / UDP(sport=4791, dport=53), "not_roce"),
        (bytes(12) + b"\x08\x06" + bytes(28), "not_roce"),
        (ETHER / IP(src=QP4.src, dst=QP4.dst, frag=9) / ROCE, "ip_fragment"),
        (ETHER / IP(src=QP4.src, dst=QP4.dst, ihl=2) / ROCE, "bad_ip"),
        (ETHER / IP(src=QP4.src, dst=QP4.dst, len=24) / ROCE, "bad_udp"),
        (ETHER / IPV4 / UDP(dport=4791) / b"short", "bad_bth"),
        (ETHER / IPV4 / UDP(dport=4791) / BTH(version=3, icrc=0), "bad_bth"),
        (b"", "cut_short"),
    ],
)
def test_other_frames_are_counted_by_reason(frame, reason):
    assert decode([frame]).skipped == {reason: 1}


def test_an_unknown_link_type_is_counted():
    assert decode([ETHER / IPV4 / ROCE], link_type=105).skipped == {"unknown_link_type": 1}


@pytest.mark.parametrize("frame", STAMPED)
def test_a_frame_cut_at_any_offset_is_counted_or_reported_as_cut(frame):
    outcomes = [tuple(decode([frame[:size]], hpcc=True).skipped) for size in range(len(frame) + 1)]
    readable_from = outcomes.index(())
    assert outcomes == [("cut_short",)] * readable_from + [()] * (len(outcomes) - readable_from)


def test_every_mutated_frame_is_accounted_for():
    rng, frames = Random(1), []
    for _ in range(60_000):
        frame = bytearray(rng.choice(STAMPED))
        for _ in range(rng.randint(1, 4)):
            frame[rng.randrange(12, len(frame))] = rng.choice((0, 255, rng.randrange(256)))
        frames.append((rng.getrandbits(62), frame[: rng.choice((len(frame), rng.randrange(len(frame))))]))
    decoder = Decoder(DecoderOptions(hpcc=True))
    decoder.decode(FrameBatch.of(frames))
    counted = sum(summary.packets for summary in decoder.drain())
    assert counted + sum(decoder.skipped.values()) + decoder.pause_frames == len(frames)
    assert {"bad_ip", "bad_ifa", "bad_ioam", "bad_hpcc", "cut_short"} <= decoder.skipped.keys()


@pytest.mark.parametrize("seed", range(4))
def test_header_prediction_changes_no_result(seed):
    # Each frame follows an intact one of its kind, so a byte that the walk fails to pin shows up.
    rng, tunnel = Random(seed), bytes(ETHER / IPV6 / IPv6ExtHdrFragment() / IPV4 / ROCE)
    kinds = [*STAMPED, tunnel, plain(send(1)), plain(send(1), QP6), bytes(ETHER / Dot1Q() / IPV4 / ROCE)]
    kinds.append(encode_ethernet(ioam.encode_packet(QP6, PORT, send(1), via_spine(1), room_for_hops=1)))
    frames = []
    for kind in kinds:
        for at in range(len(kind)):
            for value in (0, 255, kind[at] ^ 1 << rng.randrange(8), rng.randrange(256)):
                frames += [kind, kind[:at] + bytes([value]) + kind[at + 1 :], kind[: rng.choice((at, None))]]
    frames += rng.choices(frames, k=5000)

    def results(**flags):
        decoder = Decoder(DecoderOptions(hpcc=seed % 2, ioam_namespace=123 if seed > 1 else None), **flags)
        decoder.decode(FrameBatch.of(enumerate(frames)))
        return decoder.drain(), decoder.skipped, decoder.notes

    assert results() == results(_predicts=False)


def test_pfc_frames_count_pauses_but_not_resumes():
    from_scapy = ETHER / MACControlClassBasedFlowControl(c3_enabled=1, c3_pause_time=9, c4_pause_time=9)
    assert bytes(from_scapy)[12:26] == encode_pfc({3: 9})[12:26]
    decoder = decode([from_scapy, encode_pfc({3: 65_535, 5: 1}), encode_pfc({3: 0})])
    assert (decoder.pause_frames, decoder.pauses_by_priority, decoder.skipped) == (3, {3: 2, 5: 1}, {})


@pytest.mark.parametrize(("qp", "layer"), [(QP4, IP), (QP6, IPv6)])
def test_scapy_agrees_with_the_encoders_checksums_and_icrc(qp, layer):
    packet = roce.encode_packet(qp, PORT, send(7, payload_bytes=8), traffic_class=0x6A)
    rebuilt = layer(packet)
    rebuilt[BTH].icrc = None
    assert bytes(rebuilt)[-4:] == packet[-4:]
    rebuilt = layer(packet)
    rebuilt.chksum = rebuilt[UDP].chksum = None
    assert bytes(rebuilt) == packet


@needs.captures
@pytest.mark.parametrize("name", ["rocev2-cnp-connectx4lx", "rocev2-read-request-softroce"])
def test_the_icrc_of_real_packets(name):
    frame = (needs.CAPTURES / f"{name}.pcap").read_bytes()[40:]
    packet = frame[14 : 14 + struct.unpack_from("!H", frame, 16)[0]]
    assert roce.compute_icrc(packet) == packet[-4:]
