"""Streams pcap and pcapng files, and exports saved without their frames, as batches of frames."""

import gzip
import io
import struct
import zlib
from collections.abc import Iterator

from hopsteer_telemetry._batch import FrameBatch, PcapngInterface
from hopsteer_telemetry.wire.frame import PROTOCOL_UDP, encode_ethernet, encode_ip, encode_udp

# Small enough that the decoder finds the bytes still in the processor's cache.
_BUFFER_BYTES = 256 * 1024
MAX_RECORD_BYTES = 16 * 1024 * 1024
MAX_INTERFACES = 65_536

# The byte order and the nanoseconds in a tick.
_PCAP_MAGICS = {
    b"\xd4\xc3\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\xc3\xd4": (">", 1000),
    b"\x4d\x3c\xb2\xa1": ("<", 1),
    b"\xa1\xb2\x3c\x4d": (">", 1),
}
_PCAPNG_MAGIC = b"\x0a\x0d\x0d\x0a"
_PCAPNG_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE_BLOCK = 1
_STATISTICS_BLOCK = 5
_PACKET_BLOCKS = (2, 3, 6)
_TIME_RESOLUTION_OPTION = 9
_TIME_OFFSET_OPTION = 14
_DROP_OPTIONS = (5, 7)  # by the interface, and by the operating system
_SFLOW_MAGIC = b"\0\0\0\x05"
_IPFIX_MAGIC = b"\0\x0a"
_MAX_PAYLOAD_BYTES = 65_507
_UNKNOWN_ADDRESS = "0.0.0.0"
_GZIP_MAGIC = b"\x1f\x8b"
_OTHER_COMPRESSORS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zX": "xz",
    b"BZh": "bzip2",
    b"\x04\x22\x4d\x18": "lz4",
}


class NotACaptureError(ValueError):
    """The input is not pcap or pcapng."""


class _DamageError(Exception):
    """The capture cannot be read past this point."""


