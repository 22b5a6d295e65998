"""What arrives from the fabric: frames, switches' exports, and capture files."""

import gzip
import io
import json
import socket
import struct
from functools import partial
from itertools import count

from hopsteer_telemetry import (
    PROBE_QP,
    CaptureReader,
    DatagramReader,
    Decoder,
    DecoderOptions,
    Device,
    ExportDecoder,
    FrameBatch,
    NotACaptureError,
)
from hopsteer_telemetry._batch import PcapngInterface
from hopsteer_telemetry.wire import hpcc, ifa, ioam, ipfix, mirror_on_drop, roce, sflow
from hopsteer_telemetry.wire.frame import encode_ethernet, encode_pfc
from tests.fuzz.harness import Target, fenced
from tests.fuzz.mutations import mutate_bytes
from tests.support.exports import SWITCH, framed
from tests.support.packets import PORT, QP4, QP6, decode, pcap_bytes, plain, send, via_spine

_ETHERNET, _RAW_IP, _COOKED, _COOKED_V2 = 1, 101, 113, 276
_HOPS = via_spine(1, queues=(0, 50_000, 0), speed_bps=10**11, tx_bytes=5000, delay_ns=900, time_ns=10**9)
_DEVICES = (
    Device(switch_id=101, cell_bytes=208, queue_words=False, ports={11: 3}),
    Device(switch_id=201, addresses=SWITCH, chip="tomahawk6", interfaces={1: 2}),
)
_TRANSPORTS = (
    *(send(psn) for psn in (1, 2, 9)),
    roce.encode_ack(QP4.dest_qp, 1),
    roce.encode_ack(QP4.dest_qp, 1, syndrome=0x60),
    roce.encode_read_request(QP4.dest_qp, 3, length_bytes=9000),
    roce.encode_cnp(QP4.dest_qp),
    roce.encode_datagram(PROBE_QP, 1, queue_key=1, src_qp=2),
)
_DRAIN_EVERY = 8192


def _frames(encode, *variants, qps=(QP4, QP6)):
    return [
        encode_ethernet(encode(qp, PORT, transport, **variant))
        for qp in qps
        for transport in _TRANSPORTS
        for variant in variants
    ]


def _roce_frames():
    frames = _frames(roce.encode_packet, {"traffic_class": 3})
    tagged = [frame[:12] + b"\x88\xa8\0\5\x81\0\0\6" + frame[12:] for frame in frames[::4]]
    v4, v6 = frames[0], frames[-1]
    with_options = v4[:14] + b"\x46\0" + (len(v4) - 10).to_bytes(2) + v4[18:34] + b"\1\1\1\1" + v4[34:]
    extensions = b"\x2c\0\1\4\0\0\0\0" + b"\x11\0\0\0\0\0\0\1"  # destination options, and a whole fragment
    extended = v6[:18] + (len(v6) - 38).to_bytes(2) + b"\x3c" + v6[21:54] + extensions + v6[54:]
    return [*frames, *tagged, *[with_options, extended, encode_pfc({3: 100})] * 2]


def _ifa_frames():
    variants = {"hops": _HOPS}, {"hops": _HOPS[:1]}, {"hops": _HOPS, "tail_stamped": True}
    return _frames(ifa.encode_packet, *variants)


def _ioam_frames():
    variants = (
        {"hops": _HOPS},
        {"hops": _HOPS[:2], "trace_type": 0xFFF002},
        {"hops": _HOPS, "room_for_hops": 5},
    )
    return _frames(ioam.encode_packet, *variants, qps=(QP6,))


def _hpcc_frames():
    return _frames(hpcc.encode_packet, {"hops": _HOPS}, {"hops": []})


def _clips():
    return [plain(send(1)), plain(send(1, QP6), QP6), _ioam_frames()[0], _ifa_frames()[0]]


def _ipfix_messages():
    records = [ipfix.encode_ifa_record(clip, _HOPS, long_prefix=len(clip) > 99) for clip in _clips()]
    other = ipfix.encode_template(300, [(1, 4), (101, 0xFFFF), (100, 8), (102, 0xFFFF)])
    options = ipfix.encode_set(3, struct.pack("!7H", 301, 2, 1, 10, 4, 34, 4))
    return [
        *(ipfix.encode_ifa_message([record], sequence=n) for n, record in enumerate(records)),
        # In a domain of their own, so that the records above stay without a template.
        ipfix.encode_ifa_message(records[:2], sequence=0, domain=1000, with_template=True),
        ipfix.encode_ifa_message([], sequence=2, domain=1000, with_template=True),
        ipfix.encode_message(other + ipfix.encode_set(300, bytes(14)), sequence=6),
        ipfix.encode_message(options + ipfix.encode_set(301, bytes(8)), sequence=7),
    ]


