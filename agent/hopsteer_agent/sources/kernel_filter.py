"""Classic BPF that lets only RoCEv2 and IFA reach the agent. It sees packets from their IP header on."""

import ctypes
import socket
import struct
from collections.abc import Sequence

from hopsteer_telemetry.wire.frame import PROTOCOL_HOP_BY_HOP, PROTOCOL_UDP, ROCE_PORT

# From linux/bpf_common.h and linux/filter.h.
_LOAD_WORD, _LOAD_HALF, _LOAD_BYTE, _LOAD_HALF_AT_X, _LOAD_X_IPV4_HEADER = 0x20, 0x28, 0x30, 0x48, 0xB1
_SHIFT_LEFT, _COPY_A_TO_X, _JUMP_IF_EQUAL, _RETURN = 0x64, 0x07, 0x15, 0x06
_ETHERTYPE, _INTERFACE_INDEX = 0xFFFFF000, 0xFFFFF008
_SO_ATTACH_FILTER = 26

# A label, or an operation with its operand and the labels to jump to if true and if false.
_Line = str | tuple[int, int] | tuple[int, int, str | None, str | None]


def _program(interface_indexes: Sequence[int], ifa_protocol: int, snap_bytes: int) -> list[_Line]:
    interfaces: list[_Line] = [(_JUMP_IF_EQUAL, index, "network", None) for index in interface_indexes]
    return [
        *([(_LOAD_WORD, _INTERFACE_INDEX), *interfaces, (_RETURN, 0)] if interfaces else []),
        "network",
        (_LOAD_WORD, _ETHERTYPE),
        (_JUMP_IF_EQUAL, 0x86DD, "ipv6", None),
        (_JUMP_IF_EQUAL, 0x0800, None, "drop"),
        (_LOAD_BYTE, 9),
        (_JUMP_IF_EQUAL, ifa_protocol, "keep", None),
        (_JUMP_IF_EQUAL, PROTOCOL_UDP, None, "drop"),
        (_LOAD_X_IPV4_HEADER, 0),
        (_LOAD_HALF_AT_X, 2),
        (_JUMP_IF_EQUAL, ROCE_PORT, "keep", "drop"),
        "ipv6",
        (_LOAD_BYTE, 6),
        (_JUMP_IF_EQUAL, ifa_protocol, "keep", None),
        (_JUMP_IF_EQUAL, PROTOCOL_HOP_BY_HOP, "options", None),
        (_JUMP_IF_EQUAL, PROTOCOL_UDP, None, "drop"),
        (_LOAD_HALF, 42),
        (_JUMP_IF_EQUAL, ROCE_PORT, "keep", "drop"),
        "options",
        (_LOAD_BYTE, 40),
        (_JUMP_IF_EQUAL, socket.IPPROTO_ICMPV6, "drop", None),
        (_JUMP_IF_EQUAL, PROTOCOL_UDP, None, "keep"),  # tunnels and longer chains are the decoder's job
        (_LOAD_BYTE, 41),
        (_SHIFT_LEFT, 3),
        (_COPY_A_TO_X, 0),
        (_LOAD_HALF_AT_X, 50),
        (_JUMP_IF_EQUAL, ROCE_PORT, "keep", "drop"),
        "keep",
        (_RETURN, snap_bytes),
        "drop",
        (_RETURN, 0),
    ]


def _assemble(lines: Sequence[_Line]) -> list[bytes]:
    places: dict[str, int] = {}
    operations: list[tuple[int, int] | tuple[int, int, str | None, str | None]] = []
    for line in lines:
        if isinstance(line, str):
            places[line] = len(operations)
        else:
            operations.append(line)
    code = []
    for place, operation in enumerate(operations):
        jumps = [places[label] - place - 1 if label else 0 for label in operation[2:]] or [0, 0]
        code.append(struct.pack("HBBI", operation[0], *jumps, operation[1]))
    return code


def attach_roce_filter(
    sock: socket.socket, *, interface_indexes: Sequence[int], ifa_protocol: int, snap_bytes: int
) -> None:
    """With no interface given, all of them pass."""
    code = _assemble(_program(interface_indexes, ifa_protocol, snap_bytes))
    buffer = ctypes.create_string_buffer(b"".join(code))
    sock.setsockopt(
        socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(code), ctypes.addressof(buffer))
    )
