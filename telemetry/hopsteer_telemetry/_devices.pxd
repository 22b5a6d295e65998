cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from hopsteer_telemetry.wire.packet cimport Layout, Options, PlainHop


@cython.final
cdef class Switch:
    cdef int64_t switch_id, cell_bytes
    cdef bint queue_words
    cdef dict ports, interfaces, drop_kinds
    cdef str chip


@cython.final
cdef class Switches:
    cdef dict by_id, by_address
    cdef Switch unlisted
    cdef uint64_t unmapped_ports

    cdef Switch with_id(self, int64_t switch_id)
    cdef int64_t mapped(self, dict numbers, int64_t number) except? -1
    cdef int restate_ifa(self, const uint8_t* data, Layout* layout, PlainHop* hops) except -1
