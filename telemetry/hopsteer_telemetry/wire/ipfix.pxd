# IPFIX (RFC 7011), and the record in which Broadcom's switches export IFA: the two IFA headers, the stack,
# and the start of the original packet.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

from hopsteer_telemetry.wire.cursor cimport *
from hopsteer_telemetry.wire.ifa cimport IFA_RECORD_BYTES, IFA_TAIL_STAMPED, read_ifa_time_ns
from hopsteer_telemetry.wire.packet cimport *

cdef enum:
    IPFIX_VERSION = 10
    IPFIX_HEADER_BYTES = 16
    TEMPLATE_SET = 2
    OPTIONS_TEMPLATE_SET = 3
    FIRST_DATA_SET = 256
    VARIABLE = 0xFFFF
    MAX_FIELDS = 128
    MAX_EXPORTED_HOPS = 32  # a full stack, and the last switch's own record
    IFA_HEADERS_BYTES = 8
    FIRST_IFA_ELEMENT = 100  # the headers; the stack and the packet follow it

cdef struct IpfixHeader:
    uint32_t export_s, sequence, domain

cdef struct Template:
    uint32_t field_count  # past MAX_FIELDS, its records cannot be read
    uint32_t least_bytes
    int headers, stack, clip  # which fields hold IFA's three parts, or -1
    uint16_t lengths[MAX_FIELDS]

cdef struct IfaRecord:
    const uint8_t* headers
    Cursor stack
    Cursor clip


cdef inline Cursor take_ipfix_header(Cursor* datagram, IpfixHeader* header) noexcept nogil:
    """Returns the message's sets."""
    cdef uint32_t length = take32(datagram) & 0xFFFF
    header.export_s = take32(datagram)
    header.sequence = take32(datagram)
    header.domain = take32(datagram)
    return take_part(datagram, length - IPFIX_HEADER_BYTES)  # too short a length wraps, and so overruns


cdef inline Cursor take_set(Cursor* sets, uint32_t* set_id) noexcept nogil:
    set_id[0] = take16(sets)
    cdef uint32_t length = take16(sets)
    return take_part(sets, length - 4)


cdef inline Cursor take_field(Cursor* record, uint32_t length) noexcept nogil:
    if length == VARIABLE:
        length = take8(record)
        if length == 0xFF:
            length = take16(record)
    return take_part(record, length)


cdef inline bint is_ifa_template(const Template* template) noexcept nogil:
    return template.headers >= 0 and template.stack >= 0 and template.clip >= 0 and template.field_count <= MAX_FIELDS


cdef inline void assume_ifa_template(Template* template) noexcept nogil:
    template.field_count, template.least_bytes = 3, IFA_HEADERS_BYTES + 2
    template.headers, template.stack, template.clip = 0, 1, 2
    template.lengths[0], template.lengths[1], template.lengths[2] = IFA_HEADERS_BYTES, VARIABLE, VARIABLE


cdef inline void take_template(Cursor* body, uint32_t field_count, Template* template) noexcept nogil:
    """Products number the elements differently, so the three lengths in a row will do as well."""
    cdef uint32_t index, element, length, is_enterprises
    template.field_count, template.least_bytes = field_count, 0
    template.headers = template.stack = template.clip = -1
    for index in range(field_count):
        element = take16(body)
        length = take16(body)
        if element & 0x8000:
            take(body, 4)  # the enterprise number, which is a setting on the switch
        if body.fault != NO_FAULT:
            return
        if index < MAX_FIELDS:
            template.lengths[index] = length
        template.least_bytes += 1 if length == VARIABLE else length
        is_enterprises = element & 0x8000  # IANA's elements of the same numbers give way to these
        element &= 0x7FFF
        if element == FIRST_IFA_ELEMENT and length == IFA_HEADERS_BYTES and (is_enterprises or template.headers < 0):
            template.headers = index
        elif element == FIRST_IFA_ELEMENT + 1 and (is_enterprises or template.stack < 0):
            template.stack = index
        elif element == FIRST_IFA_ELEMENT + 2 and (is_enterprises or template.clip < 0):
            template.clip = index
    for index in range(2, min(field_count, <uint32_t>MAX_FIELDS)):
        if (
            not is_ifa_template(template) and template.lengths[index - 2] == IFA_HEADERS_BYTES
            and template.lengths[index - 1] == VARIABLE and template.lengths[index] == VARIABLE
        ):
            template.headers, template.stack, template.clip = index - 2, index - 1, index


cdef inline bint has_record(const Cursor* body, const Template* template) noexcept nogil:
    """What is too short for a record is padding."""
    return body.fault == NO_FAULT and body.left >= template.least_bytes > 0


cdef inline bint take_record(Cursor* body, const Template* template, IfaRecord* record) noexcept nogil:
    """Returns whether it holds IFA 2.0. The template has at most MAX_FIELDS."""
    cdef Cursor field
    cdef int index
    record.headers = NULL
    for index in range(<int>template.field_count):
        field = take_field(body, template.lengths[index])
        if index == template.headers:
            record.headers = take(&field, IFA_HEADERS_BYTES)
        elif index == template.stack:
            record.stack = field
        elif index == template.clip:
            record.clip = field
    return (
        body.fault == NO_FAULT and is_ifa_template(template) and record.headers != NULL and record.headers[0] >> 4 == 2
    )


cdef inline int64_t exported_at_ns(const IfaRecord* record) noexcept nogil:
    """When the last switch stamped it, by that switch's clock."""
    cdef Layout layout
    if place_exported_hops(record, &layout) != OK or not layout.hop_count:
        return ABSENT
    return read_ifa_time_ns(record.stack.at + layout.record_at[layout.hop_count - 1])


cdef inline Verdict place_exported_hops(const IfaRecord* record, Layout* layout) noexcept nogil:
    """Fills in where the hops lie from the start of the stack, first hop first."""
    cdef Cursor stack = record.stack
    cdef const uint8_t* headers = record.headers
    cdef const uint8_t* hop
    cdef uint32_t count = 0, index
    layout.hop_count = layout.notes = 0
    if stack.captured < stack.left:
        return CUT_SHORT
    while not is_all_zero(stack):  # an element of fixed length is padded
        if stack.at[0] >> 4 != 1:
            layout.notes = 1 << IFA_UNKNOWN_NAMESPACE
            return OK
        hop = take(&stack, IFA_RECORD_BYTES)
        if hop == NULL or count == MAX_EXPORTED_HOPS:
            return BAD_IFA
        count += 1
    # No source gives the order within an export. The TTLs do, and failing those it is as in the packet.
    cdef bint oldest_first = headers[2] & IFA_TAIL_STAMPED
    if count and record.stack.at[3] != hop[3]:
        oldest_first = record.stack.at[3] > hop[3]
    for index in range(count):
        layout.record_at[index if oldest_first else count - 1 - index] = index * IFA_RECORD_BYTES
    layout.hop_count = count
    layout.path_complete = headers[7] < headers[3] and headers[6] != 0 and 8 * count >= headers[7]
    if count and not layout.path_complete:
        layout.notes = 1 << PATH_INCOMPLETE
    return OK
