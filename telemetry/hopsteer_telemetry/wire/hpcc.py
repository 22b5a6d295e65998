"""Encodes the HPCC header (draft-miao-rtgwg-hpccplus-00, figure 5), in its authors' simulator's units."""

import struct
from collections.abc import Sequence

from hopsteer_telemetry.records import QpKey
from hopsteer_telemetry.wire.frame import PROTOCOL_UDP, encode_ip, encode_udp
from hopsteer_telemetry.wire.roce import append_icrc
from hopsteer_telemetry.wire.stamp import HopStamp

MAX_HOPS = 15
_SPEED_CODES = {25 * 10**9 << code: code for code in range(5)}


def encode_record(hop: HopStamp, *, multiplier: int = 1) -> bytes:
    speed_code = _SPEED_CODES.get(hop.speed_bps or 0, 0xF)
    tx_units = (hop.tx_bytes or 0) // (128 * multiplier) % (1 << 20)
    queue_units = min((hop.queue_bytes or 0) // (80 * multiplier), 0xFFFF)
    return (speed_code << 60 | hop.time_ns % (1 << 24) << 36 | tx_units << 16 | queue_units).to_bytes(8)


def encode_header(hops: Sequence[HopStamp], *, multiplier: int = 1) -> bytes:
    if len(hops) > MAX_HOPS:
        raise ValueError(f"an HPCC header holds {MAX_HOPS} hops, not {len(hops)}")
    path_id = 0
    for hop in hops:
        path_id ^= (hop.switch_id or 0) & 0xFFF
    records = b"".join(encode_record(hop, multiplier=multiplier) for hop in hops)
    return struct.pack("!HH", len(hops) << 12 | path_id, 0) + records


def encode_packet(
    qp: QpKey,
    udp_sport: int,
    transport: bytes,
    hops: Sequence[HopStamp],
    *,
    multiplier: int = 1,
    traffic_class: int = 0,
) -> bytes:
    """An IP packet as it looks after `hops`, or an ACK that echoes them."""
    payload = encode_header(hops, multiplier=multiplier) + append_icrc(qp, udp_sport, transport)
    udp = encode_udp(qp.src, qp.dst, udp_sport, payload)
    return encode_ip(qp.src, qp.dst, PROTOCOL_UDP, udp, traffic_class=traffic_class)
