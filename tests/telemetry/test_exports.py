import socket
import struct

import pytest

from hopsteer_telemetry import (
    PROBE_QP,
    DatagramReader,
    Decoder,
    Device,
    ExportDecoder,
    FrameBatch,
    HopStamp,
    Link,
)
from hopsteer_telemetry.wire import ifa, ipfix, mirror_on_drop, roce, sflow
from tests.support import needs
from tests.support.exports import SWITCH, decoded, ifa_message, packet
from tests.support.packets import PORT, QP4, QP6, plain, send, via_spine

PATH = (Link(101, 11), Link(201, 2), Link(102, 1))
# Written out from the published tables: switch 7 with TTL 63 and 2 cells, then switch 5 with TTL 64 and 40.
HEADERS = bytes.fromhex("2f1100ff ffff1010")
NEWER = bytes.fromhex("1000073f 40000001 00020009 00000064 000002bc 00000000 00000002 00000000")
OLDER = bytes.fromhex("10000540 40000001 000b0003 00000032 3b9acc9c 00000000 00000028 00000000")
TAIL_DROP = bytes.fromhex("692f800b 00000000 00000065 0007 0002 0003 0000 00 ff 0040") + packet()[:64]


def message(*sets, sequence=0):
    body = b"".join(struct.pack("!HH", number, 4 + len(part)) + part for number, part in sets)
    return struct.pack("!HHIII", 10, 16 + len(body), 0, sequence, 1) + body


def hops_of(decoder):
    assert decoder.skipped == {}
    (summary,) = decoder.drain()
    assert (summary.qp, summary.udp_sport, summary.lost, summary.hop_format) == (QP4, PORT, None, "ifa")
    return [(*hop[:4], hop.max_delay_ns) for hop in summary.hops]


HOPS = [(5, 3, 11, 40 * 256, 668), (7, 9, 2, 2 * 256, 700)]


@pytest.mark.parametrize("stack", [NEWER + OLDER, OLDER + NEWER], ids=["newest first", "oldest first"])
@pytest.mark.parametrize("prefixes", [(b"\x40", b"\x40"), (b"\xff\0\x40", b"\x40"), (b"\xff\0\x40",) * 2])
@pytest.mark.parametrize("padding", [b"", bytes(3)])
def test_ifa_is_read_with_no_template_and_either_prefix(stack, prefixes, padding):
    record = HEADERS + prefixes[0] + stack + prefixes[1] + packet()[:64]
    assert hops_of(decoded(message((257, record + padding)))) == HOPS


def test_a_template_may_reorder_the_elements_add_others_and_fix_their_lengths():
    template = struct.pack("!HH HHI HH HHI HHI", 300, 4, 0x8066, 64, 9, 323, 8, 0x8064, 8, 9, 0x8065, 96, 9)
    record = packet()[:64] + bytes(8) + HEADERS + NEWER + OLDER + bytes(32)
    assert hops_of(decoded(message((2, template)), message((300, record)))) == HOPS
    stranger = decoded(message((2, template)))
    stranger.decode(message((300, record)), "192.0.2.2", 0)
    assert (stranger.drain(), stranger.skipped) == ([], {"unknown_ipfix_set": 1})


def test_ianas_elements_of_the_same_numbers_are_not_taken_for_ifas():
    fields = struct.pack("!HHI HHI HHI", 0x8064, 8, 9, 0x8065, 0xFFFF, 9, 0x8066, 0xFFFF, 9)
    template = struct.pack("!HH", 300, 5) + fields + struct.pack("!HH HH", 101, 1, 102, 2)
    record = HEADERS + b"\x40" + NEWER + OLDER + b"\x40" + packet()[:64] + b"\1\2\3"
    assert hops_of(decoded(message((2, template), (300, record)))) == HOPS


def test_a_set_that_cannot_be_read_does_not_hide_the_sets_after_it():
    flow_record = socket.inet_pton(socket.AF_INET6, "2001:db8::ffff:0:0:1")  # it starts as IFA does
    record = HEADERS + b"\x40" + NEWER + OLDER + b"\x40" + packet()[:64]
    decoder = decoded(message((500, flow_record), (257, record)))
    assert ([summary.packets for summary in decoder.drain()], decoder.skipped) == ([1], {"bad_ipfix": 1})


def test_a_template_with_other_numbers_is_known_by_its_lengths():
    template = ipfix.encode_template(400, [(1, 4), (7, 8), (8, 0xFFFF), (9, 0xFFFF)])[4:]
    record = bytes(4) + HEADERS + b"\x40" + NEWER + OLDER + b"\x40" + packet()[:64]
    assert hops_of(decoded(message((2, template), (400, record)))) == HOPS