class _Rejoined(io.RawIOBase):
    """Puts bytes that were already read back in front of a stream that cannot seek."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head = head
        self._rest = rest

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        head, self._head = self._head[:size], self._head[size:]
        return head or self._rest.read1(size)


class _Gunzipped(gzip.GzipFile):
    # Newer Pythons' own reads on past what is buffered, and loses that if the next part is damaged.
    readinto1 = io.BufferedIOBase.readinto1


class CaptureReader:
    """Iterates over a capture's batches. Each batch is valid until the next one is asked for.

    Damage ends the iteration after the last whole packet, and adds a line to `warnings`.
    """

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self.warnings: list[str] = []
        self._stream = stream
        self._buffer = bytearray(_BUFFER_BYTES)
        self._batch = FrameBatch(self._buffer)
        self._at = self._end = self._buffer_offset = 0
        self._drops_by_interface: dict[tuple[int, int], int] = {}

    def __iter__(self) -> Iterator[FrameBatch]:
        magic = self._read_magic()
        try:
            if magic in _PCAP_MAGICS:
                yield from self._read_pcap(magic)
            elif magic == _PCAPNG_MAGIC:
                yield from self._read_pcapng()
            else:
                yield from self._read_bare_sflow() if magic == _SFLOW_MAGIC else self._read_bare_ipfix()
        except _DamageError as damage:
            offset = self._buffer_offset + self._at
            if offset == 0:
                raise NotACaptureError(f"not a usable capture: its header is {damage}") from None
            self.warnings.append(
                f"the capture is {damage} at byte {offset:,}; every packet before that was read"
            )
        if dropped := sum(self._drops_by_interface.values()):
            self.warnings.append(
                f"the tool that made the capture dropped {dropped:,} packets, which may show here as loss"
            )

    def _read_magic(self) -> bytes:
        magic = self._stream.read(4)
        if magic.startswith(_GZIP_MAGIC):
            self._stream = _Gunzipped(fileobj=_Rejoined(magic, self._stream), mode="rb")
            try:
                magic = self._stream.read(4)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise NotACaptureError(f"not a capture: its gzip stream is damaged ({error})") from None
        if magic.startswith((*_PCAP_MAGICS, _PCAPNG_MAGIC, _SFLOW_MAGIC, _IPFIX_MAGIC)):
            self._buffer[: len(magic)], self._end = magic, len(magic)
            return magic
        for prefix, tool in _OTHER_COMPRESSORS.items():
            if magic.startswith(prefix):
                raise NotACaptureError(f"compressed with {tool}; pipe it in through `{tool} -dc`")
        found = f"it starts with {magic.hex(' ')}" if magic else "it is empty"
        raise NotACaptureError(f"not a pcap or pcapng capture: {found}")

    def _read_pcap(self, magic: bytes) -> Iterator[FrameBatch]:
        order, tick_ns = _PCAP_MAGICS[magic]
        self._require(24)
        # The top bits of the link type describe the frame check sequence.
        link_type = struct.unpack_from(order + "I", self._buffer, 20)[0] & 0xFFFF
        self._at = 24
        while self._has_more():
            self._require(16)
            self._require(16 + struct.unpack_from(order + "I", self._buffer, self._at + 8)[0])
            self._batch.clear()
            self._at = self._batch.add_pcap_records(self._at, self._end, order == ">", tick_ns, link_type)
            yield self._batch

    def _read_pcapng(self) -> Iterator[FrameBatch]:
        order, section = "<", 0
        interfaces: list[PcapngInterface] = []
        while self._has_more():
            self._require(12)
            if self._buffer.startswith(_PCAPNG_MAGIC, self._at):
                order = _PCAPNG_BYTE_ORDERS.get(bytes(self._buffer[self._at + 8 : self._at + 12]), "")
                interfaces, section = [], section + 1
            kind, size = self._require_block(order)
            if kind in _PACKET_BLOCKS:
                self._batch.clear()
                self._at = self._batch.add_pcapng_packets(self._at, self._end, order == ">", interfaces)
                if not len(self._batch):
                    raise _DamageError("damaged (a packet overruns its block or names an unknown interface)")
                yield self._batch
                continue
            body = bytes(self._buffer[self._at + 8 : self._at + size - 4])
            if kind == _INTERFACE_BLOCK:
                interfaces.append(_read_interface(body, order, len(interfaces)))
            elif kind == _STATISTICS_BLOCK and len(self._drops_by_interface) < MAX_INTERFACES:
                self._drops_by_interface[section, int.from_bytes(body[:4])] = _read_drops(body, order)
            self._at += size

    def _read_bare_sflow(self) -> Iterator[FrameBatch]:
        """One datagram, since sFlow gives no length."""
        self._require(28)
        if int.from_bytes(self._buffer[4:8]) not in (1, 2) or self._refill(_MAX_PAYLOAD_BYTES + 1):
            raise _DamageError("like sFlow's, but the file is not one datagram")
        yield self._framed(self._end, time_ns=0)

    def _read_bare_ipfix(self) -> Iterator[FrameBatch]:
        while self._has_more():
            self._require(16)
            magic, length, export_s = struct.unpack_from("!2sHI", self._buffer, self._at)
            if magic != _IPFIX_MAGIC or not 16 <= length <= _MAX_PAYLOAD_BYTES:
                raise _DamageError("damaged (no IPFIX message starts there)")
            self._require(length)
            yield self._framed(length, time_ns=export_s * 10**9)

    def _framed(self, length: int, *, time_ns: int) -> FrameBatch:
        payload = bytes(self._buffer[self._at : self._at + length])
        self._at += length
        udp = encode_udp(_UNKNOWN_ADDRESS, _UNKNOWN_ADDRESS, 0, payload, checksum=False, udp_dport=0)
        packet = encode_ip(_UNKNOWN_ADDRESS, _UNKNOWN_ADDRESS, PROTOCOL_UDP, udp)
        return FrameBatch.of([(time_ns, encode_ethernet(packet))])

    def _require_block(self, order: str) -> tuple[int, int]:
        if not order:
            raise _DamageError("damaged (a section has no byte-order mark)")
        kind, size = struct.unpack_from(order + "II", self._buffer, self._at)
        if size < 12 or size % 4:
            raise _DamageError(f"damaged (a block claims {size:,} bytes)")
        self._require(size)
        if struct.unpack_from(order + "I", self._buffer, self._at + size - 4)[0] != size:
            raise _DamageError("damaged (a block's two lengths differ)")
        return kind, size

    def _has_more(self) -> bool:
        return self._at < self._end or self._refill(1)

    def _require(self, count: int) -> None:
        if count > MAX_RECORD_BYTES:
            raise _DamageError(
                f"damaged (a record claims {count:,} bytes; the limit is {MAX_RECORD_BYTES:,})"
            )
        if self._end - self._at < count and not self._refill(count):
            raise _DamageError("cut short")

    def _refill(self, count: int) -> bool:
        """Moves the unread bytes to the front, and reads until there are `count` of them."""
        unread = self._buffer[self._at : self._end]
        if count > len(self._buffer):
            self._buffer = bytearray(count)
            self._batch = FrameBatch(self._buffer)
        self._buffer[: len(unread)] = unread
        self._buffer_offset += self._at
        self._at, self._end = 0, len(unread)
        while self._end < count:
            try:
                received = self._stream.readinto1(memoryview(self._buffer)[self._end :])
            except EOFError:
                raise _DamageError("cut short") from None
            except (gzip.BadGzipFile, zlib.error) as error:
                raise _DamageError(f"damaged ({error})") from None
            if not received:
                return False
            self._end += received
        return True


def _read_options(data: bytes, order: str) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + 4 <= len(data):
        code, length = struct.unpack_from(order + "HH", data, at)
        if code == 0:
            return
        yield code, data[at + 4 : at + 4 + length]
        at += 4 + (length + 3) // 4 * 4


def _read_interface(body: bytes, order: str, index: int) -> PcapngInterface:
    if len(body) < 8 or index >= MAX_INTERFACES:
        raise _DamageError(f"damaged (interface {index} is too short, or one too many)")
    ticks_per_s, offset_s = 10**6, 0
    for code, value in _read_options(body[8:], order):
        if code == _TIME_RESOLUTION_OPTION and value:
            ticks_per_s = 2 ** (value[0] & 0x7F) if value[0] & 0x80 else 10 ** value[0]
        elif code == _TIME_OFFSET_OPTION and len(value) == 8:
            (offset_s,) = struct.unpack(order + "q", value)
    return PcapngInterface(struct.unpack_from(order + "H", body)[0], min(ticks_per_s, 2**63), offset_s)


def _read_drops(body: bytes, order: str) -> int:
    options = _read_options(body[12:], order)
    return sum(
        struct.unpack(order + "Q", v)[0] for code, v in options if code in _DROP_OPTIONS and len(v) == 8
    )
