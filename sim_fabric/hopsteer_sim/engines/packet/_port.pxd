# One directed link: the queue that feeds it, and what its far end holds of the packets that it brought.
#
# The shared buffer follows the HPCC authors' simulator. Each ingress port has a small reserve, then
# may use an eighth of what is free, and past that it is paused and fills its own headroom.

from libc.stdint cimport int32_t, int64_t, uint8_t

from hopsteer_sim.engines.packet._events cimport Event, Queue

cdef enum:
    RESERVED_BYTES = 4096
    RESUME_GAP_BYTES = 3072
    SHARE_BITS = 3

cdef struct Port:
    int64_t busy_until_ps, delay_ps
    double ps_per_byte
    Queue queue
    int64_t queue_bytes
    uint8_t wake_pending, paused, from_nic, to_nic, booked_acks
    int32_t first_ready, last_ready  # the senders waiting for a NIC's port, as slots plus one
    int64_t* free_bytes  # of the shared buffer at this end
    double ecn_min_bytes, ecn_max_bytes
    int64_t* far_free_bytes
    int64_t held_bytes, headroom_used_bytes, headroom_bytes, last_signal_ps
    bint pause_sent
    Event wake


cdef inline int64_t shared_bytes(const Port* ingress) noexcept nogil:
    return max(<int64_t>0, ingress.held_bytes - RESERVED_BYTES)


cdef inline int64_t allowance_bytes(const Port* ingress) noexcept nogil:
    return ingress.far_free_bytes[0] >> SHARE_BITS


cdef inline void hold(Port* ingress, int64_t change_bytes) noexcept nogil:
    cdef int64_t before_bytes = shared_bytes(ingress)
    ingress.held_bytes += change_bytes
    ingress.far_free_bytes[0] -= shared_bytes(ingress) - before_bytes


cdef inline bint admit_lossless(Port* ingress, int64_t size_bytes) noexcept nogil:
    if ingress.held_bytes + size_bytes - RESERVED_BYTES <= allowance_bytes(ingress):
        hold(ingress, size_bytes)
    elif ingress.headroom_used_bytes + size_bytes <= ingress.headroom_bytes:
        ingress.headroom_used_bytes += size_bytes
    else:
        return False
    return True


cdef inline void release_lossless(Port* ingress, int64_t size_bytes) noexcept nogil:
    cdef int64_t from_headroom_bytes = min(size_bytes, ingress.headroom_used_bytes)
    ingress.headroom_used_bytes -= from_headroom_bytes
    hold(ingress, from_headroom_bytes - size_bytes)


cdef inline bint should_pause(const Port* ingress) noexcept nogil:
    return ingress.headroom_used_bytes > 0 or shared_bytes(ingress) >= max(<int64_t>1, allowance_bytes(ingress))


cdef inline bint should_resume(const Port* ingress) noexcept nogil:
    cdef int64_t used_bytes = shared_bytes(ingress)
    return ingress.headroom_used_bytes == 0 and (
        used_bytes == 0 or used_bytes + RESUME_GAP_BYTES <= allowance_bytes(ingress)
    )


cdef inline bint admit_lossy(Port* egress, int64_t size_bytes) noexcept nogil:
    """Without PFC the same share bounds each egress queue, and the tail is dropped."""
    if egress.queue_bytes + size_bytes > egress.free_bytes[0] >> SHARE_BITS:
        return False
    egress.free_bytes[0] -= size_bytes
    return True


cdef inline double mark_chance(const Port* egress, double probability) noexcept nogil:
    if egress.queue_bytes > egress.ecn_max_bytes:
        return 1
    return probability * (egress.queue_bytes - egress.ecn_min_bytes) / (egress.ecn_max_bytes - egress.ecn_min_bytes)
