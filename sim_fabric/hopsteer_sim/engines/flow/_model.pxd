# How congestion control, queues and loss bend plain max-min sharing. docs/simulator.md states the model.

from libc.math cimport INFINITY, pow
from libc.stdint cimport int32_t, int64_t

from hopsteer_sim.engines._engine cimport DCQCN, HPCC_CONTROL, MAX_IN_FLIGHT, NO_CONTROL
from hopsteer_sim.engines._engine cimport LinkState, QueuePair, Transport
from hopsteer_sim.engines.flow._flow cimport Crossing, Flow, Load, Traffic
from hopsteer_sim.engines.flow._goodput cimport first_retry_ns, sending_share, timeouts_per_packet

cdef enum:
    RECOVERY_STEP_TIMERS = 5  # DCQCN's climb is followed in steps of this many increase timers

cdef struct Model:
    const Transport* transport
    const LinkState* links
    const int32_t* targets
    int32_t nic_count
    double wire_bytes  # of a full packet, with its share of the stamps
    # Fitted to the packet engine.
    double bottleneck_exponent, held_efficiency, mixed_efficiency


cdef inline bint from_nic(const Model* model, int32_t link) noexcept nogil:
    return model.targets[link ^ 1] < model.nic_count


cdef inline double line_gbps(const Model* model, const Flow* flow) noexcept nogil:
    return model.links[flow.crossings[0].link].gbps if flow.data_count else 0


cdef inline double queueing_ns(
    const Model* model, const Traffic* traffic, const Crossing* crossings, int32_t count
) noexcept nogil:
    """The longest wait. Queues that back up from one place drain together, so they do not add."""
    cdef double wait_ns = 0
    cdef int32_t at, link
    for at in range(count):
        link = crossings[at].link
        wait_ns = max(wait_ns, crossings[at].share * 8 * traffic.loads[link].queue_bytes / model.links[link].gbps)
    return wait_ns


cdef inline void list_used_links(const Model* model, Traffic* traffic) noexcept nogil:
    cdef int32_t index, at, link
    cdef Flow* flow
    cdef Load* load
    for index in range(traffic.used_count):
        load = &traffic.loads[traffic.used_links[index]]
        load.offered_gbps = load.gbps = load.queue_bytes = 0
        load.user_count = load.is_paused = load.has_mixed_senders = 0
    traffic.used_count = 0
    for index in range(traffic.active_count):
        flow = &traffic.flows[traffic.active[index]]
        for at in range(flow.data_count):
            link = flow.crossings[at].link
            if traffic.loads[link].user_count == 0:
                traffic.used_links[traffic.used_count] = link
                traffic.used_count += 1
            traffic.loads[link].user_count += 1


cdef inline bint is_paused(const Model* model, const Traffic* traffic, int32_t link) noexcept nogil:
    return model.links[link].stormed or traffic.loads[link].is_paused


cdef inline void spread_pauses(const Model* model, Traffic* traffic) noexcept nogil:
    """A flow that cannot drain fills every buffer behind it, unless HPCC's window stops it first."""
    cdef bint has_spread = model.transport.pfc and model.transport.control != HPCC_CONTROL, is_blocked
    cdef int32_t index, at, link
    cdef Flow* flow
    while has_spread:
        has_spread = False
        for index in range(traffic.active_count):
            flow, is_blocked = &traffic.flows[traffic.active[index]], False
            for at in range(flow.data_count - 1, -1, -1):
                link = flow.crossings[at].link
                if is_paused(model, traffic, link):
                    is_blocked = True
                elif is_blocked:
                    has_spread = traffic.loads[link].is_paused = True


cdef inline bint is_stopped(const Model* model, const Traffic* traffic, const Flow* flow) noexcept nogil:
    cdef int32_t at
    for at in range(flow.data_count + flow.ack_count):
        if is_paused(model, traffic, flow.crossings[at].link):
            return True
    return flow.dead_since_ns < INFINITY


cdef inline void follow_outage(const Model* model, Flow* flow, int64_t now_ns) noexcept nogil:
    """When a dead path heals, a sender that is still sending gets a NAK at once. Any other waits for a timeout."""
    cdef double outage_ns = now_ns - flow.dead_since_ns, sendable_bytes
    if flow.loss >= 1 or flow.ack_loss >= 1:
        flow.dead_since_ns, flow.resume_ns = min(flow.dead_since_ns, <double>now_ns), INFINITY
        return
    if flow.dead_since_ns < INFINITY and flow.resume_ns == INFINITY:
        sendable_bytes = min(flow.left_bytes, <double>MAX_IN_FLIGHT * model.transport.payload_bytes)
        flow.resume_ns = flow.dead_since_ns + first_retry_ns(model.transport, outage_ns)
        if model.transport.control != HPCC_CONTROL and outage_ns * line_gbps(model, flow) < 8 * sendable_bytes:
            flow.resume_ns = now_ns
    if flow.resume_ns <= now_ns:
        flow.dead_since_ns = flow.resume_ns = INFINITY


