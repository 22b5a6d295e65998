"""Other people's bytes, against the values recorded beside them and against tshark."""

import ctypes
import mmap
import subprocess
from random import Random

import pytest

from hopsteer_telemetry import Decoder, DropKind, DropReport, ExportDecoder, FrameBatch, HopStamp
from hopsteer_telemetry._export_fields import ipfix_fields, sflow_fields
from hopsteer_telemetry.wire import ipfix, mirror_on_drop, sflow
from tests.support import needs
from tests.support.exports import decoded, framed, ifa_message, packet
from tests.support.packets import QP6, pcap_bytes, tshark_fields, via_spine

# Where the UDP payload starts in each file.
SAMPLES = {
    "mirror-on-drop-tomahawk5.pcap": 106,
    "sflow-expanded-sample.pcap": 82,
    "sflow-flow-samples.bin": 0,
    "sflow-drop-notification.bin": 0,
}
HOP = HopStamp(ingress_port=3, egress_port=11, queue_bytes=5000, delay_ns=700)
OWN = {
    "ifa": ifa_message(0, 2),
    "ifa with template": ifa_message(0, with_template=True),
    "ifa long": ipfix.encode_ifa_message(
        [ipfix.encode_ifa_record(packet(0, QP6), via_spine(1), long_prefix=True)], sequence=0
    ),
    "mirror": mirror_on_drop.encode_message(packet()[:128], sequence=0, buffer_code=3),
    "sflow": sflow.encode_datagram(
        "2001:db8::1",
        [
            sflow.encode_flow_sample(packet(), HOP, rate=512),
            sflow.encode_flow_sample(packet(), HOP, rate=256, expanded=True),
            sflow.encode_discard(packet(), reason=258, ingress_port=3, queue=1, acl="edge"),
        ],
        sequence=9,
    ),
}
VECTORS = [*OWN, *(pytest.param(name, marks=needs.captures) for name in SAMPLES)]


def vector(name):
    return OWN[name] if name in OWN else (needs.CAPTURES / name).read_bytes()[SAMPLES[name] :]


def has(fields, **expected):
    return {name: fields.get(name) for name in expected} == expected


@needs.captures
def test_a_tomahawk_5_drop_report_gives_its_recorded_values():
    datagram = vector("mirror-on-drop-tomahawk5.pcap")
    fields = ipfix_fields(datagram)
    (report,) = fields["sets"]
    assert fields["length"] == 64
    assert has(report, id=0x1234, length=48, ingress_port=1, code=0x1A00)
    assert has(report, seconds=1764720651, nanoseconds=189229518, frame=datagram[-20:])
    place = {"ingress_port": 1, "code": 0x1A00, "detail": "L3 destination discard"}
    assert decoded(datagram).drain_drops() == [
        DropReport("192.0.2.1", "mirror_on_drop", "ingress_0x1a", DropKind.ROUTE, 10**9, 10**9, **place)
    ]


@needs.captures
def test_the_sflow_samples_give_their_recorded_values():
    expanded = sflow_fields(vector("sflow-expanded-sample.pcap"))
    assert has(expanded, agent="49.49.49.49", sequence=115694180, sample_count=1)
    assert has(expanded["samples"][0], type=3, rate=1000, input=29001, record_count=3, frame_bytes=126)
    flows = sflow_fields(vector("sflow-flow-samples.bin"))
    assert has(flows, agent="192.168.227.2", sequence=31590510)
    assert [(s["type"], s.get("rate")) for s in flows["samples"]] == [(2, None), *[(1, 200)] * 6]
    decoder = decoded(vector("sflow-expanded-sample.pcap"), vector("sflow-flow-samples.bin"))
    assert (decoder.counts["flow_samples"], decoder.skipped) == (7, {"not_roce": 7})


@needs.captures
def test_the_sflow_drop_notification_gives_its_recorded_values():
    datagram = vector("sflow-drop-notification.bin")
    fields = sflow_fields(datagram)
    assert has(fields, agent="192.168.119.184", sub_agent=100000)
    assert has(fields["samples"][0], type=5, length=44, sequence=2, drops=256)
    (drop,) = decoded(datagram).drain_drops()
    assert has(drop._asdict(), ingress_port=1, egress_port=2, code=1, queue=42, packets=1, qp=None)
    assert has(drop._asdict(), exporter="192.168.119.184", reason="host_unreachable", other_traffic=False)