@pytest.mark.parametrize("clip", [packet()[14:78], packet()[:23] + b"\xfd" + packet()[24:64]])
def test_the_packet_may_start_at_ip_or_keep_ifas_protocol_number(clip):
    assert hops_of(decoded(message((257, HEADERS + b"\x40" + NEWER + OLDER + b"\x40" + clip)))) == HOPS


def test_64_bytes_of_ipv6_name_no_qp():
    record = ipfix.encode_ifa_record(packet(0, QP6), via_spine(1), clip_bytes=64)
    decoder = decoded(ipfix.encode_ifa_message([record], sequence=0))
    assert (decoder.drain(), decoder.skipped) == ([], {"clip_too_short": 1})


@pytest.mark.parametrize("qp", [QP4, QP6])
def test_an_export_gives_what_the_packet_itself_would_have_with_each_devices_settings(qp):
    devices = [
        Device(switch_id=101, cell_bytes=254, ports={11: 49}),
        Device(switch_id=201, queue_words=False),
    ]
    hops = via_spine(1, queues=(2560, 2560, 2560), delay_ns=900)
    stamped = ifa.encode_packet(qp, PORT, send(7, qp, 1024), hops, traffic_class=3)
    exports = decoded(ipfix.encode_ifa_message([ipfix.ifa_record_of(stamped)], sequence=0), devices=devices)
    inline = Decoder(devices=devices)
    inline.decode(FrameBatch.of([(10**9, stamped)], link_type=101))
    (exported,), (seen,) = exports.drain(), inline.drain()
    assert [hop[2:4] for hop in exported.hops] == [(49, 2540), (2, None), (1, 2560)]
    assert exported == seen._replace(lost=None, request_bytes=seen.request_bytes - 104)
    assert exports.notes == {"unmapped_port": 1}


def test_records_that_waited_for_their_message_keep_their_own_times():
    stamps = [via_spine(1, time_ns=5 * 10**9 + n * 1000) for n in range(4)]
    records = [ipfix.encode_ifa_record(packet(n), hops) for n, hops in enumerate(stamps)]
    (summary,) = decoded(ipfix.encode_ifa_message(records, sequence=0)).drain()
    assert (summary.first_ns, summary.last_ns) == (10**9 - 3000, 10**9)


WRAP = 1 << 32


