# Links and switches: store and forward, with PFC or tail drop, ECN and stamps.

from libc.stdint cimport int32_t, int64_t, uint64_t

from hopsteer_sim.engines._engine cimport DCQCN, LinkState, Transport
from hopsteer_sim.engines._frames cimport MAX_LINKS, Stamp, Trace
from hopsteer_sim.engines._random cimport uniform
from hopsteer_sim.engines.packet._events cimport *
from hopsteer_sim.engines.packet._pool cimport Pool, give_back, take
from hopsteer_sim.engines.packet._port cimport *

cdef enum:
    MAX_BOOKED_ACKS = 8  # a pause cannot recall them, so PFC's headroom has room for this many

cdef struct Network:
    Port* ports
    LinkState* links
    Transport* transport
    uint64_t random
    int32_t hop_stamp_bytes
    Pool events, traces
    Wheel wheel


cdef inline Event* new_event(Network* net, Kind kind, int32_t slot) except NULL:
    cdef Event* event = <Event*>take(&net.events, sizeof(Event))
    event.kind, event.slot, event.trace, event.marked = kind, slot, NULL, False
    return event


cdef inline void discard(Network* net, Event* event) noexcept nogil:
    if event.trace != NULL:
        give_back(&net.traces, event.trace)
    give_back(&net.events, event)


cdef inline bint is_reply(const Event* packet) noexcept nogil:
    return packet.kind == ACK or packet.kind == NAK


cdef inline bint has_work(const Port* port) noexcept nogil:
    return not port.paused and (port.queue.head != NULL or port.first_ready)


cdef inline int wake(Network* net, Port* port, int64_t now_ps) except -1:
    """An idle link has no event. One is due only while something waits for it."""
    if not port.wake_pending and has_work(port):
        port.wake_pending = True
        schedule(&net.wheel, &port.wake, max(now_ps, port.busy_until_ps))
    return 0


cdef inline int transmit(Network* net, int32_t link, Event* packet, int64_t now_ps) except -1:
    cdef Port* port = &net.ports[link]
    cdef LinkState* state = &net.links[link]
    cdef Trace* trace = packet.trace
    now_ps = max(now_ps, packet.time_ps)
    if trace != NULL and not is_reply(packet) and trace.hop_count < MAX_LINKS:
        trace.hops[trace.hop_count] = Stamp(
            now_ps // 1000, port.queue_bytes, (now_ps - packet.time_ps) // 1000, state.sent_bytes, state.gbps, link
        )
        trace.hop_count += 1
        packet.wire_bytes += net.hop_stamp_bytes if trace.is_sample and not port.from_nic else 0
    port.busy_until_ps = now_ps + <int64_t>(packet.wire_bytes * port.ps_per_byte + 0.999)
    state.sent_bytes += packet.wire_bytes
    state.sent_packets += 1
    if state.loss and uniform(&net.random) < state.loss:
        state.lost_packets += 1
        discard(net, packet)
        return 0
    packet.link = link
    return schedule(&net.wheel, packet, port.busy_until_ps + port.delay_ps)


cdef inline int signal(Network* net, int32_t link, bint pause, int64_t now_ps) except -1:
    """A pause frame waits for the packet on the way back, and then crosses the cable."""
    cdef Port* port = &net.ports[link]
    cdef Event* frame = new_event(net, PAUSE if pause else RESUME, 0)
    port.pause_sent, frame.link = pause, link
    # A fault slows one direction only, and must not make the headroom too small for the other.
    cdef int64_t latest_ps = now_ps + <int64_t>(net.transport.payload_bytes * port.ps_per_byte)
    port.last_signal_ps = max(now_ps, min(net.ports[link ^ 1].busy_until_ps, latest_ps), port.last_signal_ps)
    return schedule(&net.wheel, frame, port.last_signal_ps + port.delay_ps)


cdef inline int forward(Network* net, int32_t link, Event* packet) except -1:
    """Sends or queues a packet that a switch has just received or a NIC has just made."""
    cdef Port* port = &net.ports[link]
    cdef Port* ingress
    cdef int64_t now_ps = packet.time_ps
    if port.busy_until_ps <= now_ps and not (port.wake_pending | port.paused):
        port.booked_acks = 0
        return transmit(net, link, packet, now_ps)
    # An ACK that would be next anyway is booked in now, which saves an event. A NIC sends them before its
    # data, but in switches they wait in line, since they share its traffic class.
    if is_reply(packet) and port.queue.head == NULL and not port.paused and port.booked_acks < MAX_BOOKED_ACKS:
        port.booked_acks += 1
        return transmit(net, link, packet, port.busy_until_ps)
    if not port.from_nic:
        ingress = &net.ports[packet.link]
        if not (
            admit_lossless(ingress, packet.wire_bytes) if net.transport.pfc else admit_lossy(port, packet.wire_bytes)
        ):
            net.links[link].overflow_packets += 1
            discard(net, packet)
            return 0
        if net.transport.pfc and not ingress.pause_sent and should_pause(ingress):
            signal(net, packet.link, True, now_ps)
    port.queue_bytes += packet.wire_bytes
    enqueue(&port.queue, packet)
    return wake(net, port, now_ps)


cdef inline Event* leave_queue(Network* net, Port* port, int64_t now_ps) except NULL:
    cdef Event* packet = dequeue(&port.queue)
    cdef Port* ingress
    port.queue_bytes -= packet.wire_bytes
    if port.from_nic:
        return packet
    if net.transport.pfc:
        ingress = &net.ports[packet.link]
        release_lossless(ingress, packet.wire_bytes)
        if ingress.pause_sent and should_resume(ingress):
            signal(net, packet.link, False, now_ps)
    else:
        port.free_bytes[0] += packet.wire_bytes
    if net.transport.control == DCQCN and port.queue_bytes > port.ecn_min_bytes and packet.kind == DATA:
        packet.marked |= uniform(&net.random) < mark_chance(port, net.transport.ecn_probability)
    return packet
