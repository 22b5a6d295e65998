"""Small helpers for making packets and reading them back."""

import io
import subprocess

from hopsteer_telemetry import (
    CaptureReader,
    Decoder,
    DecoderOptions,
    FrameBatch,
    HopStamp,
    PcapWriter,
    QpKey,
)
from hopsteer_telemetry.wire import roce
from hopsteer_telemetry.wire.frame import encode_ethernet

QP4 = QpKey("10.0.0.1", "10.0.0.2", 0x123)
QP6 = QpKey("fd00:a::2", "fd00:b::2", 0x123)
PORT = 50_001


def send(psn, qp=QP4, payload_bytes=0):
    return roce.encode_bth(roce.Opcode.SEND_ONLY, qp.dest_qp, psn) + bytes(payload_bytes)


def plain(transport, qp=QP4, port=PORT):
    return encode_ethernet(roce.encode_packet(qp, port, transport))


def via_spine(spine, *, queues=(0, 0, 0), src_leaf=101, dst_leaf=102, host_port=1, **fields):
    """Leaf, spine, leaf. A leaf reaches spine 20N through port 1N, and a spine leaf 10N through port N."""
    ports = [(src_leaf, 10 + spine), (200 + spine, dst_leaf - 100), (dst_leaf, host_port)]
    return [HopStamp(s, 1, port, queue, **fields) for (s, port), queue in zip(ports, queues, strict=True)]


def decode(frames, *, link_type=1, gap_ns=1000, **options):
    decoder = Decoder(DecoderOptions(**options))
    decoder.decode(FrameBatch.of([(n * gap_ns, bytes(f)) for n, f in enumerate(frames)], link_type=link_type))
    return decoder


def only_summary(frames, **options):
    decoder = decode(frames, **options)
    assert decoder.skipped == {}
    (summary,) = decoder.drain()
    return summary


def pcap_bytes(timed_frames, **options):
    stream = io.BytesIO()
    writer = PcapWriter(stream, **options)
    for time_ns, frame in timed_frames:
        writer.write(time_ns, bytes(frame))
    return stream.getvalue()


def read_capture(data):
    reader, decoder = CaptureReader(io.BytesIO(data)), Decoder()
    for batch in reader:
        decoder.decode(batch)
    return decoder, reader.warnings


def tshark_fields(data, *fields):
    command = ["tshark", "-n", "-r", "-", "-T", "fields", *(f"-e{field}" for field in fields)]
    output = subprocess.run(command, input=data, capture_output=True, check=True).stdout.decode()
    return [line.split("\t") for line in output.splitlines()]
