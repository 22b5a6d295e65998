"""Live capture on Linux: a packet socket whose frames are read in place from a shared ring."""

import mmap
import socket
import struct
import sys
from collections.abc import Sequence

from hopsteer_agent.sources.kernel_filter import attach_roce_filter
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_telemetry import Decoder, FrameBatch

# From linux/if_packet.h and linux/if_ether.h.
_SOL_PACKET, _RX_RING, _STATISTICS, _VERSION, _IGNORE_OUTGOING = 263, 5, 6, 10, 23
_TPACKET_V3 = 2
_ETH_P_ALL = 3
_STATUS_OFFSET, _STATUS_KERNEL, _STATUS_USER = 8, 0, 1

_BLOCK_BYTES = 32 * 1024
_BLOCK_TIMEOUT_MS = 4


class NotPermittedError(HopsteerError):
    """The process lacks CAP_NET_RAW."""


class PacketRing:
    def __init__(
        self, *, interfaces: Sequence[str], ifa_protocol: int, snap_bytes: int, ring_bytes: int
    ) -> None:
        self.drops = 0
        self._blocks = ring_bytes // _BLOCK_BYTES
        self._next_block = 0
        self._doubtful_reads = 0
        indexes = [_interface_index(name) for name in interfaces]
        self._socket = _open_packet_socket()
        try:
            attach_roce_filter(
                self._socket, interface_indexes=indexes, ifa_protocol=ifa_protocol, snap_bytes=snap_bytes
            )
            self._socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
            self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
            # Version 3 packs frames freely, so one nominal frame per block satisfies the kernel's check.
            shape = (_BLOCK_BYTES, self._blocks, _BLOCK_BYTES, self._blocks, _BLOCK_TIMEOUT_MS, 0, 0)
            self._socket.setsockopt(_SOL_PACKET, _RX_RING, struct.pack("7I", *shape))
            self._ring = mmap.mmap(self._socket.fileno(), self._blocks * _BLOCK_BYTES)
        except OSError as error:
            self._socket.close()
            raise HopsteerError(f"cannot set up the capture ring: {error.strerror}") from None
        self._words = memoryview(self._ring).cast("I")
        self._batch = FrameBatch(self._ring)
        self._take_drop_count()

    def close(self) -> None:
        del self._batch  # it holds the ring open
        self._words.release()
        self._ring.close()
        self._socket.close()

    def read_into(self, decoder: Decoder) -> None:
        """Decodes every finished block, then hands the blocks back to the kernel."""
        self._batch.clear()
        statuses = []
        for _ in range(self._blocks):
            start = self._next_block * _BLOCK_BYTES
            status = (start + _STATUS_OFFSET) // 4
            if not self._words[status] & _STATUS_USER:
                break
            self._batch.add_ring_block(start, start + _BLOCK_BYTES)
            statuses.append(status)
            self._next_block = (self._next_block + 1) % self._blocks
        # The count does not say where the drops fell. They can lie among these frames or the next read's.
        if dropped := self._take_drop_count():
            self.drops += dropped
            self._doubtful_reads = 2
        self._batch.follows_drops = self._doubtful_reads > 0
        self._doubtful_reads = max(0, self._doubtful_reads - 1)
        decoder.decode(self._batch)
        for status in statuses:
            self._words[status] = _STATUS_KERNEL

    def _take_drop_count(self) -> int:
        return int(struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1])


def _interface_index(name: str) -> int:
    try:
        return socket.if_nametoindex(name)
    except (OSError, ValueError):
        known = ", ".join(known_name for _, known_name in socket.if_nameindex())
        raise BadInputError(f"there is no interface {name!r}; this host has {known}") from None


def _open_packet_socket() -> socket.socket:
    if sys.platform != "linux":
        raise HopsteerError("live capture needs Linux; pass --no-capture to run without it")
    try:
        return socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_ALL))
    except PermissionError:
        raise NotPermittedError(
            "live capture needs root or CAP_NET_RAW; pass --no-capture to run without it"
        ) from None
