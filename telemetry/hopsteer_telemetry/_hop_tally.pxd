# Running figures for one hop of one QP's path.

from libc.stdint cimport INT64_MAX, int64_t

from hopsteer_telemetry.wire.packet cimport ABSENT, Hop, Packet

cdef struct Series:
    int64_t count
    int64_t lowest
    int64_t highest
    double total

cdef struct HopTally:
    int64_t switch_id
    int64_t egress_port
    int64_t ingress_port
    int64_t speed_bps
    Series queue_bytes
    Series delay_ns
    int64_t last_time_ns
    int64_t last_tx_bytes
    double sent_bytes
    double sent_in_ns


cdef inline void clear_figures(HopTally* tally) noexcept nogil:
    tally.queue_bytes = tally.delay_ns = Series(0, INT64_MAX, ABSENT, 0)
    tally.sent_bytes = tally.sent_in_ns = 0


cdef inline void start_tally(HopTally* tally, const Hop* hop) noexcept nogil:
    tally.switch_id, tally.egress_port, tally.ingress_port = hop.switch_id, hop.egress_port, hop.ingress_port
    tally.speed_bps = tally.last_time_ns = tally.last_tx_bytes = ABSENT
    clear_figures(tally)


cdef inline void add_value(Series* series, int64_t value) noexcept nogil:
    if value != ABSENT:
        series.count += 1
        series.total += value
        series.lowest = min(series.lowest, value)
        series.highest = max(series.highest, value)


cdef inline void add_throughput(
    HopTally* tally, const Hop* hop, const Packet* packet, int64_t since_last_ns
) noexcept nogil:
    """Counts the bytes that the link sent between two samples, unless a counter may have gone right round."""
    cdef int64_t span_ns, sent_bytes
    cdef double bytes_per_ns = hop.speed_bps * 0.125e-9
    if tally.last_time_ns != ABSENT and 2 * since_last_ns < packet.time_wrap_ns:
        span_ns = hop.time_ns - tally.last_time_ns
        span_ns += packet.time_wrap_ns if span_ns < 0 else 0
        sent_bytes = (hop.tx_bytes - tally.last_tx_bytes) & (packet.tx_wrap_bytes - 1)
        # A link cannot outrun its speed, so a larger step is a counter reset. The slack is for
        # the packet on the wire and for the counter's coarse unit.
        if (
            2 * span_ns < packet.time_wrap_ns
            and span_ns * bytes_per_ns < packet.tx_wrap_bytes
            and sent_bytes <= span_ns * bytes_per_ns + 16384
        ):
            tally.sent_bytes += sent_bytes
            tally.sent_in_ns += span_ns
    tally.last_time_ns, tally.last_tx_bytes = hop.time_ns, hop.tx_bytes


cdef inline void add_hop(HopTally* tally, const Hop* hop, const Packet* packet, int64_t since_last_ns) noexcept nogil:
    add_value(&tally.queue_bytes, hop.queue_bytes)
    add_value(&tally.delay_ns, hop.delay_ns)
    if hop.speed_bps != ABSENT:
        tally.speed_bps = hop.speed_bps
        if hop.tx_bytes != ABSENT and hop.time_ns != ABSENT:
            add_throughput(tally, hop, packet, since_last_ns)
