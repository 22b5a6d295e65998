cimport cython
from libc.stdint cimport int64_t, uint32_t

from hopsteer_telemetry._tally cimport PathTally, QpState
from hopsteer_telemetry.wire.packet cimport Options, Packet


@cython.final
cdef class QpTable:
    cdef dict states
    cdef dict by_addresses
    cdef Py_ssize_t max_queue_pairs
    cdef Py_ssize_t tally_count
    cdef bint sampled, samples_probes

    cdef QpState find_or_add(self, const Packet* packet)
    cdef PathTally tally_for(self, QpState qp, const Options* options, const Packet* packet, bint echoed)
    cdef int pair_with_requests(self, QpState responder, uint32_t psn) except -1
    cdef int forget_idle(self, int64_t paths_before_ns, int64_t qps_before_ns) except -1
