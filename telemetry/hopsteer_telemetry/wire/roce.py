"""Encodes RoCEv2 transport headers and whole unstamped packets."""

import struct
import zlib
from enum import IntEnum

from hopsteer_telemetry.records import QpKey
from hopsteer_telemetry.wire.frame import PROTOCOL_UDP, encode_ip, encode_udp

PSN_MODULUS = 1 << 24
SYNDROME_ACK = 0x1F
SYNDROME_SEQUENCE_NAK = 0x60


class Opcode(IntEnum):
    SEND_FIRST = 0x00
    SEND_MIDDLE = 0x01
    SEND_LAST = 0x02
    SEND_ONLY = 0x04
    WRITE_MIDDLE = 0x07
    READ_REQUEST = 0x0C
    READ_RESPONSE_MIDDLE = 0x0E
    ACKNOWLEDGE = 0x11
    UD_SEND_ONLY = 0x64
    CNP = 0x81


def encode_bth(opcode: int, dest_qp: int, psn: int) -> bytes:
    becn = 0x40 if opcode == Opcode.CNP else 0
    return struct.pack("!BBHII", opcode, 0, 0xFFFF, becn << 24 | dest_qp, psn % PSN_MODULUS)


def encode_ack(dest_qp: int, psn: int, *, syndrome: int = SYNDROME_ACK) -> bytes:
    return encode_bth(Opcode.ACKNOWLEDGE, dest_qp, psn) + struct.pack("!I", syndrome << 24)


def encode_read_request(dest_qp: int, psn: int, *, length_bytes: int) -> bytes:
    return encode_bth(Opcode.READ_REQUEST, dest_qp, psn) + struct.pack("!QII", 0, 0, length_bytes)


def encode_cnp(dest_qp: int) -> bytes:
    return encode_bth(Opcode.CNP, dest_qp, 0) + bytes(16)


def encode_datagram(dest_qp: int, psn: int, *, queue_key: int, src_qp: int) -> bytes:
    return encode_bth(Opcode.UD_SEND_ONLY, dest_qp, psn) + struct.pack("!II", queue_key, src_qp)


def compute_icrc(ip_packet: bytes) -> bytes:
    """The ICRC of an unstamped packet, given with any four bytes in its place."""
    masked = bytearray(ip_packet[:-4])
    if masked[0] >> 4 == 6:
        udp_at = 40
        masked[0:4], masked[7] = b"\x6f\xff\xff\xff", 0xFF
    else:
        udp_at = 4 * (masked[0] & 0x0F)
        masked[1], masked[8], masked[10:12] = 0xFF, 0xFF, b"\xff\xff"
    masked[udp_at + 6 : udp_at + 8], masked[udp_at + 12] = b"\xff\xff", 0xFF
    return zlib.crc32(b"\xff" * 8 + masked).to_bytes(4, "little")


def append_icrc(qp: QpKey, udp_sport: int, transport: bytes) -> bytes:
    """Completes a BTH and what follows it into a UDP payload."""
    udp = encode_udp(qp.src, qp.dst, udp_sport, transport + bytes(4), checksum=False)
    return transport + compute_icrc(encode_ip(qp.src, qp.dst, PROTOCOL_UDP, udp))


def encode_packet(qp: QpKey, udp_sport: int, transport: bytes, *, traffic_class: int = 0) -> bytes:
    """An IP packet with no telemetry."""
    udp = encode_udp(qp.src, qp.dst, udp_sport, append_icrc(qp, udp_sport, transport))
    return encode_ip(qp.src, qp.dst, PROTOCOL_UDP, udp, traffic_class=traffic_class)
