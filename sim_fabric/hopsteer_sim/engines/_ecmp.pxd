cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t

from hopsteer_topology._routes cimport Routes

cdef enum:
    MAX_LINKS = 32  # in one path

# What switches can hash. `src` and `dst` are NICs.
cdef struct Header:
    int32_t src, dst, udp_sport, dest_qp


@cython.final
cdef class Ecmp:
    cdef readonly Routes routes
    cdef int32_t[::1] choices
    cdef uint64_t seed
    cdef bint hashes_qp_number

    cdef int32_t walk(self, Header header, int32_t* path) except -1
    cdef Header checked(self, int64_t src, int64_t dst, int32_t udp_sport, int32_t dest_qp) except *
