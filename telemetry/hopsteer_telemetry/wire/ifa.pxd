# IFA 2.0 (draft-kumar-ippm-ifa-02), with the 32-byte hop record of local name space 1.

from libc.stdint cimport int64_t, uint8_t, uint32_t

from hopsteer_telemetry.wire.packet cimport *

cdef enum:
    IFA_RECORD_BYTES = 32
    IFA_FRAGMENTED = 0x10
    IFA_TAIL_STAMPED = 0x08
    IFA_LIVE = 0x04
    IFA_CHECKSUMMED = 0x01


cdef inline HopName read_ifa_name(const uint8_t* record) noexcept nogil:
    return HopName(
        unless_all_ones(be32(record) >> 8 & 0xFFFFF, 20),
        unless_all_ones(be16(record + 10), 16),
        unless_all_ones(be16(record + 8), 16),
    )


cdef inline int64_t read_ifa_time_ns(const uint8_t* record) noexcept nogil:
    cdef int64_t nanoseconds = be32(record + 12)
    return <int64_t>(be32(record + 4) & 0xFFFFF) * NS_PER_S + nanoseconds if nanoseconds < NS_PER_S else ABSENT


cdef inline HopFigures read_ifa_figures(bint queue_words, const uint8_t* record) noexcept nogil:
    cdef HopFigures hop = HopFigures(ABSENT, unless_all_ones(be32(record + 16), 32), ABSENT, ABSENT, ABSENT)
    cdef uint32_t speed_code = record[4] >> 4
    if speed_code < 7:  # 10, 25, 40, 50, 100, 200 and 400 Gb/s: a byte each, in fives
        hop.speed_bps = (0x50_28_14_0A_08_05_02ULL >> 8 * speed_code & 0xFF) * 5 * <int64_t>NS_PER_S
    hop.time_ns = read_ifa_time_ns(record)
    if hop.delay_ns >= NS_PER_S:  # Trident 3 adds a second to the residence time
        hop.delay_ns -= NS_PER_S
    if queue_words:
        hop.tx_bytes = unless_all_ones(be32(record + 20), 32)
        hop.queue_units = unless_all_ones(be16(record + 26), 16)
    return hop


cdef inline Verdict walk_ifa_stack(
    Walk* walk, const uint8_t* header, uint32_t metadata_at, uint32_t stack_at
) noexcept nogil:
    cdef const uint8_t* metadata = walk.data + metadata_at
    cdef uint32_t count = 4 * metadata[3] // IFA_RECORD_BYTES, at = stack_at, index
    cdef bint oldest_first = header[2] & IFA_TAIL_STAMPED
    pin(walk, metadata_at + 2, 2, 0xFF)
    while at < stack_at + 4 * metadata[3]:
        pin(walk, at, 3, 0xFF)
        if walk.data[at] >> 4 != 1:
            # Records carry no length, so the path is unreadable. The packet itself is still good.
            note(walk, IFA_UNKNOWN_NAMESPACE)
            return OK
        pin(walk, at + 8, 2, 0xFF)
        at += IFA_RECORD_BYTES
    if at != stack_at + 4 * metadata[3]:
        return BAD_IFA
    for index in range(count):
        walk.layout.record_at[index if oldest_first else count - 1 - index] = stack_at + index * IFA_RECORD_BYTES
    walk.layout.hop_format, walk.layout.hop_count = IFA, count
    # No flag says that a hop went unrecorded; a full stack or a spent hop limit says that one may have.
    walk.layout.path_complete = metadata[3] < header[3] and metadata[2] != 0
    return OK


cdef inline Verdict walk_ifa_header(Walk* walk, uint32_t* protocol) noexcept nogil:
    cdef const uint8_t* header = walk.data + walk.at
    cdef Verdict verdict = need(walk, 4, BAD_IFA)
    if verdict != OK:
        return verdict
    if header[0] >> 4 != 2:
        return BAD_IFA
    if header[2] & (IFA_FRAGMENTED | IFA_CHECKSUMMED):  # the draft does not say where those headers go
        return UNSUPPORTED_IFA
    if not header[2] & IFA_LIVE:
        note(walk, IFA_CLONE)
    pin(walk, walk.at, 4, 0xFF)
    protocol[0] = header[1]
    walk.at += 4
    return OK


cdef inline Verdict walk_ifa_metadata(Walk* walk, const uint8_t* header) noexcept nogil:
    """Starts just after the UDP header, and ends at the UDP payload."""
    cdef uint32_t metadata_at = walk.at, stack_bytes
    cdef Verdict verdict = need(walk, 4, BAD_IFA)
    if verdict != OK:
        return verdict
    if header[2] & IFA_TAIL_STAMPED:
        pin_ip_length(walk)
        if walk.claimed > walk.captured:
            walk.layout.max_captured = walk.claimed - 1
            note(walk, IFA_TAIL_CUT)
            return OK
        metadata_at, walk.layout.min_captured = walk.claimed - 4, walk.claimed
        stack_bytes = 4 * walk.data[metadata_at + 3]
        if walk.at + stack_bytes > metadata_at:
            return BAD_IFA
        walk.layout.trailer_bytes = stack_bytes + 4
        walk.claimed -= stack_bytes + 4
        return walk_ifa_stack(walk, header, metadata_at, metadata_at - stack_bytes)
    stack_bytes = 4 * walk.data[metadata_at + 3]
    verdict = need(walk, 4 + stack_bytes, BAD_IFA)
    if verdict != OK:
        return verdict
    walk.at += 4 + stack_bytes
    return walk_ifa_stack(walk, header, metadata_at, metadata_at + 4)
