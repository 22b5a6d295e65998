"""Encodes the pre-allocated IOAM trace (RFC 9197, section 4.4), in the units that Linux uses."""

import struct
from collections.abc import Sequence

from hopsteer_telemetry.records import QpKey
from hopsteer_telemetry.wire.frame import PROTOCOL_HOP_BY_HOP, PROTOCOL_UDP, encode_ip, encode_udp
from hopsteer_telemetry.wire.roce import append_icrc
from hopsteer_telemetry.wire.stamp import HopStamp, or_all_ones, saturated

# Node, interfaces, seconds, fraction and queue depth.
DEFAULT_TRACE_TYPE = 0xF20000
DEFAULT_NAMESPACE = 123

_MAX_DATA_BYTES = 244
_SNAPSHOT_BIT = 22


def _encode_field(bit: int, hop: HopStamp, hop_limit: int) -> bytes:
    match bit:
        case 0 | 8:
            bits = 24 if bit == 0 else 56
            return (hop_limit << bits | or_all_ones(hop.switch_id, bits)).to_bytes(1 + bits // 8)
        case 1 | 9:
            size = 2 if bit == 1 else 4
            return b"".join(
                or_all_ones(p, 8 * size).to_bytes(size) for p in (hop.ingress_port, hop.egress_port)
            )
        case 2:
            return (hop.time_ns // 10**9).to_bytes(4)
        case 3:
            return (hop.time_ns % 10**9 // 1000).to_bytes(4)
        case 4:
            return (0xFFFFFFFF if hop.delay_ns is None else min(hop.delay_ns, 1 << 31)).to_bytes(4)
        case 6:
            return saturated(hop.queue_bytes, 32).to_bytes(4)
        case _:
            return b"\xff" * (8 if bit == 10 else 4)


def encode_record(hop: HopStamp, *, trace_type: int = DEFAULT_TRACE_TYPE, hop_limit: int = 63) -> bytes:
    fields = [
        _encode_field(bit, hop, hop_limit) for bit in range(_SNAPSHOT_BIT) if trace_type & 0x800000 >> bit
    ]
    empty_snapshot = b"\x00\xff\xff\xff" if trace_type & 0x800000 >> _SNAPSHOT_BIT else b""
    return b"".join(fields) + empty_snapshot


def encode_hop_by_hop(
    hops: Sequence[HopStamp] = (),
    *,
    room_for_hops: int = 0,
    trace_type: int = DEFAULT_TRACE_TYPE,
    namespace: int = DEFAULT_NAMESPACE,
) -> bytes:
    """The extension header after `hops`, with room for more. It also suits the IPV6_HOPOPTS socket option."""
    node_words = len(encode_record(HopStamp(), trace_type=trace_type & ~3)) // 4
    free = bytes(room_for_hops * len(encode_record(HopStamp(), trace_type=trace_type)))
    records = [encode_record(hop, trace_type=trace_type, hop_limit=63 - i) for i, hop in enumerate(hops)]
    data = free + b"".join(reversed(records))
    if len(data) > _MAX_DATA_BYTES:
        raise ValueError(f"an IOAM trace holds {_MAX_DATA_BYTES} bytes, and these hops need {len(data)}")
    trace = struct.pack("!HHI", namespace, node_words << 11 | len(free) // 4, trace_type << 8) + data
    options = bytes((1, 0, 0x31, 2 + len(trace), 0, 0)) + trace
    if (2 + len(options)) % 8:
        options += bytes((1, 2, 0, 0))
    return bytes((PROTOCOL_UDP, (2 + len(options)) // 8 - 1)) + options


def encode_packet(
    qp: QpKey,
    udp_sport: int,
    transport: bytes,
    hops: Sequence[HopStamp],
    *,
    room_for_hops: int = 0,
    trace_type: int = DEFAULT_TRACE_TYPE,
    namespace: int = DEFAULT_NAMESPACE,
    traffic_class: int = 0,
) -> bytes:
    """An IPv6 packet as it looks after `hops`, given first hop first."""
    if ":" not in qp.src:
        raise ValueError(f"IOAM needs IPv6, and {qp.src} is an IPv4 address")
    header = encode_hop_by_hop(hops, room_for_hops=room_for_hops, trace_type=trace_type, namespace=namespace)
    udp = encode_udp(qp.src, qp.dst, udp_sport, append_icrc(qp, udp_sport, transport))
    return encode_ip(qp.src, qp.dst, PROTOCOL_HOP_BY_HOP, header + udp, traffic_class=traffic_class)
