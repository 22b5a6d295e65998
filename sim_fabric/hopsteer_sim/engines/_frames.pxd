# Writes a stamped packet's headers as a host would capture them, cut before the payload.
#
# The encoders in hopsteer_telemetry.wire take a hundred times as long. Tests hold the two equal.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from hopsteer_sim.engines._ecmp cimport MAX_LINKS, Header
from hopsteer_telemetry.wire.packet cimport HPCC, IFA, IOAM, HopFormat

cdef enum:
    PROBE_QP = 0xFFFFFE
    PROBE_BYTES = 66  # before any stamp
    MAX_FRAME_BYTES = 128 + 32 * MAX_LINKS
    MAX_IOAM_HOPS = 12
    MAX_HPCC_HOPS = 15

# What a switch knows as it sends a packet.
cdef struct Stamp:
    int64_t time_ns, queue_bytes, delay_ns, tx_bytes
    float gbps
    int32_t link

cdef struct Trace:
    Trace* next_free
    Header header
    int32_t psn, payload_bytes, hop_count
    bint is_sample, marked
    Stamp hops[MAX_LINKS]

cdef struct Dialect:
    HopFormat hop_format
    bint has_queue_depth
    int64_t epoch_ns
    Py_ssize_t address_bytes
    const uint8_t* addresses  # by NIC
    const int64_t* switch_ids  # by link
    const int64_t* ports


cdef inline uint8_t* put(uint8_t* at, uint64_t value, int size) noexcept nogil:
    cdef int index
    for index in range(size):
        at[index] = value >> 8 * (size - 1 - index)
    return at + size


