from libc.stdint cimport int32_t, int64_t, uint8_t

from hopsteer_controller.triage._flows cimport Flows
from hopsteer_controller.triage._index cimport LinkIndex
from hopsteer_controller.triage._records cimport HEALTH_COUNT, MOST_HOPS, Flow, Hop, LinkRow, Sight

# What `count_sight` made of a summary.
cdef struct Counted:
    int length
    int32_t rows[MOST_HOPS + 1]
    # NULL if the summary did not become its QP's latest.
    Flow* flow
    # Its `length` is 0 if the QP is new.
    Flow before


cdef class LinkColumns(LinkIndex):
    cdef Flows flow_table
    cdef object health_memory, heard_memory
    cdef uint8_t* health_codes
    cdef int32_t* heard
    cdef int32_t heard_count
    cdef dict shard_numbers
    cdef double queue_bytes
    cdef public int64_t pace_ns

    cdef int count_sight(self, Sight* sight, Counted* counted) except -1
    cdef int _name_path(self, Sight* sight, Counted* counted) except -1
    cdef void _follow(self, Sight* sight, Counted* counted, Flow* flow) noexcept
    cdef int _place(self, Sight* sight, Counted* counted, int index) except -1
    cdef bint hear(self, int32_t row, int64_t time_ns) noexcept
    cdef void _add_hop(self, LinkRow* link, Sight* sight, Hop* hop) noexcept


cdef inline void add_to_mean(double* mean, double* weight, double value, double samples) noexcept nogil:
    if value >= 0 and samples > 0:
        mean[0] = (mean[0] * weight[0] + value * samples) / (weight[0] + samples) if weight[0] else value
        weight[0] += samples


cdef inline void raise_to(double* most, double value) noexcept nogil:
    if value >= 0 and not most[0] >= value:
        most[0] = value


cdef inline void add_to_total(int64_t* total, int64_t count) noexcept nogil:
    """It wraps, which only nonsense can make it do."""
    total[0] = <int64_t>(<unsigned long long>total[0] + <unsigned long long>count)
