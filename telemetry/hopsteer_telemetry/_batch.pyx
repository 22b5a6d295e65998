"""A batch of frames, indexed in place in the buffer that a file or the kernel filled."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hopsteer_telemetry.wire.packet cimport NS_PER_S, be16, be32

cdef enum:
    LINK_TYPE_RAW_IP = 101
    PCAPNG_OBSOLETE_PACKET = 2
    PCAPNG_SIMPLE_PACKET = 3
    PCAPNG_ENHANCED_PACKET = 6

# The year 2116. It keeps differences of damaged timestamps, even doubled, inside 64 bits.
cdef int64_t LATEST_TIME_NS = ((<int64_t>1) << 62) - 1


cdef inline uint32_t read32(const uint8_t* p, bint big_endian) noexcept nogil:
    if big_endian:
        return be32(p)
    return <uint32_t>p[3] << 24 | <uint32_t>p[2] << 16 | <uint32_t>p[1] << 8 | p[0]


cdef inline uint32_t native32(const uint8_t* p) noexcept nogil:
    cdef uint32_t value
    memcpy(&value, p, 4)
    return value


cdef inline int append(
    FrameBatch batch, Py_ssize_t offset, uint32_t length, int64_t time_ns, uint32_t link_type
) except -1:
    if batch.count == batch.capacity:
        batch.grow()
    batch.frames[batch.count] = Frame(offset, time_ns, length, link_type)
    batch.count += 1
    return 0


@cython.final
cdef class PcapngInterface:
    """What a pcapng interface block says about its packets."""

    cdef uint32_t link_type
    cdef uint64_t ticks_per_s
    cdef uint64_t tick_ns
    cdef int64_t offset_ns

    def __init__(self, uint32_t link_type, uint64_t ticks_per_s, offset_s=0):
        self.offset_ns = max(-LATEST_TIME_NS, min(offset_s * NS_PER_S, LATEST_TIME_NS))
        self.link_type = link_type
        self.ticks_per_s = ticks_per_s or 1
        self.tick_ns = NS_PER_S // self.ticks_per_s if NS_PER_S % self.ticks_per_s == 0 else 0

    cdef inline int64_t to_ns(self, uint64_t ticks) noexcept:
        cdef uint64_t time_ns = ticks * self.tick_ns
        if self.tick_ns == 0:
            time_ns = ticks // self.ticks_per_s * NS_PER_S
            time_ns += <uint64_t>(<double>(ticks % self.ticks_per_s) / self.ticks_per_s * 1e9)
        return max(0, min(<int64_t>min(time_ns, <uint64_t>LATEST_TIME_NS) + self.offset_ns, LATEST_TIME_NS))


cdef class FrameBatch:
    """Frames that lie in one buffer. The batch holds positions, not copies."""

    def __init__(self, const uint8_t[::1] buffer not None):
        self.view = buffer
        self.size = buffer.shape[0]
        self.data = &buffer[0] if self.size else NULL
        self.count = 0

    def __dealloc__(self):
        PyMem_Free(self.frames)

    def __len__(self):
        return self.count

    @staticmethod
    def of(frames, *, uint32_t link_type=1):
        """Copies (time in nanoseconds, frame) pairs into a new batch."""
        cdef Py_ssize_t offset = 0
        frames = list(frames)
        cdef FrameBatch batch = FrameBatch(b"".join([frame for _, frame in frames]))
        for time_ns, frame in frames:
            append(batch, offset, len(frame), max(0, min(time_ns, LATEST_TIME_NS)), link_type)
            offset += len(frame)
        return batch

    def clear(self):
        self.count = 0

    def time_ns(self, Py_ssize_t index):
        if not 0 <= index < self.count:
            raise IndexError(index)
        return self.frames[index].time_ns

    def time_range_ns(self):
        """The earliest and the latest time. Merged captures are not always in order."""
        cdef int64_t earliest_ns = self.time_ns(0), latest_ns = earliest_ns
        cdef Py_ssize_t index
        for index in range(self.count):
            earliest_ns = min(earliest_ns, self.frames[index].time_ns)
            latest_ns = max(latest_ns, self.frames[index].time_ns)
        return earliest_ns, latest_ns

    cdef int grow(self) except -1:
        cdef Py_ssize_t capacity = max(64, 2 * self.capacity)
        cdef Frame* frames = <Frame*>PyMem_Realloc(self.frames, capacity * sizeof(Frame))
        if frames == NULL:
            raise MemoryError
        self.frames, self.capacity = frames, capacity
        return 0

    cdef check_range(self, Py_ssize_t start, Py_ssize_t end):
        if not 0 <= start <= end <= self.size:
            raise ValueError(f"bytes {start} to {end} lie outside a buffer of {self.size}")

    def add_pcap_records(
        self, Py_ssize_t at, Py_ssize_t end, bint big_endian, uint32_t tick_ns, uint32_t link_type
    ):
        """Adds every whole record from `at`, and returns where the first partial one starts."""
        cdef const uint8_t* record
        cdef uint32_t length
        cdef int64_t time_ns
        self.check_range(at, end)
        while end - at >= 16:
            record = self.data + at
            length = read32(record + 8, big_endian)
            if length > end - at - 16:
                break
            time_ns = <int64_t>read32(record, big_endian) * NS_PER_S
            time_ns += <int64_t>read32(record + 4, big_endian) * tick_ns
            append(self, at + 16, length, min(time_ns, LATEST_TIME_NS), link_type)
            at += 16 + length
        return at

    def add_pcapng_packets(self, Py_ssize_t at, Py_ssize_t end, bint big_endian, list interfaces not None):
        """Adds packet blocks from `at`, and returns where a partial, damaged or other block starts."""
        cdef const uint8_t* block
        cdef uint32_t kind, size, length, index, data_at
        cdef PcapngInterface interface
        cdef int64_t time_ns = 0
        self.check_range(at, end)
        while end - at >= 16:
            block = self.data + at
            kind, size = read32(block, big_endian), read32(block + 4, big_endian)
            data_at = 12 if kind == PCAPNG_SIMPLE_PACKET else 28
            if size > end - at or size < data_at + 4 or size != read32(block + size - 4, big_endian):
                break
            if kind == PCAPNG_SIMPLE_PACKET:
                index, length = 0, min(read32(block + 8, big_endian), size - 16)
            elif kind == PCAPNG_ENHANCED_PACKET:
                index, length = read32(block + 8, big_endian), read32(block + 20, big_endian)
            elif kind == PCAPNG_OBSOLETE_PACKET:
                index = be16(block + 8) if big_endian else read32(block + 8, False) & 0xFFFF
                length = read32(block + 20, big_endian)
            else:
                break
            if index >= len(interfaces) or length > size - data_at - 4:
                break
            interface = <PcapngInterface?>interfaces[index]
            if kind != PCAPNG_SIMPLE_PACKET:
                time_ns = interface.to_ns(
                    <uint64_t>read32(block + 12, big_endian) << 32 | read32(block + 16, big_endian)
                )
            append(self, at + data_at, length, time_ns, interface.link_type)
            at += size
        return at

    def add_ring_block(self, Py_ssize_t start, Py_ssize_t end):
        """Adds the IP packets of one block of a Linux TPACKET_V3 ring (linux/if_packet.h)."""
        cdef const uint8_t* header
        cdef uint32_t _, length
        cdef uint16_t data_at
        self.check_range(start, end)
        if end - start < 20:
            return
        cdef Py_ssize_t at = start + native32(self.data + start + 16)
        for _ in range(native32(self.data + start + 12)):
            if end - at < 28:
                break
            header = self.data + at
            length = native32(header + 12)
            memcpy(&data_at, header + 26, 2)
            if at + data_at + length > end:
                break
            append(
                self, at + data_at, length,
                <int64_t>native32(header + 4) * NS_PER_S + native32(header + 8), LINK_TYPE_RAW_IP,
            )
            if native32(header) == 0:
                break
            at += native32(header)
