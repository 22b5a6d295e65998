cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hopsteer_telemetry._hop_tally cimport HopTally
from hopsteer_telemetry._psn cimport PsnTracker
from hopsteer_telemetry.wire.packet cimport HopFormat, Packet

cdef struct Counts:
    int64_t packets, requests, request_bytes, psn_advance, lost, gaps, reordered, retransmitted
    int64_t acks, naks, cnps, ecn_marked, samples


@cython.final
cdef class QpState:
    cdef uint64_t identity[5]
    cdef PsnTracker tracker
    cdef PathTally current
    cdef int64_t last_ns
    cdef uint64_t drop_epoch
    cdef uint64_t responses
    cdef bint counts_loss
    cdef bint is_probe
    cdef int64_t peer_qp
    cdef object key
    cdef dict tallies


@cython.final
cdef class PathTally:
    cdef HopTally* hops
    cdef uint32_t hop_count
    cdef uint32_t udp_sport
    cdef int64_t path_id
    cdef HopFormat hop_format
    cdef bint path_complete, echoed, delay_spans_clocks
    cdef bint open
    cdef bint queued, was_queued  # in this summary, and in the one before
    cdef uint32_t lines  # a bit for each of the decoder's lines that holds it
    cdef int64_t opened_ns, waiting_since_ns
    cdef bint blind  # a gap fell among frames that the capture itself dropped
    cdef int64_t first_ns, last_ns, last_sample_ns
    cdef Counts counts
    cdef QpState qp

    cdef int take_path(self, const Packet* packet, bint echoed) except -1
    cdef object summarise(self, dict delay_floors)
