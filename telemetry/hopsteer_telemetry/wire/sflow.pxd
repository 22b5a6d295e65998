# sFlow version 5, with its transit delay and dropped packet extensions.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hopsteer_telemetry.wire.cursor cimport *
from hopsteer_telemetry.wire.packet cimport ABSENT

cdef enum:
    SFLOW_VERSION = 5
    FLOW_SAMPLE = 1
    EXPANDED_FLOW_SAMPLE = 3
    DISCARD = 5
    HEADER_RECORD = 1
    EGRESS_QUEUE_RECORD = 1036
    ACL_RECORD = 1037
    FUNCTION_RECORD = 1038
    TRANSIT_DELAY_RECORD = 1039
    QUEUE_DEPTH_RECORD = 1040
    TRAP_RECORD = 1041
    LINUX_REASON_RECORD = 1042
    # How a flow sample gives an interface.
    SINGLE_INTERFACE = 0
    DISCARDED_FOR = 1
    SWITCH_ITSELF = 0x3FFFFFFF

cdef struct SflowHeader:
    uint32_t sub_agent, sequence, uptime_ms, sample_count

# ABSENT marks what the sample did not say.
cdef struct SflowFigures:
    uint32_t sequence, drops, record_count
    uint64_t source
    int64_t rate, input, output, reason, frame_bytes, queue, queue_bytes, delay_ns, acl_number

cdef struct SflowSample:
    SflowFigures figures
    uint32_t link_type
    Cursor frame, acl, cause


cdef inline Cursor take_opaque(Cursor* cursor) noexcept nogil:
    cdef uint32_t length = take32(cursor)
    cdef Cursor value = take_part(cursor, length)
    take_part(cursor, min(-length & 3, cursor.left))  # some agents leave the last padding out
    return value


cdef inline Cursor take_sflow_header(Cursor* datagram, SflowHeader* header) noexcept nogil:
    """Returns the agent's address, which is empty if the agent knows none."""
    take32(datagram)
    cdef uint32_t address_type = take32(datagram)
    if address_type > 2:
        datagram.fault = OVERRUN
    cdef Cursor agent = take_part(datagram, 4 * address_type * address_type)
    header.sub_agent = take32(datagram)
    header.sequence = take32(datagram)
    header.uptime_ms = take32(datagram)
    header.sample_count = take32(datagram)
    return agent


cdef inline bint tells_of_a_packet(uint32_t tag) noexcept nogil:
    return tag == FLOW_SAMPLE or tag == EXPANDED_FLOW_SAMPLE or tag == DISCARD


cdef inline int64_t take_interface(Cursor* body, uint32_t tag, int64_t* reason) noexcept nogil:
    cdef uint32_t form = take32(body) if tag == EXPANDED_FLOW_SAMPLE else SINGLE_INTERFACE
    cdef uint32_t value = take32(body)
    if tag == FLOW_SAMPLE:
        form, value = value >> 30, value & 0x3FFFFFFF
    if form == DISCARDED_FOR:
        reason[0] = value
    return <int64_t>value if form == SINGLE_INTERFACE and value != 0 and value != SWITCH_ITSELF else ABSENT


cdef inline Fault read_sflow_record(uint32_t tag, Cursor body, SflowSample* sample) noexcept nogil:
    cdef uint32_t protocol
    if tag == HEADER_RECORD:
        protocol = take32(&body)
        sample.link_type = 1 if protocol == 1 else 101 if protocol == 11 or protocol == 12 else 0xFFFF
        sample.figures.frame_bytes = take32(&body)
        take32(&body)
        sample.frame = take_opaque(&body)
    elif tag == EGRESS_QUEUE_RECORD:
        sample.figures.queue = take32(&body)
    elif tag == TRANSIT_DELAY_RECORD and body.left == 4:  # an early draft gave this number two fields
        sample.figures.delay_ns = take32(&body)
    elif tag == QUEUE_DEPTH_RECORD:
        sample.figures.queue_bytes = take32(&body)
    elif tag == ACL_RECORD:
        sample.figures.acl_number = take32(&body)
        sample.acl = take_opaque(&body)
    elif tag == TRAP_RECORD:
        take_opaque(&body)  # its group
        sample.cause = take_opaque(&body)
    elif tag == LINUX_REASON_RECORD or (tag == FUNCTION_RECORD and not sample.cause.left):
        sample.cause = take_opaque(&body)
    return body.fault


cdef inline Fault read_sflow_sample(uint32_t tag, Cursor body, SflowSample* sample) noexcept nogil:
    """For a tag that `tells_of_a_packet`."""
    cdef SflowFigures* figures = &sample.figures
    cdef uint32_t _, record_tag
    cdef int64_t unused
    cdef Cursor record
    sample.frame = sample.acl = sample.cause = cursor_over(body.at, 0, 0)
    sample.link_type = 1
    figures.rate = figures.reason = figures.frame_bytes = figures.queue = ABSENT
    figures.queue_bytes = figures.delay_ns = figures.acl_number = ABSENT
    figures.sequence = take32(&body)
    figures.source = take32(&body)
    if tag != FLOW_SAMPLE:
        figures.source = figures.source << 32 | take32(&body)
    if tag != DISCARD:
        figures.rate = take32(&body)
        take32(&body)  # the pool
    figures.drops = take32(&body)
    figures.input = take_interface(&body, tag, &unused)
    figures.output = take_interface(&body, tag, &figures.reason)
    if tag == DISCARD:
        figures.reason = take32(&body)
    figures.record_count = take32(&body)
    for _ in range(figures.record_count):
        record_tag = take32(&body)
        record = take_opaque(&body)
        if body.fault == NO_FAULT:
            body.fault = read_sflow_record(record_tag, record, sample)
        if body.fault != NO_FAULT:
            break
    return body.fault