def _sflow_datagrams():
    samples = [sflow.encode_flow_sample(clip, _HOPS[1], expanded=len(clip) > 70) for clip in _clips()]
    samples += [
        sflow.encode_discard(clip, reason=258, ingress_port=1, egress_port=2, queue=3, acl="rule")
        for clip in (None, *_clips()[:2])
    ]
    return [
        *(sflow.encode_datagram(SWITCH, [sample], sequence=n) for n, sample in enumerate(samples)),
        sflow.encode_datagram("fd00::9", [samples[0], samples[-1]], sequence=9),
    ]


def _drop_messages():
    return [
        mirror_on_drop.encode_message(
            clip, sequence=n, switch_id=101, egress_port=11, buffer_code=1, chip=chip
        )
        for n, clip in enumerate(_clips())
        for chip in ("tomahawk5", "tomahawk6")
    ]


def export_seeds():
    return [*_ipfix_messages(), *_sflow_datagrams(), *_drop_messages()]


def stamped_summaries():
    frames = [*_ifa_frames(), *_ioam_frames(), *_hpcc_frames()]
    return [
        summary
        for frame in frames[::4]
        for summary in decode([frame] * 2, hpcc=frame in _hpcc_frames()).drain()
    ]


def _drain(decoder, run):
    """Counts packets by what became of them."""
    summaries = decoder.drain()
    if isinstance(decoder, ExportDecoder):
        summaries += [sample.summary for sample in decoder.drain_samples()]
        run.outcomes["read"] += sum(drop.packets for drop in decoder.drain_drops())
        decoder.exporters()
    run.outcomes["read"] += sum(summary.packets for summary in summaries)
    run.outcomes.update(decoder.skipped)
    run.outcomes.update({f"note {name}": number for name, number in decoder.notes.items()})
    decoder.forget_idle(paths_before_ns=1 << 62, qps_before_ns=1 << 62)


def _decoding(seeds, feed, run, **options):
    """Decoders last for thousands of inputs, so that templates, paths and predictions meet later ones."""
    turns, decoders = count(), []

    def renew(turn):
        for decoder in decoders:
            _drain(decoder, run)
        # Every other one has devices, and tables small enough to fill.
        devices, most = (_DEVICES, 64) if turn // _DRAIN_EVERY % 2 else ((), 4096)
        settings = DecoderOptions(max_queue_pairs=most, **options)
        exports = ExportDecoder(settings, devices=devices, max_exporters=most)
        decoders[:] = Decoder(settings, devices=devices, exports=exports), exports

    def read(data):
        if (turn := next(turns)) % _DRAIN_EVERY == 0:
            renew(turn)
        feed(data, turn * 1000, *decoders)

    yield seeds(), read
    renew(0)


def _feed_frame(data, now_ns, decoder, _):
    decoder.decode(FrameBatch.of(((now_ns, fenced(data)),)))  # joining one piece copies nothing


def _feed_export(data, now_ns, _, exports):
    exports.decode(fenced(data), SWITCH, now_ns)


def _other_links():
    """The first byte chooses the link type."""
    frames = [*_roce_frames()[::5], _ifa_frames()[0], _ioam_frames()[0]]
    return [
        seed
        for frame in frames
        for seed in (
            b"\0" + frame[14:],
            b"\1" + bytes(14) + frame[12:],
            b"\2" + frame[12:14] + bytes(18) + frame[14:],
        )
    ]


def _feed_other_link(data, now_ns, decoder, _):
    link_type = (_RAW_IP, _COOKED, _COOKED_V2, 9)[data[0] & 3 if data else 3]
    decoder.decode(FrameBatch.of(((now_ns, fenced(data[1:])),), link_type=link_type))


def _block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    return struct.pack(f"{order}II", kind, len(body) + 12) + body + struct.pack(f"{order}I", len(body) + 12)


def _packet_blocks(frame, order="<"):
    timed = struct.pack(f"{order}5I", 0, 1, 2, len(frame), len(frame)) + frame
    simple = struct.pack(f"{order}I", len(frame)) + frame
    return _block(6, timed, order) + _block(3, simple, order) + _block(2, timed, order)