@pytest.mark.parametrize(
    ("numbers", "lost", "restarts"),
    [
        ([5, 6, 9, 10], 2, 0),
        ([WRAP - 2, WRAP - 1, 0, 1], 0, 0),
        ([WRAP - 2, 1], 2, 0),
        ([1, 5, 3, 2, 6], 1, 0),
        ([1, 2, 2, 1, 3, 3], 0, 0),
        ([7, 7, 7, 7], 0, 0),
        ([900, 901, 0, 1, 2, 4], 1, 1),
        ([WRAP // 2 + 9, 0, 1, 2], 0, 1),
        ([1, 2, 1 << 30, 3], 0, 0),
        ([1, 2, 3, 4, 5, 2, 3, 6, 7], 0, 1),
    ],
)
def test_lost_exports_are_counted_through_wraps_reordering_and_restarts(numbers, lost, restarts):
    for make in (ifa_message, lambda n: sflow.encode_datagram(SWITCH, [], sequence=n)):
        decoder = decoded(*map(make, numbers))
        (status,) = decoder.exporters()
        assert (status.lost, status.restarts) == (lost, restarts)
        assert decoder.counts["missed"] - decoder.counts["late"] == lost
        assert all(s.lost is None and not s.gaps and s.path == PATH for s in decoder.drain())


@pytest.mark.parametrize(
    ("numbers", "lost"),
    [([0, 5, 8, 12], 0), ([0, 5, 8, 22], 10), ([0, 1, 2, 3], 0), ([0, 1, 2, 5], 2), ([5, 8, 12, 14], 0)],
)
def test_ipfix_sequence_numbers_may_count_records_or_messages(numbers, lost):
    assert decoded(*map(ifa_message, numbers, (5, 3, 4, 2))).exporters()[0].lost == lost


def test_a_probe_whose_export_is_missing_is_not_lost():
    qp = QP4._replace(dest_qp=PROBE_QP)
    probes = [plain(roce.encode_datagram(PROBE_QP, psn, queue_key=0, src_qp=1), qp) for psn in (1, 2, 5)]
    decoder = decoded(
        ipfix.encode_ifa_message([ipfix.encode_ifa_record(p, via_spine(1)) for p in probes], sequence=0),
        sflow.encode_datagram(SWITCH, [sflow.encode_flow_sample(p, HopStamp()) for p in probes], sequence=0),
    )
    summaries = [*decoder.drain(), *(sample.summary for sample in decoder.drain_samples())]
    assert [(s.is_probe, s.packets, s.lost, s.gaps) for s in summaries] == [(True, 3, None, 0)] * 2


def test_records_that_cannot_be_counted_and_other_streams_do_not_look_lost():
    drop = mirror_on_drop.encode_message(packet(), sequence=700, buffer_code=3)
    unknown = ipfix.encode_message(ipfix.encode_set(500, b"\1" * 40), sequence=1)
    decoder = decoded(ifa_message(0), drop, ifa_message(50, domain=2), unknown, ifa_message(5))
    assert [(status.format, status.lost) for status in decoder.exporters()] == [
        ("ipfix", 0),
        ("mirror_on_drop", 0),
    ]


@pytest.mark.parametrize(
    ("sent", "lost"),
    [
        ("i0 d1 i2 d3 i4 d5", 0),
        ("d0 i1 i2 d3 d4 i5", 0),
        ("i0 d1 i2 i5 d6 i7", 2),
        ("i0 d0 i1 d1 d2 i2 i3 d3", 0),
        ("i0 d70 i1 d72 i3", 2),
    ],
)
def test_ifa_and_drop_reports_may_share_a_run_of_numbers_or_keep_their_own(sent, lost):
    def datagram(word):
        if word[0] == "i":
            return ifa_message(int(word[1:]), domain=1)
        return message((0x1234, TAIL_DROP), sequence=int(word[1:]))

    assert sum(status.lost for status in decoded(*map(datagram, sent.split())).exporters()) == lost


def test_a_drop_report_may_follow_ifa_in_one_message():
    record = HEADERS + b"\x40" + NEWER + OLDER + b"\x40" + packet()[:64]
    decoder = decoded(message((257, record), (0x1234, TAIL_DROP)))
    assert hops_of(decoder) == HOPS
    assert [(d.format, d.reason, d.qp) for d in decoder.drain_drops()] == [
        ("mirror_on_drop", "buffer_0x03", QP4)
    ]


def test_every_reason_of_the_sflow_drop_specification_has_a_name():
    discards = [
        sflow.encode_discard(packet(), reason=code, ingress_port=1) for code in (*range(16), *range(256, 304))
    ]
    reasons = {
        drop.reason for drop in decoded(sflow.encode_datagram(SWITCH, discards, sequence=0)).drain_drops()
    }
    assert len(reasons) == 64
    assert not [reason for reason in reasons if reason.startswith("code_")]


def test_an_sflow_agent_that_reboots_has_lost_nothing_and_its_own_drops_are_counted_apart():
    def datagram(sequence, uptime_ms, drops):
        sample = sflow.encode_flow_sample(packet(), HopStamp(), drops=drops)
        return sflow.encode_datagram(SWITCH, [sample], sequence=sequence, uptime_ms=uptime_ms)

    counts = decoded(
        datagram(WRAP - 90, 10**8, 40), datagram(WRAP - 89, 10**8, 43), datagram(1, 50, 0)
    ).counts
    assert (counts["missed"], counts["restarts"], counts["unsent"], counts["dropped_packets"]) == (0, 1, 3, 0)


@pytest.mark.parametrize("expanded", [False, True])
def test_each_switchs_samples_of_a_qp_stay_apart_and_are_no_path(expanded):
    decoder = ExportDecoder(
        devices=[Device(switch_id=101, addresses="10.9.0.1", interfaces={503: 3, 511: 11})]
    )
    for agent, ttl, psn in (("10.9.0.1", 64, 900), ("10.9.0.2", 63, 5), ("10.9.0.1", 64, 1000)):
        hop = HopStamp(ingress_port=503, egress_port=511, queue_bytes=psn, delay_ns=2 * psn)
        sample = sflow.encode_flow_sample(packet(psn, ttl=ttl), hop, expanded=expanded)
        decoder.decode(sflow.encode_datagram(agent, [sample], sequence=0), SWITCH, psn)
    assert decoder.drain() == []
    first, second = sorted(decoder.drain_samples())
    assert (first.ttl, first.link, first.summary.psn_advance) == (64, Link(101, 11), 100)
    assert first.summary.hops[0][:7] == (101, 3, 11, 1000, 950, 2000, 1900)
    assert (second.ttl, str(second.link), second.summary.packets) == (63, "switch 10.9.0.2 port 511", 1)
    assert all(s.summary.current and not s.summary.path_complete for s in (first, second))


def test_sflow_drops_add_up_and_keep_the_switchs_words_as_text():
    acl = sflow.encode_discard(packet(), reason=258, ingress_port=3, acl="no\x1b[2Jrdma")
    discarded = sflow.encode_flow_sample(packet(), HopStamp(ingress_port=3, egress_port=1 << 30 | 259))
    other = sflow.encode_discard(bytes(12) + b"\x08\x06" + bytes(28), reason=999, ingress_port=3)
    drops = decoded(sflow.encode_datagram(SWITCH, [acl, discarded, acl, other], sequence=0)).drain_drops()
    assert [(d.reason, d.kind, d.packets, d.qp, d.detail, d.other_traffic) for d in drops] == [
        ("acl", "acl", 2, QP4, "ACL no?[2Jrdma", False),
        ("no_buffer_space", "buffer", 1, QP4, "", False),
        ("code_999", "other", 1, None, "", True),
    ]


@pytest.mark.parametrize(
    ("set_id", "code", "device", "expected"),
    [
        (0x1234, "0003", {}, ("buffer_0x03", "buffer")),
        (0x1234, "1000", {}, ("ingress_0x10", "acl")),
        (0x1239, "9100", {}, ("buffer_0x91", "buffer")),
        (0x1239, "9803", {}, ("egress_0x98", "other")),
        (0x1239, "2200", {"drop_kinds": {"Ingress_0x22": "Corrupt"}}, ("ingress_0x22", "corrupt")),
        (0x4000, "0003", {}, ("code_0x0003", "other")),
        (0x4000, "0003", {"chip": "Tomahawk 5"}, ("buffer_0x03", "buffer")),
    ],
)
def test_mirror_on_drop_codes_are_read_as_their_chip_means_them(set_id, code, device, expected):
    record = bytes.fromhex(f"692f800b 00000000 00000065 0007 0002 {code} 0000 00 ff 0080") + packet()[:128]
    devices = [Device(switch_id=101, ports={7: 11, 2: 1}, **device)]
    (drop,) = decoded(message((set_id, record)), devices=devices).drain_drops()
    assert (drop.reason, drop.kind) == expected
    assert (drop.switch_id, drop.ingress_port, drop.egress_port, drop.qp) == (101, 1, 11, QP4)


def test_only_listed_sources_are_read_and_strangers_take_no_room():
    decoder = ExportDecoder(allow=["192.0.2.0/30", "2001:db8::1"])
    for source in (*(f"192.0.2.{n}" for n in range(200)), "2001:db8::1", "2001:db8::2"):
        decoder.decode(ifa_message(0), source, 0)
    assert (decoder.counts["reports"], decoder.counts["not_allowed"]) == (5, 197)
    assert (len(decoder.exporters()), len(decoder.unlisted())) == (5, 64)
    assert decoded(ifa_message(0), allow=[]).counts["not_allowed"] == 1


def test_full_tables_shed_and_count_and_silent_exporters_make_way():
    decoder = decoded(*(ifa_message(n, domain=d) for d in range(3) for n in (0, 4)), max_exporters=2)
    assert decoder.skipped == {"too_many_exporters": 2}
    decoder.decode(ifa_message(0), "192.0.2.9", 3600 * 10**9)
    assert ([status.address for status in decoder.exporters()], decoder.counts["missed"]) == (
        ["192.0.2.9"],
        6,
    )
    templates = b"".join(ipfix.encode_template(256 + n, [(1, 4)]) for n in range(260))
    assert decoded(ipfix.encode_message(templates, sequence=0)).skipped == {"too_many_templates": 4}


@needs.linux
def test_a_socket_is_read_in_batches_and_its_overflow_is_counted():
    with socket.socket(type=socket.SOCK_DGRAM) as inbox, socket.socket(type=socket.SOCK_DGRAM) as switch:
        inbox.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        inbox.bind(("127.0.0.1", 0))
        reader, decoder, now_ns = DatagramReader(inbox), ExportDecoder(allow=["127.0.0.1"]), 10**12
        for sequence in range(500):
            switch.sendto(ifa_message(sequence), inbox.getsockname())
        assert reader.read_into(decoder, now_ns, 5) == 5
        read = 5 + reader.read_into(decoder, now_ns)
        switch.sendto(ifa_message(500), inbox.getsockname())
        assert [reader.read_into(decoder, now_ns) for _ in range(2)] == [1, 0]
    assert reader.overflowed == decoder.counts["missed"] == 500 - read > 0
    (summary,) = decoder.drain()
    assert (summary.packets, summary.lost, summary.path) == (read + 1, None, PATH)
    assert now_ns - 60 * 10**9 < summary.first_ns < now_ns
