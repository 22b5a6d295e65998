# Weighted max-min sharing, by progressive filling.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from hopsteer_sim.engines._heap cimport Heap, heap_pop, heap_push, least_key
from hopsteer_sim.engines._memory cimport resized
from hopsteer_sim.engines.flow._flow cimport Crossing, Flow, Load, Traffic

cdef struct Solver:
    Heap limits  # links, and as ~slot the flows' own limits, by the level at which each is met
    int32_t* users
    Py_ssize_t user_capacity


cdef inline int list_users(Solver* solver, Traffic* traffic) except -1:
    """`user_count` must be set for each used link."""
    cdef Py_ssize_t total = 0
    cdef int32_t index, at
    cdef Load* load
    cdef Flow* flow
    for index in range(traffic.used_count):
        load = &traffic.loads[traffic.used_links[index]]
        total += load.user_count
        load.gbps = 0
        load.first_user, load.left_gbps, load.weight, load.level = total, load.capacity_gbps, 0, INFINITY
    if total > solver.user_capacity:
        solver.users = <int32_t*>resized(solver.users, solver.user_capacity, 2 * total, sizeof(int32_t))
        solver.user_capacity = 2 * total
    for index in range(traffic.active_count):
        flow = &traffic.flows[traffic.active[index]]
        for at in range(flow.data_count):
            load = &traffic.loads[flow.crossings[at].link]
            load.first_user -= 1
            load.weight += flow.weight * flow.crossings[at].share
            solver.users[load.first_user] = traffic.active[index]
    return 0


cdef inline int32_t fix(Traffic* traffic, Flow* flow, double gbps) noexcept nogil:
    """Returns how many flows that fixed."""
    cdef Load* load
    cdef int32_t at
    if flow.is_fixed:
        return 0
    flow.is_fixed, flow.gbps = True, gbps
    for at in range(flow.data_count):
        load = &traffic.loads[flow.crossings[at].link]
        load.left_gbps -= gbps * flow.crossings[at].share
        load.gbps += gbps * flow.crossings[at].share
        load.weight -= flow.weight * flow.crossings[at].share
    return 1


cdef inline double full_at(const Load* load) noexcept nogil:
    return max(0.0, load.left_gbps) / load.weight if load.weight > 1e-9 else INFINITY


cdef inline int block_upstream(
    Solver* solver, Traffic* traffic, const Flow* flow, int32_t link, double level
) except -1:
    """With PFC alone, a queue pauses the links that feed it, and all their flows then wait in one line."""
    cdef int32_t at = 1
    while link != flow.crossings[0].link and flow.crossings[at].link != link:
        if traffic.loads[flow.crossings[at].link].level == INFINITY:
            traffic.loads[flow.crossings[at].link].level = level
            heap_push(&solver.limits, level, flow.crossings[at].link)
        at += 1
    return 0


cdef inline int share_links(Solver* solver, Traffic* traffic, bint blocks_upstream) except -1:
    """Sets each flow's `gbps`, and each link's `gbps` and the `level` at which it filled."""
    cdef int32_t index, left = traffic.active_count
    cdef Py_ssize_t limit
    cdef double level
    cdef Flow* flow
    cdef Load* load
    list_users(solver, traffic)
    solver.limits.count = 0
    for index in range(traffic.active_count):
        flow = &traffic.flows[traffic.active[index]]
        flow.is_fixed = False
        heap_push(&solver.limits, flow.most_gbps / flow.weight, ~<Py_ssize_t>traffic.active[index])
    for index in range(traffic.used_count):
        load = &traffic.loads[traffic.used_links[index]]
        if load.offered_gbps > load.capacity_gbps:
            heap_push(&solver.limits, full_at(load), traffic.used_links[index])
    while left:
        level, limit = least_key(&solver.limits), heap_pop(&solver.limits)
        if limit < 0:
            left -= fix(traffic, &traffic.flows[~limit], traffic.flows[~limit].most_gbps)
            continue
        load = &traffic.loads[limit]
        # Fixing other flows may have left it more room, which only ever grows.
        if full_at(load) > level and load.level > level:
            if load.weight > 1e-9 and load.level == INFINITY:
                heap_push(&solver.limits, full_at(load), limit)
            continue
        load.level = min(level, load.level)
        for index in range(load.first_user, load.first_user + load.user_count):
            flow = &traffic.flows[solver.users[index]]
            if blocks_upstream and load.is_contended and not flow.is_fixed:
                block_upstream(solver, traffic, flow, limit, level)
            left -= fix(traffic, flow, level * flow.weight)
    return 0
