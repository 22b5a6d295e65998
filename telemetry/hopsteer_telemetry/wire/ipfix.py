"""Encodes IPFIX (RFC 7011), and the record in which Broadcom's switches export IFA."""

import struct
from collections.abc import Sequence

from hopsteer_telemetry.wire import ifa
from hopsteer_telemetry.wire.frame import PROTOCOL_UDP, encode_ethernet, encode_ip, unpack_address
from hopsteer_telemetry.wire.stamp import HopStamp

IFA_SET_ID = 257

_TEMPLATE_SET_ID = 2
_VARIABLE = 0xFFFF
_BROADCOM = 4413
_IFA_ELEMENTS = ((100, 8), (101, _VARIABLE), (102, _VARIABLE))
_IP_ETHERTYPES = (b"\x08\x00\x45", *(b"\x86\xdd" + bytes([0x60 | bits]) for bits in range(16)))


def encode_variable(value: bytes, *, long_prefix: bool = False) -> bytes:
    """RFC 7011 section 7 allows the long prefix at any length."""
    is_long = long_prefix or len(value) >= 255
    return (b"\xff" + len(value).to_bytes(2) if is_long else bytes([len(value)])) + value


def encode_set(set_id: int, body: bytes) -> bytes:
    return struct.pack("!HH", set_id, 4 + len(body)) + body


def encode_template(template_id: int, elements: Sequence[tuple[int, int]]) -> bytes:
    """A whole set. Each element is an enterprise-specific ID and a length."""
    fields = b"".join(struct.pack("!HHI", 0x8000 | number, length, _BROADCOM) for number, length in elements)
    return encode_set(_TEMPLATE_SET_ID, struct.pack("!HH", template_id, len(elements)) + fields)


def encode_message(sets: bytes, *, sequence: int, domain: int = 0, export_s: int = 0) -> bytes:
    """`sequence` is the number of records that were sent before."""
    return struct.pack("!HHIII", 10, 16 + len(sets), export_s, sequence % (1 << 32), domain) + sets


def encode_ifa_message(
    records: Sequence[bytes],
    *,
    sequence: int,
    domain: int = 0,
    export_s: int = 0,
    with_template: bool = False,
) -> bytes:
    sets = encode_template(IFA_SET_ID, _IFA_ELEMENTS) if with_template else b""
    sets += encode_set(IFA_SET_ID, b"".join(records)) if records else b""
    return encode_message(sets, sequence=sequence, domain=domain, export_s=export_s)


def encode_ifa_record(
    frame: bytes,
    hops: Sequence[HopStamp],
    *,
    clip_bytes: int = 128,
    cell_bytes: int = 256,
    long_prefix: bool = False,
) -> bytes:
    """`frame` is the original packet, from its Ethernet header. `hops` are given first hop first."""
    if len(hops) > ifa.MAX_HOPS:
        raise ValueError(f"an IFA stack holds {ifa.MAX_HOPS} hops, not {len(hops)}")
    stack = [ifa.encode_record(hop, ttl=64 - index, cell_bytes=cell_bytes) for index, hop in enumerate(hops)]
    headers = bytes((0x2F, PROTOCOL_UDP, 0, 0xFF, 0xFF, 0, 0xFF, 8 * len(hops)))
    return _record(headers, b"".join(reversed(stack)), frame[:clip_bytes], long_prefix)


def ifa_record_of(frame: bytes, *, clip_bytes: int = 128, long_prefix: bool = False) -> bytes:
    """What the last switch exports for a packet with in-line IFA, given as plain Ethernet or as IP."""
    ip = frame[14:] if frame[12:15] in _IP_ETHERTYPES else frame
    is_v6 = ip[0] >> 4 == 6
    at, addresses = (40, (ip[8:24], ip[24:40])) if is_v6 else (20, (ip[12:16], ip[16:20]))
    header, udp, metadata = ip[at : at + 4], ip[at + 4 : at + 12], ip[at + 12 : at + 16]
    payload_at = at + 16 + 4 * metadata[3]
    # The frame may have been cut short, and the original's length must survive that.
    end = 40 + int.from_bytes(ip[4:6]) if is_v6 else int.from_bytes(ip[2:4])
    payload = ip[payload_at:end].ljust(end - payload_at, b"\0")
    traffic_class = int.from_bytes(ip[:2]) >> 4 * is_v6 & 0xFF
    src, dst = map(unpack_address, addresses)
    original = encode_ethernet(encode_ip(src, dst, header[1], udp + payload, traffic_class=traffic_class))
    return _record(header + metadata, ip[at + 16 : payload_at], original[:clip_bytes], long_prefix)


def _record(headers: bytes, stack: bytes, clip: bytes, long_prefix: bool) -> bytes:
    return headers + b"".join(encode_variable(part, long_prefix=long_prefix) for part in (stack, clip))
