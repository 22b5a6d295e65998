"""Writes frames as a pcap file with nanosecond timestamps."""

import io
import struct

LINK_TYPE_ETHERNET = 1
LINK_TYPE_RAW_IP = 101


class PcapWriter:
    def __init__(
        self, stream: io.BufferedIOBase, *, link_type: int = LINK_TYPE_ETHERNET, snap_bytes: int = 262_144
    ) -> None:
        self._stream = stream
        self._snap_bytes = snap_bytes
        stream.write(struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, snap_bytes, link_type))

    def write(self, time_ns: int, frame: bytes) -> None:
        kept = frame[: self._snap_bytes]
        self._stream.write(struct.pack("<IIII", *divmod(time_ns, 10**9), len(kept), len(frame)) + kept)
