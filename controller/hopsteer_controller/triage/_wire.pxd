# The only way in which the triage reaches a message's bytes. After a fault, reads give nothing.

from libc.stdint cimport int64_t, uint8_t, uint64_t

cdef struct Reader:
    const uint8_t* at
    Py_ssize_t left
    bint is_broken


cdef inline uint64_t take_varint(Reader* reader) noexcept nogil:
    cdef uint64_t value = 0
    cdef Py_ssize_t count
    for count in range(min(reader.left, 10)):
        value |= <uint64_t>(reader.at[count] & 0x7F) << (7 * count)
        if reader.at[count] < 0x80:
            reader.at += count + 1
            reader.left -= count + 1
            return value
    reader.is_broken, reader.left = True, 0
    return 0


cdef inline int64_t unzigzag(uint64_t value) noexcept nogil:
    return <int64_t>(value >> 1) ^ -<int64_t>(value & 1)


cdef inline Reader take_bytes(Reader* reader, uint64_t count) noexcept nogil:
    if reader.is_broken or count > <uint64_t>reader.left:
        reader.is_broken, reader.left = True, 0
        return Reader(reader.at, 0, True)
    reader.at += count
    reader.left -= count
    return Reader(reader.at - count, count, False)


cdef inline Reader take_counted(Reader* reader) noexcept nogil:
    cdef uint64_t count = take_varint(reader)
    return take_bytes(reader, count)
