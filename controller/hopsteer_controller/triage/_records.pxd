# The records that the triage's parts share. Integers are -1 and figures NaN where nothing is known.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    MOST_HOPS = 64
    # Five tiers of switches make paths of ten links. A QP weighs only on this many of a longer one.
    FLOW_LINKS = 10
    PROBE_QP = 0xFFFFFE

# As in kinds.py.
cdef enum:
    NOWHERE, FROM_NIC, TO_HOST, UP, DOWN
cdef enum:
    UNKNOWN, HEALTHY, CONGESTED, HEALTH_COUNT = 5

# A link is on three chains: with those out of its switch, those into the next, and those of its NIC.
cdef enum:
    OUT_OF, INTO, AT_NIC

cdef struct Hop:
    int64_t switch_id, ingress_port, egress_port, queued_samples
    double max_queue_bytes, mean_queue_bytes, max_delay_ns, mean_delay_ns, speed_bps, throughput_bps

# One summary, from the QP's sender to its receiver even if it was echoed.
cdef struct Sight:
    int32_t src, dst
    uint32_t dest_qp, udp_sport
    int64_t span_ns, last_ns, requests, samples, lost, sent, path_id
    double rate_bps
    bint is_loss_known, is_current, is_complete, is_echoed, is_load
    int hop_count
    Hop hops[MOST_HOPS]

# What each period's sweep reads comes first, to share a cache line.
cdef struct LinkRow:
    int64_t seen_ns, swamped_ns
    uint8_t place, is_heard, is_tended, is_unexported
    int32_t queue_pairs
    int64_t rate_bps, crossed_ns, window_ns
    int64_t samples, queued_samples, sent, lost
    double mean_queue_bytes, max_queue_bytes, mean_delay_ns, max_delay_ns, queue_weight, delay_weight
    double throughput_bps, speed_bps, best_bps, built_bps
    int64_t switch_id, egress_port, far_switch_id, far_port, since_ns
    int32_t address, stated, placed_revision, next_alike
    int32_t chains[4]

# A QP's latest path and row. If it `is_rollup`, it is all the QPs that one shard has on one link.
cdef struct Flow:
    int32_t src, dst
    uint32_t dest_qp
    int32_t next_alike
    int64_t last_ns, rate_bps
    uint64_t route
    uint32_t span_ms, clean_packets
    int32_t queue_pairs
    uint16_t udp_sport
    uint8_t length, is_rollup, is_cut_short, is_passed
    uint8_t spare[6]
    int32_t rows[FLOW_LINKS]


cdef inline uint64_t mix(uint64_t state, uint64_t value) noexcept nogil:
    """The finaliser of SplitMix64."""
    state = (state ^ value) + 0x9E3779B97F4A7C15ULL
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL
    return state ^ (state >> 31)


cdef inline double backlog_bytes(double queue_bytes, double delay_ns, double speed_bps, double rate_bps) noexcept nogil:
    """As `HopSummary.mean_backlog_bytes`, but 0 where that is None."""
    cdef double depth_bytes = queue_bytes if queue_bytes >= 0 else 0
    if not delay_ns >= 0 or (not speed_bps >= 0 and queue_bytes >= 0):
        return depth_bytes
    return max((delay_ns - 2000) * (speed_bps if speed_bps > 0 else rate_bps) / 8e9, depth_bytes)


cdef inline void set_traffic(
    Sight* sight, int64_t packets, int64_t acks, double psn_advance, double request_bytes
) noexcept nogil:
    """As `QpSummary.rate_bps`, `LinkLoad.add_traffic` and `Delivery.sent` have it."""
    sight.rate_bps = 0
    if sight.span_ns > 0 and sight.requests:
        # The bound is above any NIC, and keeps the sum over every QP within 63 bits.
        sight.rate_bps = min(psn_advance * request_bytes / sight.requests * 8e9 / sight.span_ns, 4e12)
    sight.is_load = sight.dest_qp != PROBE_QP and (sight.requests or acks < packets or not packets)
    sight.sent = sight.requests + (sight.lost if packets or not sight.requests else 0)


cdef inline void turn_forward(Sight* sight, int64_t peer_qp) noexcept nogil:
    """As `QpSummary.as_forward`."""
    sight.src, sight.dst, sight.dest_qp = sight.dst, sight.src, max(peer_qp, 0)
    sight.requests = sight.lost = 0
    sight.is_loss_known = False
    set_traffic(sight, 0, 0, 0, 0)
