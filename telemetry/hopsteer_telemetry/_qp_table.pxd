cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hopsteer_telemetry._tally cimport PathTally, QpState
from hopsteer_telemetry.wire.packet cimport Packet


@cython.final
cdef class QpTable:
    cdef dict states
    cdef dict by_addresses
    cdef PyObject** slots  # borrowed from `states`
    cdef uint32_t slot_shift
    cdef Py_ssize_t max_queue_pairs
    cdef Py_ssize_t tally_count
    cdef bint sampled

    cdef int reset_slots(self) except -1
    cdef QpState find_or_add(self, const uint64_t* identity)
    cdef PathTally tally_for(self, QpState qp, const Packet* packet, bint echoed)
    cdef int pair_with_requests(self, QpState responder, uint32_t psn) except -1
    cdef int forget_idle(self, int64_t paths_before_ns, int64_t qps_before_ns) except -1


cdef inline uint64_t slot_of(const uint64_t* identity, uint32_t shift) noexcept nogil:
    cdef uint64_t mixed = (
        identity[0] * 0x9E3779B97F4A7C15ULL + identity[1] * 0xC2B2AE3D27D4EB4FULL
        + identity[2] * 0x165667B19E3779F9ULL + identity[3] * 0xD6E8FEB86659FD93ULL
    )
    # Addresses differ mostly in their last bytes, which load as the top bits, so fold those down.
    mixed += (identity[1] >> 32) * 0x85EBCA77C2B2AE63ULL + (identity[3] >> 32) * 0x27D4EB2F165667C5ULL
    return ((mixed ^ mixed >> 32) + identity[4]) * 0x9E3779B97F4A7C15ULL >> shift
