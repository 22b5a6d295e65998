"""Encodes the mirror-on-drop report of Broadcom's Tomahawk 5 and 6."""

import struct

from hopsteer_telemetry.wire import ipfix

_SET_IDS = {"tomahawk5": 0x1234, "tomahawk6": 0x1239}


def encode_message(
    frame: bytes,
    *,
    sequence: int,
    switch_id: int = 0,
    ingress_port: int = 0,
    egress_port: int = 0,
    ingress_code: int = 0,
    buffer_code: int = 0,
    time_ns: int = 0,
    chip: str = "tomahawk5",
) -> bytes:
    """`frame` starts at its Ethernet header. On Tomahawk 6 buffer codes run from 0x90, in the same byte."""
    codes = (ingress_code, buffer_code) if chip == "tomahawk5" else (ingress_code or buffer_code, 0)
    seconds, nanoseconds = divmod(time_ns, 10**9)
    fixed = struct.pack(
        "!IIIHHBBHB", seconds, nanoseconds, switch_id, egress_port, ingress_port, *codes, 0, 0
    )
    record = fixed + ipfix.encode_variable(frame, long_prefix=True)
    return ipfix.encode_message(ipfix.encode_set(_SET_IDS[chip], record), sequence=sequence, export_s=seconds)
