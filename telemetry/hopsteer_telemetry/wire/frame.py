"""Encodes the headers under RoCEv2: Ethernet, IP, UDP, and PFC frames."""

import socket
import struct
from collections.abc import Mapping
from functools import lru_cache

PROTOCOL_HOP_BY_HOP = 0
PROTOCOL_UDP = 17
ROCE_PORT = 4791

_LOCAL_MACS = bytes.fromhex("020000000002 020000000001")


@lru_cache(maxsize=4096)
def pack_address(address: str) -> bytes:
    """Gives 4 bytes for IPv4 and 16 for IPv6."""
    return socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)


@lru_cache(maxsize=4096)
def unpack_address(packed: bytes) -> str:
    """Gives the one spelling of an address that Hopsteer uses everywhere."""
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)


def _internet_checksum(data: bytes) -> int:
    # Adding 16-bit words with an end-around carry is the same as taking the whole modulo 65,535.
    return 0xFFFF - int.from_bytes(data + b"\0" * (len(data) % 2)) % 0xFFFF


def encode_udp(
    src: str, dst: str, udp_sport: int, payload: bytes, *, checksum: bool = True, udp_dport: int = ROCE_PORT
) -> bytes:
    """NICs send no checksum, but a Linux host drops IPv6 datagrams without one."""
    length = 8 + len(payload)
    header = struct.pack("!HHH", udp_sport, udp_dport, length)
    value = 0
    if checksum:
        pseudo_header = pack_address(src) + pack_address(dst) + struct.pack("!HH", PROTOCOL_UDP, length)
        value = _internet_checksum(pseudo_header + header + payload)
    return header + value.to_bytes(2) + payload


def encode_ip(src: str, dst: str, protocol: int, payload: bytes, *, traffic_class: int = 0) -> bytes:
    """The addresses choose between IPv4 and IPv6. The traffic class is DSCP and ECN together."""
    addresses = pack_address(src) + pack_address(dst)
    if len(addresses) == 32:
        header = struct.pack("!IHBB", 6 << 28 | traffic_class << 20, len(payload), protocol, 64)
        return header + addresses + payload
    if len(addresses) != 8:
        raise ValueError(f"{src} and {dst} are not of the same IP version")
    header = struct.pack("!BBHHHBB", 0x45, traffic_class, 20 + len(payload), 0, 0x4000, 64, protocol)
    return header + (_internet_checksum(header + addresses) % 0xFFFF).to_bytes(2) + addresses + payload


def encode_ethernet(ip_packet: bytes) -> bytes:
    return _LOCAL_MACS + (b"\x86\xdd" if ip_packet[0] >> 4 == 6 else b"\x08\x00") + ip_packet


def encode_pfc(quanta_by_priority: Mapping[int, int]) -> bytes:
    """A whole Ethernet frame. A quantum is 512 bit times, and zero resumes."""
    enabled = sum(1 << priority for priority in quanta_by_priority)
    timers = [quanta_by_priority.get(priority, 0) for priority in range(8)]
    header = bytes.fromhex("0180c2000001") + _LOCAL_MACS[6:] + b"\x88\x08"
    return (header + struct.pack("!10H", 0x0101, enabled, *timers)).ljust(60, b"\0")
