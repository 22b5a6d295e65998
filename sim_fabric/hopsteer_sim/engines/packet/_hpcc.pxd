# HPCC (SIGCOMM 2019), with its authors' run settings: no additive stages, and a reaction to every ACK.

from libc.stdint cimport int32_t, int64_t

from hopsteer_sim.engines._frames cimport Stamp, Trace
from hopsteer_sim.engines.packet._dcqcn cimport least_share

cdef struct Hpcc:
    double reference_share, utilisation
    int64_t update_after_psn
    Trace* last


cdef inline double react(Hpcc* state, const Trace* trace, double round_trip_ns, double target) noexcept nogil:
    """Returns the new rate, as a share of the line rate."""
    cdef const Stamp* hop
    cdef const Stamp* before
    cdef double worst = 0, worst_span_ns = 0, load, span_ns
    cdef int32_t index
    for index in range(1, min(trace.hop_count, state.last.hop_count)):
        hop = &trace.hops[index]
        before = &state.last.hops[index]
        span_ns = hop.time_ns - before.time_ns
        load = min(hop.queue_bytes, before.queue_bytes) / round_trip_ns
        # Two ports' counters cannot be subtracted, so after a change of path only the queue counts.
        if hop.link == before.link and span_ns > 0:
            load += (hop.tx_bytes - before.tx_bytes) / span_ns
        load *= 8.0 / hop.gbps
        if load > worst:
            worst, worst_span_ns = load, min(max(span_ns, 0.0), round_trip_ns)
    state.utilisation += (worst - state.utilisation) * worst_span_ns / round_trip_ns
    return min(1.0, max(least_share(), state.reference_share * target / state.utilisation + 0.0004))