cdef inline double timeout_chance(const Model* model, const Flow* flow, const QueuePair* qp) noexcept nogil:
    return timeouts_per_packet(flow.loss, flow.ack_loss, 1 + qp.bytes // model.transport.payload_bytes)


cdef inline double resent_per_packet(const Model* model, const Flow* flow, double gbps) noexcept nogil:
    """Each loss wastes what was sent in the round trip until its NAK, and the packet after the gap."""
    return flow.loss / (1 - flow.loss) * (2 + flow.idle_round_trip_ns * gbps / (8 * model.wire_bytes))


cdef inline double most_gbps(const Model* model, Flow* flow, const QueuePair* qp, int64_t now_ns) noexcept nogil:
    """What the flow would send if it had its links to itself."""
    cdef double line = line_gbps(model, flow), gbps = line, packets
    if model.transport.control == DCQCN:
        flow.ceiling_gbps += line * 0.002 * (now_ns - flow.ceiling_ns) / model.transport.increase_every_ns
        gbps = flow.ceiling_gbps = min(line, flow.ceiling_gbps)
        flow.ceiling_ns = now_ns
    if flow.loss == 0 and flow.ack_loss == 0:
        return gbps
    gbps = min(gbps, line * sending_share(model.transport, flow.loss, 8 * model.wire_bytes / line))
    packets = 1 + resent_per_packet(model, flow, gbps)
    return 1 / (
        1 / gbps + timeout_chance(model, flow, qp) * model.transport.timeout_ns / (8 * model.wire_bytes * packets)
    )


cdef inline void set_demands(const Model* model, Traffic* traffic, const QueuePair* qps, int64_t now_ns) noexcept nogil:
    cdef int32_t index, at, link
    cdef Flow* flow
    cdef Load* load
    # For now `left_gbps` holds what senders would offer each link if only their own NICs held them back.
    for index in range(traffic.used_count):
        traffic.loads[traffic.used_links[index]].left_gbps = 0
    for index in range(traffic.active_count):
        flow = &traffic.flows[traffic.active[index]]
        follow_outage(model, flow, now_ns)
        flow.is_held = is_stopped(model, traffic, flow)
        flow.most_gbps = 0 if flow.is_held else most_gbps(model, flow, &qps[traffic.active[index]], now_ns)
        for at in range(0 if flow.is_held else flow.data_count):
            load = &traffic.loads[flow.crossings[at].link]
            load.offered_gbps += flow.most_gbps * flow.crossings[at].share
            load.has_mixed_senders |= traffic.loads[flow.crossings[0].link].user_count > 1
            load.left_gbps += (
                line_gbps(model, flow) * flow.crossings[at].share / traffic.loads[flow.crossings[0].link].user_count
            )
    for index in range(traffic.used_count):
        link = traffic.used_links[index]
        load = &traffic.loads[link]
        load.capacity_gbps = capacity_gbps(model, traffic, link)
        load.is_contended = load.left_gbps > 1.01 * model.links[link].gbps
        if load.is_contended:
            load.capacity_gbps *= model.mixed_efficiency if load.has_mixed_senders else model.held_efficiency


cdef inline bint set_weights(const Model* model, Traffic* traffic, double least_share) noexcept nogil:
    """Counts each flow's contended links that are at least this full. Returns whether a weight changed."""
    cdef int32_t index, at
    cdef Flow* flow
    cdef const Load* load
    cdef double bottlenecks, weight
    cdef bint has_changed = False
    for index in range(traffic.active_count):
        flow, bottlenecks = &traffic.flows[traffic.active[index]], 0
        for at in range(1, flow.data_count):
            load = &traffic.loads[flow.crossings[at].link]
            if load.is_contended and load.gbps >= least_share * load.capacity_gbps:
                bottlenecks += flow.crossings[at].share
        weight = pow(bottlenecks, -model.bottleneck_exponent) if bottlenecks > 1 else 1
        has_changed, flow.weight = has_changed or weight != flow.weight, weight
    return has_changed


cdef inline double capacity_gbps(const Model* model, const Traffic* traffic, int32_t link) noexcept nogil:
    """ACKs are taken to come back over the cables that their data crossed."""
    cdef double gbps = model.links[link].gbps
    cdef double opposite_gbps = min(traffic.loads[link ^ 1].offered_gbps, gbps)
    if model.transport.control == HPCC_CONTROL and not from_nic(model, link):
        gbps *= model.transport.target_utilisation
    return gbps - min(gbps / 2, opposite_gbps * model.transport.ack_bytes / model.wire_bytes)


cdef inline double standing_queue_bytes(const Model* model, int32_t link, double flows) noexcept nogil:
    """With PFC alone, each flow's ingress port holds an eighth of the buffer that they all leave free."""
    if model.transport.control == DCQCN:
        return model.transport.ecn_min_bytes * model.links[link].gbps / 100
    return model.transport.buffer_bytes * flows / (8 + flows) if model.transport.control == NO_CONTROL else 0


cdef inline bint settle(const Model* model, Traffic* traffic, Flow* flow) noexcept nogil:
    """Puts a queue where the flow is held back. Returns whether DCQCN is still speeding it up."""
    cdef double line = line_gbps(model, flow), step_gbps = line * 0.002 * RECOVERY_STEP_TIMERS
    cdef int32_t at
    cdef Load* load
    flow.bytes_per_ns = 0
    if flow.gbps == 0:
        return False
    flow.bytes_per_ns = flow.gbps / 8 * model.transport.payload_bytes / model.wire_bytes
    flow.bytes_per_ns /= 1 + resent_per_packet(model, flow, flow.gbps)
    # ACKs alone can fill the last few percent of a link, and that makes no standing queue.
    cdef bint is_slowed = flow.gbps < 0.97 * line / traffic.loads[flow.crossings[0].link].user_count
    for at in range(1, flow.data_count if is_slowed else 0):
        load = &traffic.loads[flow.crossings[at].link]
        if load.level * flow.weight <= flow.gbps * (1 + 1e-9):
            flow.is_held, flow.ceiling_gbps = True, min(flow.ceiling_gbps, flow.gbps + step_gbps)
            load.queue_bytes += flow.left_bytes / 4  # short flows cannot build a deep queue
            deepest_bytes = standing_queue_bytes(model, flow.crossings[at].link, load.user_count)
            load.queue_bytes = min(load.queue_bytes, deepest_bytes)
            if model.transport.control != NO_CONTROL:
                break
    return model.transport.control == DCQCN and flow.gbps == flow.ceiling_gbps < line
