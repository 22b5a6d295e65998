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


cdef inline void plan_ioam_layout(IoamLayout* layout, uint32_t trace_type) noexcept nogil:
    cdef int offsets[22]
    cdef int bit
    layout.trace_type = trace_type
    layout.size = 0
    for bit in range(22):
        offsets[bit] = -1
        if trace_type & (0x800000 >> bit):
            offsets[bit] = layout.size
            layout.size += 8 if 8 <= bit <= 10 else 4
    layout.node, layout.ports, layout.seconds = offsets[0], offsets[1], offsets[2]
    layout.fraction, layout.transit, layout.queue = offsets[3], offsets[4], offsets[6]
    layout.wide_node, layout.wide_ports = offsets[8], offsets[9]


cdef inline void read_ioam_record(const Parser* parser, const uint8_t* record, Hop* hop) noexcept nogil:
    cdef const IoamLayout* layout = &parser.ioam_layout
    cdef int64_t switch_id = ABSENT, ingress = ABSENT, egress = ABSENT, time_ns = ABSENT
    cdef int64_t delay_ns = ABSENT, queue_bytes = ABSENT
    cdef uint64_t ticks
    if layout.node >= 0:
        switch_id = unless_all_ones(be32(record + layout.node) & 0xFFFFFF, 24)
    if layout.wide_node >= 0 and switch_id == ABSENT:
        switch_id = unless_all_ones(be64(record + layout.wide_node) << 8 >> 8, 56)
    if layout.ports >= 0:
        ingress = unless_all_ones(be16(record + layout.ports), 16)
        egress = unless_all_ones(be16(record + layout.ports + 2), 16)
    if layout.wide_ports >= 0 and egress == ABSENT:
        ingress = unless_all_ones(be32(record + layout.wide_ports), 32)
        egress = unless_all_ones(be32(record + layout.wide_ports + 4), 32)
    if layout.fraction >= 0:
        ticks = be32(record + layout.fraction)
        if ticks < parser.ioam_ticks_per_s:
            time_ns = ticks * parser.ioam_tick_ns_q32 >> 32
            if layout.seconds >= 0:
                time_ns += <int64_t>be32(record + layout.seconds) * NS_PER_S
    if layout.transit >= 0:
        delay_ns = min(unless_all_ones(be32(record + layout.transit), 32), (<int64_t>1) << 31)
    if layout.queue >= 0:
        queue_bytes = scaled(unless_all_ones(be32(record + layout.queue), 32), parser.ioam_queue_unit_bytes)
    hop[0] = Hop(switch_id, ingress, egress, queue_bytes, delay_ns, ABSENT, time_ns, ABSENT)


cdef inline void derive_ioam_delays(const IoamLayout* layout, Packet* packet) noexcept nogil:
    """Where no switch measures its own delay, takes the time until the next switch's stamp."""
    cdef uint32_t index
    cdef int64_t gap_ns
    if layout.transit >= 0:
        for index in range(packet.hop_count):
            if packet.hops[index].delay_ns != ABSENT:
                return
    packet.delay_spans_clocks = True
    for index in range(1, packet.hop_count):
        if packet.hops[index - 1].time_ns == ABSENT or packet.hops[index].time_ns == ABSENT:
            continue
        gap_ns = packet.hops[index].time_ns - packet.hops[index - 1].time_ns
        if layout.seconds < 0:  # fractions alone wrap every second, so take the nearest reading
            gap_ns = (gap_ns + NS_PER_S + NS_PER_S // 2) % NS_PER_S - NS_PER_S // 2
        packet.hops[index - 1].delay_ns = gap_ns


cdef inline Verdict parse_ioam_option(
    Parser* parser, const uint8_t* option, uint32_t length, Packet* packet
) noexcept nogil:
    """Reads one option's data, of which the caller has checked `length` bytes."""
    cdef uint32_t starts[MAX_HOPS]
    cdef uint32_t count = 0, index, at = IOAM_HEADER_BYTES
    cdef uint32_t lengths, trace_type, record_bytes
    if length < 2:
        return BAD_IOAM
    if option[1] != IOAM_PREALLOCATED and option[1] != IOAM_INCREMENTAL:
        return OK
    if length < IOAM_HEADER_BYTES:
        return BAD_IOAM
    if parser.ioam_namespace != ABSENT and parser.ioam_namespace != be16(option + 2):
        return OK
    lengths, trace_type = be16(option + 4), be32(option + 6) >> 8
    record_bytes = 4 * (lengths >> 11)
    if trace_type != parser.ioam_layout.trace_type:
        plan_ioam_layout(&parser.ioam_layout, trace_type)
    if record_bytes != <uint32_t>parser.ioam_layout.size or not trace_type >> 1:
        return BAD_IOAM
    if option[1] == IOAM_PREALLOCATED:
        at += 4 * (lengths & 0x7F)
    while at < length:  # every record takes at least 4 of at most 255 bytes, so `starts` cannot overflow
        starts[count] = at
        count += 1
        at += record_bytes
        if trace_type & IOAM_SNAPSHOT:
            if at >= length:
                return BAD_IOAM
            at += 4 + 4 * option[at]
    if at != length:
        return BAD_IOAM
    for index in range(count):
        read_ioam_record(parser, option + starts[count - 1 - index], &packet.hops[index])
    packet.hop_format = IOAM
    packet.hop_count = count
    packet.path_complete = not lengths & IOAM_OVERFLOW
    if count > 1 and parser.ioam_layout.fraction >= 0:
        derive_ioam_delays(&parser.ioam_layout, packet)
    return OK


cdef inline Verdict parse_hop_by_hop(
    Parser* parser, const uint8_t* header, uint32_t length, Packet* packet
) noexcept nogil:
    """Takes the hops from the first trace that has any."""
    cdef uint32_t at = 2
    cdef Verdict verdict
    while at < length and packet.hop_count == 0:
        if header[at] == 0:  # Pad1 has no length byte
            at += 1
            continue
        if at + 2 > length or at + 2 + header[at + 1] > length:
            return BAD_IOAM if header[at] == IOAM_OPTION else BAD_IP
        if header[at] == IOAM_OPTION:
            verdict = parse_ioam_option(parser, header + at + 2, header[at + 1], packet)
            if verdict != OK:
                return verdict
        at += 2 + header[at + 1]
    return OK
