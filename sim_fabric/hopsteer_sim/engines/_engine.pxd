from libc.stdint cimport int32_t, int64_t, uint64_t

from hopsteer_sim.engines._ecmp cimport Ecmp, Header
from hopsteer_sim.engines._tap cimport Tap

cdef enum:
    NOT_FINISHED = -1
    MAX_IN_FLIGHT = 16384  # packets; it stands for the depth of the send queue
    MAX_BACKOFFS = 6

cdef enum CongestionControl:
    NO_CONTROL
    DCQCN
    HPCC_CONTROL

# Both tables are shown to Python as they lie: keep them in step with the types in _engine.pyx.
cdef struct QueuePair:
    int64_t src, dst, number, udp_sport, ack_udp_sport
    int64_t group, bytes, start_ns, finish_ns  # of the latest message
    int64_t busy_ns, delivered_bytes, sent_packets, resent_packets, naks, timeouts

cdef struct LinkState:
    double gbps, delay_ns, loss
    int64_t stormed, sent_bytes, sent_packets, lost_packets, overflow_packets
    # A NIC's counters are those of the link out of its port.
    int64_t pauses, data_packets, naks, timeouts

cdef struct Transport:
    CongestionControl control
    int32_t payload_bytes, header_bytes, ack_bytes
    bint pfc, sprays
    double timeout_ns, nak_rate_cut, increase_every_ns, target_utilisation
    double ecn_min_bytes, ecn_max_bytes, ecn_probability  # at 100 Gb/s
    int64_t buffer_bytes


cdef class Engine:
    cdef readonly int64_t now_ns
    cdef readonly Ecmp ecmp
    cdef Tap tap
    cdef Transport transport
    cdef uint64_t random
    cdef int32_t nic_count, link_count, qp_count, qp_capacity
    cdef int32_t[::1] targets
    cdef LinkState* link_states
    cdef QueuePair* qps
    cdef int64_t connections
    cdef list free_slots, finished_groups
    cdef dict messages_left
    cdef object link_array

    cdef double one_way_ns(self, Header header, int32_t size_bytes, bint idle) except -1
    cdef int finish_message(self, int32_t slot, int64_t time_ns) except -1
    cdef int32_t checked(self, Py_ssize_t slot) except -1
    cdef int grow(self, int32_t old_capacity) except -1
    cdef int on_connect(self, int32_t slot) except -1
    cdef int on_reroute(self, int32_t slot) except -1
    cdef int on_post(self, int32_t slot) except -1
    cdef int on_link_change(self, int32_t link) except -1
    cdef int on_probe(self, Header header, int32_t psn) except -1
    cdef double wait_ns(self, const int32_t* path, int32_t length) except -1


cdef inline Header data_header(const QueuePair* qp) noexcept nogil:
    return Header(qp.src, qp.dst, qp.udp_sport, qp.number)


cdef inline Header ack_header(const QueuePair* qp) noexcept nogil:
    return Header(qp.dst, qp.src, qp.ack_udp_sport, qp.number)