@needs.tshark
@needs.captures
def test_tshark_reads_the_same_sflow():
    datagrams = [vector(name) for name in ("sflow-expanded-sample.pcap", "sflow-flow-samples.bin", "sflow")]
    names = {
        "sflow.flow_sample.sequence_number": "sequence",
        "sflow.flow_sample.sampling_rate": "rate",
        "sflow.flow_sample.dropped_packets": "drops",
        "sflow.flow_sample.flow_record": "record_count",
        "sflow_245.header.frame_length": "frame_bytes",
    }
    capture = pcap_bytes((0, framed(datagram)) for datagram in datagrams)
    rows = tshark_fields(capture, "sflow_245.sequence_number", "sflow_245.sampletype", *names)
    for datagram, (sequence, types, *columns) in zip(datagrams, rows, strict=True):
        fields = sflow_fields(datagram)
        flows = [sample for sample in fields["samples"] if sample["type"] in (1, 3)]
        # tshark goes on into sampled packets, and one of those is sFlow itself.
        assert sequence.split(",")[0] == str(fields["sequence"])
        if "," not in sequence:
            assert types == ",".join(str(sample["type"]) for sample in fields["samples"])
            assert columns == [",".join(str(flow[name]) for flow in flows) for name in names.values()]
        else:
            assert [column.split(",")[0] for column in columns] == [str(flows[0][n]) for n in names.values()]


@needs.tshark
@needs.captures
def test_tshark_reads_the_same_ipfix():
    frames = [
        framed(vector(name), port=4739) for name in ("mirror-on-drop-tomahawk5.pcap", "ifa with template")
    ]
    fields = ("len", "sequence", "od_id", "flowset_id", "flowset_length", "enterprise_private_entry")
    command = [
        "tshark",
        "-nr-",
        "-dudp.port==4739,cflow",
        "-Tfields",
        *(f"-ecflow.{name}" for name in fields),
    ]
    output = subprocess.check_output(command, input=pcap_bytes((0, frame) for frame in frames)).decode()
    for frame, line in zip(frames, output.splitlines(), strict=True):
        *row, elements = line.split("\t")
        ours = ipfix_fields(frame[42:])
        sets = [",".join(str(part[name]) for part in ours["sets"]) for name in ("id", "length")]
        assert row == [str(ours["length"]), str(ours["sequence"]), str(ours["domain"]), *sets]
    headers, stack, clip = (bytes.fromhex(part.replace(":", "")) for part in elements.split(","))
    assert (headers[:2], len(stack), clip) == (b"\x2f\x11", 96, packet()[:128])


@pytest.mark.parametrize("name", VECTORS)
def test_a_datagram_cut_anywhere_is_counted_and_invents_nothing(name):
    datagram = vector(name)
    whole = decoded(datagram)
    drops = whole.drain_drops()
    for length in range(len(datagram)):
        cut = decoded(datagram[:length])
        assert cut.skipped.keys() & {"unknown_format", "bad_ipfix", "bad_sflow"}, length
        assert cut.counts["reports"] < whole.counts["reports"], length
        assert set(cut.drain_drops()) <= set(drops)


@needs.linux
@pytest.mark.parametrize("name", VECTORS)
def test_no_cut_or_damaged_frame_is_read_past_its_end(name):
    """Each frame ends where a page begins that cannot be read."""
    frame, chance, end = framed(vector(name)), Random(name), 2 * mmap.PAGESIZE
    memory = mmap.mmap(-1, end + mmap.PAGESIZE)
    guard = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)) + end)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    damaged = [bytearray(frame) for _ in range(1500)]
    for copy in damaged:
        for _ in range(chance.randint(1, 3)):
            copy[chance.randrange(42, len(frame))] = chance.choice([0, 0xFF, chance.randrange(256)])
    exports, batch = ExportDecoder(), FrameBatch(memory)
    decoder = Decoder(exports=exports)
    for variant in [*(frame[:length] for length in range(len(frame) + 1)), *damaged]:
        record = bytes(8) + 2 * len(variant).to_bytes(4, "little") + variant
        memory[end - len(record) : end] = record
        batch.clear()
        batch.add_pcap_records(end - len(record), end, False, 1000, 1)
        decoder.decode(batch)
    assert decoder.frames == exports.counts["datagrams"] + sum(decoder.skipped.values())
    assert exports.skipped["export_cut_short"] > 0
    summaries = [*exports.drain(), *(sample.summary for sample in exports.drain_samples())]
    assert all(summary.lost is None for summary in summaries)
    assert all(drop.detail.isprintable() for drop in exports.drain_drops())
