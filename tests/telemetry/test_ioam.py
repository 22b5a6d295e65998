import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopsteer_telemetry import HopStamp, HopSummary
from hopsteer_telemetry.wire import ioam
from hopsteer_telemetry.wire.frame import encode_ethernet, encode_ip, encode_udp
from tests.support import needs
from tests.support.packets import (
    PORT,
    QP4,
    QP6,
    decode,
    only_summary,
    pcap_bytes,
    plain,
    send,
    tshark_fields,
    via_spine,
)

G = 10**9
HOPS = [HopStamp(7, 1, 2, 300, 4000, time_ns=5 * G + 6000), HopStamp(8, 3, 4, 0, 10, time_ns=5 * G + 9000)]


def encoded(hops, psn=0, **options):
    return encode_ethernet(ioam.encode_packet(QP6, PORT, send(psn, payload_bytes=256), hops, **options))


def with_options(options, protocol=17, payload=None):
    options += bytes(-(2 + len(options)) % 8)
    header = bytes((protocol, len(options) // 8)) + options
    payload = payload or encode_udp(QP6.src, QP6.dst, PORT, send(0) + bytes(4))
    return encode_ethernet(encode_ip(QP6.src, QP6.dst, 0, header + payload))


def trace(kind, trace_type, node_words, data, remaining_words=0):
    body = struct.pack("!BBHHI", 0, kind, 123, node_words << 11 | remaining_words, trace_type << 8) + data
    return bytes((1, 0, 0x31, len(body))) + body


@given(st.integers(1, 2**23 - 1).map(lambda bits: bits << 1))
def test_any_trace_type_gives_what_it_holds_and_nothing_else(trace_type):
    def has(*bits):
        return any(trace_type & 0x800000 >> bit for bit in bits)

    first = only_summary([encoded(HOPS, trace_type=trace_type)]).hops[0]
    assert first.switch_id == (7 if has(0, 8) else None)
    assert (first.ingress_port, first.egress_port) == ((1, 2) if has(1, 9) else (None, None))
    assert first.max_queue_bytes == (300 if has(6) else None)
    assert first.max_delay_ns == (4000 if has(4) else 0 if has(3) else None)


@needs.tshark
def test_tshark_reads_what_the_encoder_writes():
    node = "ipv6.opt.ioam.trace.node."
    fields = [node + name for name in ("id", "id_wide", "eif", "eif_wide", "tss", "tsf", "trdelay", "qdepth")]
    data = pcap_bytes([(0, encoded(HOPS, psn=9, trace_type=0xFFF002, room_for_hops=1))])
    (row,) = tshark_fields(data, *fields, "infiniband.bth.psn", "_ws.expert")
    values = [[int(value, 0) for value in column.split(",")] for column in row[:-1]]
    assert values == [[8, 7], [8, 7], [4, 2], [4, 2], [5, 5], [9, 6], [10, 4000], [0, 300], [9]]
    assert row[-1] == ""


@needs.captures
def test_traces_that_linux_filled_in():
    # The recorded packets are plain UDP, so their port is changed and their payload made a BTH.
    data, at, frames = (needs.CAPTURES / "ioam-linux-two-routers.pcap").read_bytes(), 24, []
    while at < len(data):
        length = struct.unpack_from("<I", data, at + 8)[0]
        frame = bytearray(data[at + 16 : at + 16 + length])
        udp_at = 54 + 8 * (frame[55] + 1)
        frame[udp_at + 2 : udp_at + 4], frame[udp_at + 8 : udp_at + 20] = (
            (4791).to_bytes(2),
            send(len(frames)),
        )
        frames.append(frame)
        at += 16 + length
    queued = only_summary(frames[:30])
    assert [hop[:4] for hop in queued.hops] == [(1, 11, 12, 0), (2, 21, 22, 15_066)]
    assert [hop.switch_id for hop in only_summary([frames[30]]).hops] == [1, 2]
    overflowed = only_summary([frames[31]])
    assert ([hop.switch_id for hop in overflowed.hops], overflowed.path_complete) == ([1], False)
    assert only_summary([frames[32]]).hops == ()


def test_snapshots_of_different_lengths_are_stepped_over():
    data = bytes.fromhex("3e000002 02000007 1111111122222222" + "3f000001 00ffffff")
    summary = only_summary([with_options(trace(0, 0x800002, 1, bytes(8) + data, remaining_words=2))])
    assert summary.hops == (HopSummary(1), HopSummary(2))


def test_an_incremental_trace_has_no_free_space():
    frame = with_options(trace(1, 0x800000, 1, bytes.fromhex("3e000002 3f000001"), remaining_words=9))
    assert only_summary([frame]).hops == (HopSummary(1), HopSummary(2))


@needs.tshark
def test_tshark_reads_an_incremental_trace_alike():
    # With no room left, since tshark 4.0 takes an incremental trace's RemainingLen for free space.
    frame = with_options(trace(1, 0x800000, 1, bytes.fromhex("3e000002 3f000001")))
    assert tshark_fields(pcap_bytes([(0, frame)]), "ipv6.opt.ioam.trace.node.id") == [["0x000002,0x000001"]]


def test_the_trace_is_found_after_other_options_and_on_an_outer_header():
    router_alert, stamped = bytes((5, 2, 0, 0)), trace(0, 0x800000, 1, bytes.fromhex("3f000009"))
    summary = only_summary([with_options(router_alert + stamped, protocol=4, payload=plain(send(0))[14:])])
    assert (summary.qp, summary.hops) == (QP4, (HopSummary(9),))


def test_a_namespace_can_be_chosen():
    assert only_summary([encoded(HOPS, namespace=5)], ioam_namespace=6).hops == ()
    assert len(only_summary([encoded(HOPS, namespace=5)], ioam_namespace=5).hops) == 2


@pytest.mark.parametrize(
    "option",
    [
        trace(0, 0xC00000, 2, bytes(8), remaining_words=3),  # more free space than there is
        trace(0, 0xC00000, 1, bytes(8)),  # NodeLen disagrees with the trace type
        trace(0, 0xC00000, 2, bytes(12)),  # half a record
        trace(0, 0, 0, bytes(8)),
        trace(0, 0x800002, 1, bytes.fromhex("3f000001 09000000")),  # a snapshot that overruns
        bytes((0x31, 200, 0, 0)),
    ],
)
def test_malformed_traces_are_counted(option):
    assert decode([with_options(option)]).skipped == {"bad_ioam": 1}


@pytest.mark.parametrize("skew_ns", [0, 250_000_000, -3_000_000])
@pytest.mark.parametrize("trace_type", [0xF00000, 0xD00000])
def test_delay_from_timestamps_does_not_depend_on_clock_skew(skew_ns, trace_type):
    def frame(psn, wait_ns):
        leaf, spine, _ = via_spine(1, time_ns=9 * G - 20_000)
        spine = spine._replace(time_ns=leaf.time_ns + 5000 + wait_ns + skew_ns)
        return encoded([leaf, spine], psn, trace_type=trace_type)

    hop = only_summary([frame(0, 0), frame(1, 80_000)]).hops[0]
    assert (hop.max_delay_ns, hop.mean_delay_ns) == (80_000, 40_000)


def test_ptp_timestamps_are_a_setting_and_never_misread_as_microseconds():
    def frame(psn, wait_ns):
        return with_options(trace(0, 0x100000, 1, struct.pack("!II", 500_000_000 + wait_ns, 500_000_000)))

    frames = [frame(0, 0), frame(1, 700)]
    assert only_summary(frames).hops[0].max_delay_ns is None
    assert only_summary(frames, ioam_clock="ptp").hops[0].max_delay_ns == 700
