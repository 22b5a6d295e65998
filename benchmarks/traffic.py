"""Stamped RoCEv2 frames for the benchmarks, made fast enough to fill gigabytes."""

import struct
from pathlib import Path
from random import Random

from hopsteer_telemetry import HopStamp, PcapWriter, QpKey
from hopsteer_telemetry.wire import hpcc, ifa, ioam, roce
from hopsteer_telemetry.wire.frame import encode_ethernet

PAYLOAD_BYTES = 4096
SNAP_BYTES = 200
LINE_RATE_GAP_NS = 84  # between 4 KiB packets at 400 Gb/s
_ENCODERS = {"ioam": ioam.encode_packet, "ifa": ifa.encode_packet, "hpcc": hpcc.encode_packet}
_BLOCK_FRAMES = 65_536


def stamped_frame(
    hop_format: str,
    qp: QpKey,
    udp_sport: int,
    psn: int,
    *,
    queue_bytes: int,
    time_ns: int,
    payload_bytes: int,
) -> tuple[bytes, int]:
    """A frame that has crossed leaf, spine and leaf, and the offset of its PSN."""
    spine = udp_sport % 8
    figures = {"delay_ns": 600, "speed_bps": 400 * 10**9, "time_ns": time_ns, "tx_bytes": 40 * time_ns}
    hops = [
        HopStamp(101, 1, 11 + spine, queue_bytes, **figures),
        HopStamp(201 + spine, 1, 2, queue_bytes // 4, **figures),
        HopStamp(102, 11 + spine, 1, 0, **figures),
    ]
    transport = roce.encode_bth(roce.Opcode.WRITE_MIDDLE, qp.dest_qp, psn) + bytes(payload_bytes)
    frame = encode_ethernet(_ENCODERS[hop_format](qp, udp_sport, transport, hops))
    return frame, len(frame) - payload_bytes - 4 - 3


def write_capture(path: Path, hop_format: str, *, frames: int, queue_pairs: int) -> None:
    """QPs in random order, with varying queues and 0.1% loss. One block repeats with new PSNs and times."""
    rng = Random(1)
    per_qp = _BLOCK_FRAMES // queue_pairs
    order = [number for number in range(queue_pairs) for _ in range(per_qp)]
    rng.shuffle(order)
    block, sent, psns = bytearray(), [0] * queue_pairs, []
    for index, number in enumerate(order):
        sent[number] += 1
        if rng.random() < 0.001:
            continue
        qp = QpKey(f"fd00:a::{1 + number % 64:x}", "fd00:b::1", 256 + number)
        stamp = {"queue_bytes": rng.randrange(12_000), "time_ns": index * LINE_RATE_GAP_NS}
        frame, psn_at = stamped_frame(
            hop_format, qp, 49_152 + number // 3, 0, **stamp, payload_bytes=PAYLOAD_BYTES
        )
        block += struct.pack("<IIII", 0, stamp["time_ns"], SNAP_BYTES, len(frame)) + frame[:SNAP_BYTES]
        psns.append(sent[number] - 1)
    size, count = 16 + SNAP_BYTES, len(psns)
    with path.open("wb") as stream:
        PcapWriter(stream, snap_bytes=SNAP_BYTES)
        for repeat in range(-(-frames // count)):
            new_psns = struct.pack(f">{count}I", *[psn + repeat * per_qp for psn in psns])
            start_ns = repeat * _BLOCK_FRAMES * LINE_RATE_GAP_NS
            times = [divmod(start_ns + n * LINE_RATE_GAP_NS, 10**9) for n in range(count)]
            new_times = struct.pack(f"<{2 * count}I", *[part for pair in times for part in pair])
            for byte in range(3):
                block[16 + psn_at + byte :: size] = new_psns[1 + byte :: 4]
            for byte in range(8):
                block[byte::size] = new_times[byte::8]
            stream.write(memoryview(block)[: size * (frames - repeat * count)])
