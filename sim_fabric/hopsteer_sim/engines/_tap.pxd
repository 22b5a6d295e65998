cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from hopsteer_sim.engines._frames cimport Dialect, Trace


@cython.final
cdef class Tap:
    cdef Dialect dialect
    cdef object arrays
    cdef list buffers
    cdef int64_t[::1] nic_hosts
    cdef uint8_t[::1] listening
    cdef int64_t one_in
    cdef uint64_t random
    # What a stamp adds to a packet on the wire.
    cdef int32_t first_stamp_bytes, hop_stamp_bytes

    cdef int64_t packets_to_next_sample(self) noexcept
    cdef int record(self, const Trace* trace, int64_t time_ns) except -1
