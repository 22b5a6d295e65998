# The IOAM trace (RFC 9197, section 4.4) as an IPv6 hop-by-hop option (RFC 9486).

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hopsteer_telemetry.wire.packet cimport *

cdef enum:
    IOAM_OPTION = 0x31
    IOAM_PREALLOCATED = 0
    IOAM_INCREMENTAL = 1
    IOAM_HEADER_BYTES = 10  # of the option's data, up to the first record or the free space
    IOAM_OVERFLOW = 0x0400
    IOAM_SNAPSHOT = 0x000002


cdef inline HopName read_ioam_name(const IoamFields* fields, const uint8_t* record) noexcept nogil:
    cdef HopName name = HopName(ABSENT, ABSENT, ABSENT)
    if fields.node >= 0:
        name.switch_id = unless_all_ones(be32(record + fields.node) & 0xFFFFFF, 24)
    if fields.wide_node >= 0 and name.switch_id == ABSENT:
        name.switch_id = unless_all_ones(be64(record + fields.wide_node) << 8 >> 8, 56)
    if fields.ports >= 0:
        name.ingress_port = unless_all_ones(be16(record + fields.ports), 16)
        name.egress_port = unless_all_ones(be16(record + fields.ports + 2), 16)
    if fields.wide_ports >= 0 and name.egress_port == ABSENT:
        name.ingress_port = unless_all_ones(be32(record + fields.wide_ports), 32)
        name.egress_port = unless_all_ones(be32(record + fields.wide_ports + 4), 32)
    return name


cdef inline HopFigures read_ioam_figures(
    const Options* options, const IoamFields* fields, const uint8_t* record
) noexcept nogil:
    cdef HopFigures hop = HopFigures(ABSENT, ABSENT, ABSENT, ABSENT, ABSENT)
    cdef uint64_t ticks
    if fields.fraction >= 0:
        ticks = be32(record + fields.fraction)
        if ticks < options.ioam_ticks_per_s:
            hop.time_ns = ticks * options.ioam_tick_ns_q32 >> 32
            if fields.seconds >= 0:
                hop.time_ns += <int64_t>be32(record + fields.seconds) * NS_PER_S
    if fields.transit >= 0:  # the top bit says that the delay overflowed
        hop.delay_ns = min(unless_all_ones(be32(record + fields.transit), 32), (<int64_t>1) << 31)
    if fields.queue >= 0:
        hop.queue_units = unless_all_ones(be32(record + fields.queue), 32)
    return hop


cdef inline int64_t ioam_gap_ns(const IoamFields* fields, int64_t earlier_ns, int64_t later_ns) noexcept nogil:
    if earlier_ns == ABSENT or later_ns == ABSENT:
        return ABSENT
    if fields.seconds < 0:  # fractions alone wrap every second, so take the nearest reading
        return (later_ns - earlier_ns + NS_PER_S + NS_PER_S // 2) % NS_PER_S - NS_PER_S // 2
    return later_ns - earlier_ns


cdef inline uint32_t place_ioam_fields(IoamFields* fields, uint32_t trace_type) noexcept nogil:
    """Returns the size of a record, without its snapshot."""
    cdef int at[22]
    cdef int bit, size = 0
    for bit in range(22):
        at[bit] = -1
        if trace_type & (0x800000 >> bit):
            at[bit] = size
            size += 8 if 8 <= bit <= 10 else 4
    fields[0] = IoamFields(at[0], at[1], at[2], at[3], at[4], at[6], at[8], at[9])
    return size


cdef inline void pin_ioam_name(Walk* walk, uint32_t record_at) noexcept nogil:
    cdef const IoamFields* fields = &walk.layout.ioam
    if fields.node >= 0:
        pin(walk, record_at + fields.node + 1, 3, 0xFF)
    if fields.ports >= 0:
        pin(walk, record_at + fields.ports + 2, 2, 0xFF)
    if fields.wide_node >= 0:
        pin(walk, record_at + fields.wide_node + 1, 7, 0xFF)
    if fields.wide_ports >= 0:
        pin(walk, record_at + fields.wide_ports + 4, 4, 0xFF)


cdef inline Verdict walk_ioam_option(const Options* options, Walk* walk, uint32_t start, uint32_t end) noexcept nogil:
    """Walks one option's data, which the caller has checked from `start` to `end`."""
    cdef const uint8_t* option = walk.data + start
    cdef uint32_t starts[MAX_HOPS]
    cdef uint32_t count = 0, index, at = start + IOAM_HEADER_BYTES
    cdef uint32_t lengths, trace_type, record_bytes
    if end - start < 2:
        return BAD_IOAM
    if option[1] != IOAM_PREALLOCATED and option[1] != IOAM_INCREMENTAL:
        pin(walk, start + 1, 1, 0xFF)
        return OK
    if at > end:
        return BAD_IOAM
    pin(walk, start + 1, IOAM_HEADER_BYTES - 2, 0xFF)
    if options.ioam_namespace != ABSENT and options.ioam_namespace != be16(option + 2):
        return OK
    lengths, trace_type = be16(option + 4), be32(option + 6) >> 8
    record_bytes = 4 * (lengths >> 11)
    if record_bytes != place_ioam_fields(&walk.layout.ioam, trace_type) or not trace_type >> 1:
        return BAD_IOAM
    if option[1] == IOAM_PREALLOCATED:
        at += 4 * (lengths & 0x7F)
    while at < end:  # every record takes at least 4 of at most 255 bytes, so `starts` cannot overflow
        starts[count] = at
        count += 1
        pin_ioam_name(walk, at)
        at += record_bytes
        if trace_type & IOAM_SNAPSHOT:
            if at >= end:
                return BAD_IOAM
            pin(walk, at, 1, 0xFF)
            at += 4 + 4 * walk.data[at]
    if at != end:
        return BAD_IOAM
    for index in range(count):
        walk.layout.record_at[index] = starts[count - 1 - index]
    walk.layout.hop_format, walk.layout.hop_count = IOAM, count
    walk.layout.path_complete = not lengths & IOAM_OVERFLOW
    return OK


cdef inline Verdict walk_hop_by_hop(const Options* options, Walk* walk, uint32_t end) noexcept nogil:
    """Takes the hops from the first trace that has any."""
    cdef const uint8_t* data = walk.data
    cdef uint32_t at = walk.at + 2
    cdef Verdict verdict
    while at < end and walk.layout.hop_count == 0:
        if data[at] == 0:  # Pad1 has no length byte
            pin(walk, at, 1, 0xFF)
            at += 1
            continue
        if at + 2 > end or at + 2 + data[at + 1] > end:
            return BAD_IOAM if data[at] == IOAM_OPTION else BAD_IP
        pin(walk, at, 2, 0xFF)
        if data[at] == IOAM_OPTION:
            verdict = walk_ioam_option(options, walk, at + 2, at + 2 + data[at + 1])
            if verdict != OK:
                return verdict
        at += 2 + data[at + 1]
    return OK