cdef inline uint64_t queue_units(const Dialect* dialect, const Stamp* hop, int unit, int64_t ones) noexcept nogil:
    return min(hop.queue_bytes // unit, ones - 1) if dialect.has_queue_depth else ones


cdef inline uint64_t speed_code(const int* speeds, float gbps) noexcept nogil:
    cdef int code = 0
    while speeds[code] and speeds[code] != gbps:
        code += 1
    return code if speeds[code] else 0xF


cdef inline int32_t way_in(const Trace* trace, int32_t index) noexcept nogil:
    """Record 0 is the sender's NIC, which stamps nothing but tells the first switch's ingress port."""
    return trace.hops[index - 1].link ^ 1


cdef inline uint8_t* put_ifa(uint8_t* at, const Dialect* dialect, const Trace* trace) noexcept nogil:
    cdef int[8] speeds = [10, 25, 40, 50, 100, 200, 400, 0]
    cdef const Stamp* hop
    cdef int32_t index
    cdef uint64_t time_ns
    at = put(at, 0xFF00FF00U | 8 * (trace.hop_count - 1), 4)
    for index in range(trace.hop_count - 1, 0, -1):
        hop = &trace.hops[index]
        time_ns = dialect.epoch_ns + hop.time_ns
        at = put(at, 1 << 28 | dialect.switch_ids[hop.link] << 8 | 65 - index, 4)
        at = put(at, speed_code(speeds, hop.gbps) << 28 | time_ns // 1000000000 & 0xFFFFF, 4)
        at = put(put(at, dialect.ports[hop.link], 2), dialect.ports[way_in(trace, index)], 2)
        at = put(put(at, time_ns % 1000000000, 4), min(hop.delay_ns, 0xFFFFFFFELL), 4)
        at = put(put(at, hop.tx_bytes, 4), queue_units(dialect, hop, 256, 0xFFFF), 4)
        at = put(at, 0xFFFFFFFFU, 4)
    return at


cdef inline uint8_t* put_ioam(uint8_t* at, const Dialect* dialect, const Trace* trace) noexcept nogil:
    cdef int32_t count = min(trace.hop_count - 1, <int32_t>MAX_IOAM_HOPS), index
    cdef uint64_t overflow = count < trace.hop_count - 1, time_ns
    cdef const Stamp* hop
    at = put(put(at, 17, 1), (20 + 20 * count) // 8 - 1, 1)
    at = put(put(at, 0x01003100 | 10 + 20 * count, 4), 123, 4)
    at = put(put(at, 5 << 11 | overflow << 10, 2), 0xF2000000U, 4)
    for index in range(count, 0, -1):
        hop = &trace.hops[index]
        time_ns = dialect.epoch_ns + hop.time_ns
        at = put(put(at, 64 - index, 1), dialect.switch_ids[hop.link], 3)
        at = put(put(at, dialect.ports[way_in(trace, index)], 2), dialect.ports[hop.link], 2)
        at = put(put(at, time_ns // 1000000000, 4), time_ns % 1000000000 // 1000, 4)
        at = put(at, queue_units(dialect, hop, 1, 0xFFFFFFFFLL), 4)
    return put(at, 0x01020000, 4) if count % 2 else at


cdef inline uint8_t* put_hpcc(uint8_t* at, const Dialect* dialect, const Trace* trace) noexcept nogil:
    cdef int[6] speeds = [25, 50, 100, 200, 400, 0]
    cdef int32_t count = min(trace.hop_count - 1, <int32_t>MAX_HPCC_HOPS), index
    cdef uint64_t path_id = 0, time_ns
    cdef const Stamp* hop
    for index in range(1, count + 1):
        path_id ^= dialect.switch_ids[trace.hops[index].link] & 0xFFF
    at = put(at, (count << 12 | path_id) << 16, 4)
    for index in range(1, count + 1):
        hop = &trace.hops[index]
        time_ns = dialect.epoch_ns + hop.time_ns
        at = put(at, speed_code(speeds, hop.gbps) << 44 | (time_ns & 0xFFFFFF) << 20 | hop.tx_bytes // 128 & 0xFFFFF, 6)
        at = put(at, min(hop.queue_bytes // 80, <int64_t>0xFFFF), 2)
    return at


cdef inline void put_ip(
    uint8_t* ip, const Dialect* dialect, const Trace* trace, uint64_t protocol, uint64_t body_bytes
) noexcept nogil:
    cdef Py_ssize_t size = dialect.address_bytes, index
    cdef uint64_t ecn = 3 if trace.marked else 0 if trace.header.dest_qp == PROBE_QP else 2
    cdef uint32_t total = 0
    cdef uint8_t* addresses
    if size == 16:
        addresses = put(ip, <uint64_t>6 << 60 | ecn << 52 | body_bytes << 16 | protocol << 8 | 64, 8)
    else:
        addresses = put(put(ip, (0x4500 | ecn) << 16 | 20 + body_bytes, 4), (0x400040 << 8 | protocol) << 16, 8)
    memcpy(addresses, dialect.addresses + trace.header.src * size, size)
    memcpy(addresses + size, dialect.addresses + trace.header.dst * size, size)
    if size == 4:
        for index in range(0, 20, 2):
            total += ip[index] << 8 | ip[index + 1]
        put(ip + 10, (0xFFFF - total % 0xFFFF) % 0xFFFF, 2)


cdef inline Py_ssize_t put_frame(uint8_t* frame, const Dialect* dialect, const Trace* trace) noexcept nogil:
    """Returns the bytes written. The payload and the ICRC would follow."""
    cdef bint is_probe = trace.header.dest_qp == PROBE_QP
    cdef uint8_t* ip = put(put(frame, 0x020000000002ULL, 6), 0x020000000001ULL, 6)
    ip = put(ip, 0x86DD if dialect.address_bytes == 16 else 0x0800, 2)
    cdef uint8_t* body = ip + (40 if dialect.address_bytes == 16 else 20)
    cdef uint8_t* udp = body
    cdef uint64_t protocol = 17
    if dialect.hop_format == IFA:
        udp, protocol = put(body, 0x2F1104FF, 4), 253
    elif dialect.hop_format == IOAM:
        udp, protocol = put_ioam(body, dialect, trace), 0
    cdef uint8_t* at = udp + 8
    cdef uint64_t udp_bytes = 8 + (20 if is_probe else 12) + trace.payload_bytes + 4
    if dialect.hop_format == IFA:  # switches leave the UDP length as it was
        at = put_ifa(at, dialect, trace)
    elif dialect.hop_format == HPCC:
        at = put_hpcc(at, dialect, trace)
        udp_bytes += at - udp - 8
    put(udp, <uint64_t>trace.header.udp_sport << 48 | <uint64_t>4791 << 32 | udp_bytes << 16, 8)
    at = put(put(at, 0x6400FFFF if is_probe else 0x0700FFFF, 4), trace.header.dest_qp, 4)
    at = put(at, trace.psn & 0xFFFFFF, 4)
    if is_probe:
        at = put(put(at, 0x484F5053, 4), PROBE_QP, 4)
    put_ip(ip, dialect, trace, protocol, at - body + trace.payload_bytes + 4)
    return at - frame
