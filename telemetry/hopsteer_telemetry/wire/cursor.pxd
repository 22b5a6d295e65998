# The only way in which the parsers of exports reach a datagram's bytes. Each read is checked against both
# the length that its container claims and the bytes that a capture kept. After a fault, reads give nothing.

from libc.stdint cimport uint8_t, uint32_t

from hopsteer_telemetry.wire.packet cimport be16, be32

cdef enum Fault:
    NO_FAULT
    OVERRUN  # the sender's doing
    NOT_CAPTURED  # the snap length's

cdef struct Cursor:
    const uint8_t* at
    uint32_t left
    uint32_t captured  # never more than `left`
    Fault fault


cdef inline Cursor cursor_over(const uint8_t* data, uint32_t length, uint32_t captured) noexcept nogil:
    return Cursor(data, length, min(length, captured), NO_FAULT)


cdef inline Cursor take_part(Cursor* cursor, uint32_t count) noexcept nogil:
    """The next bytes as a cursor of their own. They need not all have been captured."""
    if cursor.fault == NO_FAULT and count > cursor.left:
        cursor.fault = OVERRUN
    if cursor.fault != NO_FAULT:
        return Cursor(cursor.at, 0, 0, cursor.fault)
    cdef Cursor part = cursor_over(cursor.at, count, cursor.captured)
    cursor.at += part.captured
    cursor.left -= count
    cursor.captured -= part.captured
    return part


cdef inline const uint8_t* take(Cursor* cursor, uint32_t count) noexcept nogil:
    """NULL if the bytes are not all there."""
    cdef Cursor part = take_part(cursor, count)
    if cursor.fault == NO_FAULT and part.captured < count:
        cursor.fault = NOT_CAPTURED
    return part.at if cursor.fault == NO_FAULT else NULL


cdef inline uint32_t take8(Cursor* cursor) noexcept nogil:
    cdef const uint8_t* field = take(cursor, 1)
    return 0 if field == NULL else field[0]


cdef inline uint32_t take16(Cursor* cursor) noexcept nogil:
    cdef const uint8_t* field = take(cursor, 2)
    return 0 if field == NULL else be16(field)


cdef inline uint32_t take32(Cursor* cursor) noexcept nogil:
    cdef const uint8_t* field = take(cursor, 4)
    return 0 if field == NULL else be32(field)


cdef inline bint is_all_zero(Cursor cursor) noexcept nogil:
    cdef uint32_t index
    for index in range(cursor.captured):
        if cursor.at[index]:
            return False
    return cursor.captured == cursor.left
