# IFA 2.0 (draft-kumar-ippm-ifa-02), with the 32-byte hop record of local name space 1.

from libc.stdint cimport int64_t, uint8_t, uint32_t

from hopsteer_telemetry.wire.packet cimport *

cdef enum:
    IFA_RECORD_BYTES = 32
    IFA_FRAGMENTED = 0x10
    IFA_TAIL_STAMPED = 0x08
    IFA_LIVE = 0x04
    IFA_CHECKSUMMED = 0x01


cdef inline int64_t ifa_speed_bps(uint32_t code) noexcept nogil:
    cdef int64_t[7] gbps = [10, 25, 40, 50, 100, 200, 400]
    return gbps[code] * NS_PER_S if code < 7 else ABSENT


cdef inline void read_ifa_record(const Parser* parser, const uint8_t* record, Hop* hop) noexcept nogil:
    cdef int64_t nanoseconds = be32(record + 12)
    hop.switch_id = unless_all_ones(be32(record) >> 8 & 0xFFFFF, 20)
    hop.speed_bps = ifa_speed_bps(record[4] >> 4)
    hop.egress_port = unless_all_ones(be16(record + 8), 16)
    hop.ingress_port = unless_all_ones(be16(record + 10), 16)
    hop.time_ns = ABSENT
    if nanoseconds < NS_PER_S:
        hop.time_ns = <int64_t>(be32(record + 4) & 0xFFFFF) * NS_PER_S + nanoseconds
    hop.delay_ns = unless_all_ones(be32(record + 16), 32)
    if hop.delay_ns >= NS_PER_S:  # Trident 3 adds a second to the residence time
        hop.delay_ns -= NS_PER_S
    hop.tx_bytes = hop.queue_bytes = ABSENT
    if parser.ifa_queue_words:
        hop.tx_bytes = unless_all_ones(be32(record + 20), 32)
        hop.queue_bytes = scaled(unless_all_ones(be16(record + 26), 16), parser.ifa_cell_bytes)


cdef inline Verdict read_ifa_stack(
    Parser* parser, const uint8_t* header, const uint8_t* metadata, const uint8_t* stack, Packet* packet
) noexcept nogil:
    cdef uint32_t stack_bytes = 4 * metadata[3]
    cdef uint32_t count = stack_bytes // IFA_RECORD_BYTES
    cdef uint32_t at = 0, index
    cdef bint oldest_first = header[2] & IFA_TAIL_STAMPED
    while at < stack_bytes:
        if stack[at] >> 4 != 1:
            # Records carry no length, so the path is unreadable. The packet itself is still good.
            parser.notes[<int>IFA_UNKNOWN_NAMESPACE] += 1
            return OK
        at += IFA_RECORD_BYTES
    if at != stack_bytes:
        return BAD_IFA
    for index in range(count):
        read_ifa_record(
            parser, stack + index * IFA_RECORD_BYTES, &packet.hops[index if oldest_first else count - 1 - index]
        )
    packet.hop_format = IFA
    packet.hop_count = count
    # No flag says that a hop went unrecorded; a full stack or a spent hop limit says that one may have.
    packet.path_complete = metadata[3] < header[3] and metadata[2] != 0
    packet.time_wrap_ns = (<int64_t>NS_PER_S) << 20
    packet.tx_wrap_bytes = (<int64_t>1) << 32
    return OK


cdef inline Verdict check_ifa_header(const uint8_t* header) noexcept nogil:
    if header[0] >> 4 != 2:
        return BAD_IFA
    # The draft does not say where the checksum and fragment headers go.
    return UNSUPPORTED_IFA if header[2] & (IFA_FRAGMENTED | IFA_CHECKSUMMED) else OK


cdef inline Verdict parse_ifa_metadata(
    Parser* parser, Cursor* cursor, const uint8_t* header, Packet* packet
) noexcept nogil:
    """Reads the stack, from just after the UDP header, and leaves the cursor around the UDP payload."""
    cdef const uint8_t* metadata
    cdef uint32_t stack_bytes
    cdef Verdict verdict = need(cursor, 4, BAD_IFA)
    if verdict != OK:
        return verdict
    if not header[2] & IFA_LIVE:
        parser.notes[<int>IFA_CLONE] += 1
    if header[2] & IFA_TAIL_STAMPED:
        if cursor.claimed > cursor.captured:
            parser.notes[<int>IFA_TAIL_CUT] += 1
            return OK
        metadata = cursor.data + cursor.claimed - 4
        stack_bytes = 4 * metadata[3]
        if cursor.at + stack_bytes + 4 > cursor.claimed:
            return BAD_IFA
        cursor.claimed -= stack_bytes + 4
        return read_ifa_stack(parser, header, metadata, metadata - stack_bytes, packet)
    metadata = cursor.data + cursor.at
    stack_bytes = 4 * metadata[3]
    verdict = need(cursor, 4 + stack_bytes, BAD_IFA)
    if verdict != OK:
        return verdict
    cursor.at += 4 + stack_bytes
    return read_ifa_stack(parser, header, metadata, metadata + 4, packet)
