# What go-back-N delivers under random loss, on average. docs/simulator.md derives it.

from libc.math cimport ceil, expm1

from hopsteer_sim.engines._engine cimport HPCC_CONTROL, MAX_BACKOFFS, Transport


cdef inline double share_after_cuts(double cut, double losses_per_timer) noexcept nogil:
    """The share x of the line rate at which cuts balance recovery: 2 cut x (e^(losses x) - 1) = 1 - x."""
    cdef double low = 0, high = 1, middle = 1
    for _ in range(30):
        middle = (low + high) / 2
        if 2 * cut * middle * expm1(min(losses_per_timer * middle, 50.0)) > 1 - middle:
            high = middle
        else:
            low = middle
    return max(0.01, middle)


cdef inline double sending_share(const Transport* transport, double loss, double packet_ns) noexcept nogil:
    """Of the line rate, between timeouts. HPCC wins a cut back within about a round trip."""
    if transport.control == HPCC_CONTROL:
        return 1
    return share_after_cuts(transport.nak_rate_cut, loss * transport.increase_every_ns / packet_ns)


cdef inline double timeouts_per_packet(double loss, double ack_loss, double message_packets) noexcept nogil:
    """After a loss, the NAK or the packet is lost again; or a message's last packet or last ACK is lost."""
    cdef double either = 1 - (1 - loss) * (1 - ack_loss)
    return (loss + 1 / message_packets) * either / (1 - either)


cdef inline double first_retry_ns(const Transport* transport, double outage_ns) noexcept nogil:
    """From the start of an outage to the first timeout after its end."""
    cdef double retry_ns = 0, wait_ns = transport.timeout_ns
    for _ in range(MAX_BACKOFFS):
        if retry_ns + wait_ns >= outage_ns:
            break
        retry_ns += wait_ns
        wait_ns *= 2
    return retry_ns + wait_ns * ceil((outage_ns - retry_ns) / wait_ns)