def _ring_block(frame):
    """Two packets in a block of Linux's TPACKET_V3 ring."""
    packet = frame[14:]
    headers = (struct.pack("6I2H", step, 1, 2, len(packet), 0, 0, 28, 28) for step in (28 + len(packet), 0))
    return struct.pack("5I", 0, 0, 0, 2, 20) + b"".join(header + packet for header in headers)


def _records():
    """The first byte chooses the container."""
    return [
        seed
        for frame in (plain(send(1)), _ifa_frames()[0])
        for seed in (
            b"\0" + pcap_bytes([(1, frame), (2, frame)])[24:],
            b"\1" + _packet_blocks(frame),
            b"\2" + _packet_blocks(frame, ">"),
            b"\3" + _ring_block(frame),
        )
    ]


def _feed_records(data, _, decoder, __):
    """`CaptureReader` has a large buffer, in which the sanitizer would not see a read past a record."""
    kind, records = data[0] & 3 if data else 0, fenced(data[1:])
    batch = FrameBatch(records)
    if kind == 0:
        batch.add_pcap_records(0, len(records), False, 1, _ETHERNET)
    elif kind == 3:
        batch.add_ring_block(0, len(records))
    else:
        batch.add_pcapng_packets(0, len(records), kind == 2, [PcapngInterface(_ETHERNET, 2**20, 5)])
    decoder.decode(batch)


def _through_a_socket(run):
    with socket.socket(type=socket.SOCK_DGRAM) as listener, socket.socket(type=socket.SOCK_DGRAM) as sender:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        sender.connect(listener.getsockname())
        reader = DatagramReader(listener)

        def feed(data, now_ns, _, exports):
            sender.send(data)
            reader.read_into(exports, now_ns)

        yield from _decoding(export_seeds, feed, run)


def _pcapng(frames, order):
    options = struct.pack(f"{order}HHB3xHHqI", 9, 1, 9, 14, 8, 5, 0)
    return (
        _block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)
        + _block(1, struct.pack(f"{order}HHI", _ETHERNET, 0, 0) + options, order)
        + b"".join(_packet_blocks(frame, order) for frame in frames)
        + _block(5, bytes(12) + struct.pack(f"{order}HHQ", 5, 8, 3), order)
    )


def _captures(run):
    """As `hopsteer analyze --json` reads them, so that what was decoded is also diagnosed and written."""
    from hopsteer.views.capture_json import to_json
    from hopsteer_controller.capture_analysis import CaptureAnalysis

    def read(data):
        reader, analysis = CaptureReader(io.BytesIO(data)), CaptureAnalysis(DecoderOptions())
        for batch in reader:
            analysis.add(batch)
        json.dumps(to_json(analysis.finish(), reader.warnings), allow_nan=False)
        return "read in part" if any("at byte" in warning for warning in reader.warnings) else "read"

    groups = _ifa_frames()[:9:3], _ioam_frames()[:9:3], list(map(framed, export_seeds()[::4]))
    files = [pcap_bytes([(n * 600_000_000, frame) for n, frame in enumerate(frames)]) for frames in groups]
    files += [_pcapng(groups[0][:1], "<"), _pcapng(groups[1][:1], ">"), gzip.compress(files[0], mtime=0)]
    yield [*files, _sflow_datagrams()[-1], b"".join(_ipfix_messages()[:2])], read


def _compiled(name, seeds, feed, inputs, **options):
    start = partial(_decoding, seeds, feed, **options)
    return Target(name, start, mutate_bytes, inputs=inputs, quick=3000, is_compiled=True)


TARGETS = (
    _compiled("roce", _roce_frames, _feed_frame, 1_000_000),
    _compiled("ifa", _ifa_frames, _feed_frame, 1_500_000),
    _compiled("ioam", _ioam_frames, _feed_frame, 1_500_000),
    _compiled("hpcc", _hpcc_frames, _feed_frame, 1_000_000, hpcc=True),
    _compiled("link-layers", _other_links, _feed_other_link, 400_000, sampled=True, ioam_clock="ntp"),
    _compiled("ipfix", _ipfix_messages, _feed_export, 1_500_000),
    _compiled("sflow", _sflow_datagrams, _feed_export, 1_500_000),
    _compiled("mirror-on-drop", _drop_messages, _feed_export, 700_000),
    _compiled("captured-exports", lambda: list(map(framed, export_seeds())), _feed_frame, 600_000),
    _compiled("capture-records", _records, _feed_records, 400_000),
    Target("export-socket", _through_a_socket, mutate_bytes, inputs=30_000, quick=500, is_compiled=True),
    Target("capture-files", _captures, mutate_bytes, NotACaptureError, 5000, is_compiled=True),
)
