"""Encodes IFA 2.0 (draft-kumar-ippm-ifa-02), with the hop record of local name space 1."""

import struct
from collections.abc import Sequence

from hopsteer_telemetry.records import QpKey
from hopsteer_telemetry.wire.frame import PROTOCOL_UDP, encode_ip, encode_udp
from hopsteer_telemetry.wire.roce import append_icrc
from hopsteer_telemetry.wire.stamp import HopStamp, or_all_ones, saturated

MAX_HOPS = 31
_SPEED_CODES = {gbps * 10**9: code for code, gbps in enumerate((10, 25, 40, 50, 100, 200, 400))}
_TAIL_STAMPED = 0x08
_LIVE = 0x04


def encode_record(hop: HopStamp, *, ttl: int = 64, cell_bytes: int = 256) -> bytes:
    seconds, nanoseconds = divmod(hop.time_ns, 10**9)
    return struct.pack(
        "!IIHHIIIHHI",
        1 << 28 | or_all_ones(hop.switch_id, 20) << 8 | ttl,
        _SPEED_CODES.get(hop.speed_bps or 0, 0xF) << 28 | seconds % (1 << 20),
        or_all_ones(hop.egress_port, 16),
        or_all_ones(hop.ingress_port, 16),
        nanoseconds,
        saturated(hop.delay_ns, 32),
        0xFFFFFFFF if hop.tx_bytes is None else hop.tx_bytes % (1 << 32),
        0,
        saturated(hop.queue_bytes, 16, unit=cell_bytes),
        0xFFFFFFFF,
    )


def encode_packet(
    qp: QpKey,
    udp_sport: int,
    transport: bytes,
    hops: Sequence[HopStamp],
    *,
    protocol: int = 253,
    cell_bytes: int = 256,
    tail_stamped: bool = False,
    traffic_class: int = 0,
) -> bytes:
    """An IP packet as it looks after `hops`, given first hop first."""
    if len(hops) > MAX_HOPS:
        raise ValueError(f"an IFA stack holds {MAX_HOPS} hops, not {len(hops)}")
    # The UDP header keeps the length and checksum that it had before any switch stamped it.
    udp = encode_udp(qp.src, qp.dst, udp_sport, append_icrc(qp, udp_sport, transport))
    records = [encode_record(hop, ttl=64 - index, cell_bytes=cell_bytes) for index, hop in enumerate(hops)]
    header = bytes((0x2F, PROTOCOL_UDP, _LIVE | (_TAIL_STAMPED if tail_stamped else 0), 0xFF))
    metadata = bytes((0xFF, 0, 0xFF, 8 * len(hops)))
    parts = [udp, *records, metadata] if tail_stamped else [udp[:8], metadata, *reversed(records), udp[8:]]
    return encode_ip(qp.src, qp.dst, protocol, header + b"".join(parts), traffic_class=traffic_class)
