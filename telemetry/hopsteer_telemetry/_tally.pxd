cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hopsteer_telemetry._hop_tally cimport HopTally
from hopsteer_telemetry._psn cimport PsnTracker
from hopsteer_telemetry.wire.packet cimport HopFormat, Options, Packet

cdef struct Counts:
    int64_t packets, requests, request_bytes, psn_advance, ecn_marked, samples
    int64_t lost, gaps, queued_gaps, reordered, retransmitted, acks, naks, cnps
    int64_t stretch_psns
    double stretch_rates  # each stretch's PSNs per nanosecond, times its PSNs


@cython.final
cdef class QpState:
    cdef PathTally current
    cdef int64_t last_ns
    cdef uint32_t queue_history  # a bit for each recent sample that met a queue, the latest lowest
    cdef uint64_t drop_epoch
    cdef PsnTracker tracker
    cdef uint64_t responses
    cdef bint counts_loss
    cdef bint is_probe
    cdef int64_t peer_qp
    cdef object key
    cdef dict tallies
    cdef dict debtors  # tallies with loss that a late packet could still take back, the latest last
    cdef PathTally last_forgiven


# In both classes, what every packet touches comes first, to share a cache line.
@cython.final
cdef class PathTally:
    cdef QpState qp
    cdef HopTally* hops
    cdef uint32_t hop_count
    cdef bint open, echoed, delay_spans_clocks
    cdef int64_t last_ns, last_sample_ns
    cdef Counts counts
    cdef uint32_t udp_sport
    cdef int64_t path_id
    cdef HopFormat hop_format
    cdef bint path_complete
    cdef bint queued, was_queued  # in this summary, and in the one before
    cdef bint blind  # a gap fell among frames that the capture itself dropped
    cdef uint32_t lines  # a bit for each of the decoder's lines that holds it
    cdef int64_t first_ns, opened_ns, waiting_since_ns
    cdef int64_t debt
    cdef int64_t stretch_start_ns
    cdef uint32_t stretch_start_psn

    cdef int take_path(self, const Packet* packet) except -1
    cdef int add_loss(self, int64_t psns) except -1
    cdef object summarise(self, const Options* options, dict delay_floors)
