# cython: boundscheck=False, wraparound=False
"""Every link's figures, from every row. They follow the same rules as `Period`, with no object for a link."""

from libc.math cimport NAN
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint8_t, uint64_t

from hopsteer_controller.triage._flows cimport Flows
from hopsteer_controller.triage._index cimport LinkIndex
from hopsteer_controller.triage._memory cimport address_of, reserve, view_of
from hopsteer_controller.triage._records cimport *

from hopsteer_controller.triage.kinds import Figures
from hopsteer_proto.nic_links import nic_link
from hopsteer_telemetry import HopSummary, QpKey, QpSummary

# Three tiers for 262,144 GPUs have 1,572,864.
MAX_LINKS = 2_000_000
cdef int64_t LAPSE_SLACK_NS = 2_000_000_000


cdef inline int64_t whole(object value) except? -2:
    return -1 if value is None else value


cdef inline double figure(object value) except? -2:
    return <double>NAN if value is None else <double>value


cdef inline object known(int64_t value):
    return None if value < 0 else value


cdef inline object rounded(double value):
    return round(value) if value >= 0 else None


cdef inline uint64_t route_of(Sight* sight, uint64_t seed) noexcept:
    """Equal for two summaries of one QP if `QpSummary.path` is."""
    cdef int index
    for index in range(sight.hop_count):
        seed = mix(mix(seed, sight.hops[index].switch_id), sight.hops[index].egress_port)
        if sight.hops[index].switch_id < 0:
            seed = mix(seed, sight.path_id)
    return seed


cdef inline void drop_receivers_hop(Sight* sight) noexcept:
    """As `QpSummary.path` does."""
    cdef Hop* last = sight.hops + sight.hop_count - 1
    if sight.hop_count > 1 and last.egress_port < 0 and (last - 1).egress_port >= 0 and not last.max_queue_bytes >= 0:
        sight.hop_count -= 1


cdef class LinkColumns(LinkIndex):
    """`pace_ns` is the time between an agent's routine reports, or 0 if there is one in each period."""

    def __init__(self, *, queue_bytes=16_000, capacity=MAX_LINKS):
        LinkIndex.__init__(self, capacity)
        self.queue_bytes, self.shard_numbers, self.heard_count = queue_bytes, {}, 0
        self.flow_table = Flows(2 * capacity)
        self.flow_table.links = self.rows
        self.health_memory, self.heard_memory = reserve(capacity), reserve(capacity * sizeof(int32_t))
        self.health_codes = <uint8_t*>address_of(self.health_memory)
        self.heard = <int32_t*>address_of(self.heard_memory)

    @property
    def shed_flows(self):
        return self.flow_table.shed

    def flows(self):
        return self.flow_table.view()

    def healths(self):
        return view_of(self.health_memory, bytearray(1), self.count)

    def figures(self, Py_ssize_t row):
        cdef LinkRow* link = self.checked(row)
        return tuple.__new__(Figures, (
            link.place, known(link.far_switch_id), known(link.far_port),
            None if link.address < 0 else self.addresses[link.address],
            link.seen_ns, link.crossed_ns, link.queue_pairs, <double>link.rate_bps, rounded(link.throughput_bps),
            rounded(link.speed_bps), link.best_bps if link.best_bps > 0 else 0.0, rounded(link.mean_queue_bytes),
            rounded(link.max_queue_bytes), rounded(link.mean_delay_ns), rounded(link.max_delay_ns),
            known(link.stated), link.built_bps if link.built_bps >= 0 else None,
        ))

    def crossed_ns(self, link):
        cdef int32_t row = self.row_of(link)
        return 0 if row < 0 else self.rows[row].crossed_ns

    def note_stated(self, Py_ssize_t row, int32_t index, double built_bps):
        cdef LinkRow* link = self.checked(row)
        link.stated, link.built_bps = index, built_bps

    def note_seen(self, link, int64_t crossed_ns):
        """For a link that came by another way than a summary that was counted here."""
        cdef int32_t row = self.row_for(link)
        if row >= 0:
            self.rows[row].crossed_ns = max(crossed_ns, self.rows[row].crossed_ns)
            if not self.rows[row].is_heard:
                self.rows[row].is_heard, self.heard[self.heard_count] = True, row
                self.heard_count += 1

    def close(self, int64_t now_ns):
        cdef int32_t index
        for index in range(self.heard_count):
            self.rows[self.heard[index]].seen_ns, self.rows[self.heard[index]].is_heard = now_ns, False
        self.heard_count = 0
        self.flow_table.lapse(now_ns - 2 * self.pace_ns - LAPSE_SLACK_NS)

    def add(self, summary):
        cdef Sight sight
        cdef Counted counted
        cdef int index
        sight.src, sight.dst = self.number_for(summary.qp.src), self.number_for(summary.qp.dst)
        sight.dest_qp, sight.udp_sport, sight.path_id = summary.qp.dest_qp, summary.udp_sport, whole(summary.path_id)
        sight.last_ns, sight.span_ns = summary.last_ns, summary.last_ns - summary.first_ns
        sight.requests, sight.samples, sight.lost = summary.requests, summary.samples, summary.lost or 0
        sight.is_loss_known, sight.is_echoed = summary.lost is not None, summary.echoed
        sight.is_current, sight.is_complete = summary.current, summary.path_complete
        set_traffic(&sight, summary.packets, summary.acks, summary.psn_advance, summary.request_bytes)
        if sight.is_echoed:
            turn_forward(&sight, whole(summary.peer_qp))
        hops = summary.hops
        sight.hop_count = min(len(hops), MOST_HOPS)
        for index in range(sight.hop_count):
            hop = hops[index]
            sight.hops[index] = Hop(
                whole(hop[0]), whole(hop[1]), whole(hop[2]), whole(hop[9]),
                figure(hop[3]), figure(hop[4]), figure(hop[5]), figure(hop[6]), figure(hop[7]), figure(hop[8]),
            )
        self.count_sight(&sight, &counted)

    cdef int count_sight(self, Sight* sight, Counted* counted) except -1:
        """The `length` that it gives is 0 if there is no path, or no room for its links."""
        cdef int index
        cdef LinkRow* link
        cdef Flow* flow = NULL
        counted.length, counted.flow, counted.before.length = 0, NULL, 0
        if sight.src < 0 or sight.dst < 0:
            self.shed += 1
            return 0
        if not sight.hop_count:
            return 0
        drop_receivers_hop(sight)
        cdef uint64_t route = route_of(sight, self.seed)
        if sight.dest_qp != PROBE_QP:
            flow = self.flow_table.find(sight.src, sight.dst, sight.dest_qp)
        if flow != NULL:
            counted.before = flow[0]
        if flow != NULL and flow.route == route and flow.length == sight.hop_count + 1:
            counted.length = flow.length
            for index in range(flow.length):
                counted.rows[index] = flow.rows[index]
        else:
            self._name_path(sight, counted)
        if counted.length and sight.samples and sight.is_current and sight.dest_qp != PROBE_QP:
            self._follow(sight, counted, flow)
            if counted.flow != NULL:
                counted.flow.route = route
        for index in range(counted.length):
            link = self.rows + counted.rows[index]
            if sight.is_loss_known:
                add_to_total(&link.sent, sight.sent)
                add_to_total(&link.lost, sight.lost)
                link.is_unexported = True
            if not sight.samples:  # a sender's counters name a path without having seen it
                continue
            if self.hear(counted.rows[index], sight.last_ns):
                self._place(sight, counted, index)
            if index:
                self._add_hop(link, sight, sight.hops + index - 1)
            add_to_total(&link.samples, sight.samples)
            link.crossed_ns = max(link.crossed_ns, sight.last_ns)
        return 0

    cdef int _name_path(self, Sight* sight, Counted* counted) except -1:
        cdef int index
        cdef Hop* hop
        cdef tuple path = None
        counted.rows[0] = self.row_for(nic_link(self.addresses[sight.src], known(sight.hops[0].switch_id)))
        for index in range(sight.hop_count):
            hop = sight.hops + index
            if hop.switch_id >= 0 and hop.egress_port >= 0:
                counted.rows[index + 1] = self.row_at(hop.switch_id, hop.egress_port, True)
            else:
                path = path or spelled_path(sight, self.addresses[sight.dst])
                counted.rows[index + 1] = self.row_for(path[index])
        for index in range(sight.hop_count + 1):
            if counted.rows[index] < 0:
                return 0
        counted.length = sight.hop_count + 1
        return 0

    cdef void _follow(self, Sight* sight, Counted* counted, Flow* flow) noexcept:
        cdef int index
        if flow == NULL:
            flow = self.flow_table.add(sight.src, sight.dst, sight.dest_qp)
        if flow == NULL or (flow.length and sight.last_ns < flow.last_ns):
            return
        self.flow_table.weigh(flow, -1)
        flow.length, flow.is_cut_short = min(counted.length, FLOW_LINKS), not sight.is_complete
        flow.is_cut_short |= counted.length > FLOW_LINKS
        for index in range(flow.length):
            flow.rows[index] = counted.rows[index]
        flow.last_ns, flow.span_ms, flow.is_passed = sight.last_ns, max(sight.span_ns, 0) // 1_000_000, False
        flow.clean_packets = min(sight.requests, <int64_t>UINT32_MAX) if sight.is_loss_known and not sight.lost else 0
        flow.queue_pairs = sight.is_load
        if not sight.is_echoed:  # an echo has neither the QP's port nor its rate
            flow.udp_sport = sight.udp_sport
            if sight.rate_bps or not sight.is_load:
                flow.rate_bps = <int64_t>sight.rate_bps if sight.is_load else 0
        self.flow_table.weigh(flow, 1)
        counted.flow = flow

    cdef bint hear(self, int32_t row, int64_t time_ns) noexcept:
        """Returns whether the link's figures start afresh, which they do once in each pace."""
        cdef LinkRow* link = self.rows + row
        link.is_unexported = True
        if link.is_heard and link.window_ns:
            return False
        if not link.is_heard:
            link.is_heard, self.heard[self.heard_count] = True, row
            self.heard_count += 1
        if link.window_ns and self.pace_ns and time_ns - link.window_ns < self.pace_ns:
            return False
        link.window_ns, link.queue_weight, link.delay_weight = time_ns or 1, 0, 0
        link.mean_queue_bytes = link.max_queue_bytes = link.mean_delay_ns = link.max_delay_ns = NAN
        link.throughput_bps = NAN
        return True

    cdef int _place(self, Sight* sight, Counted* counted, int index) except -1:
        cdef int last = sight.hop_count
        cdef int32_t row = counted.rows[index]
        cdef int64_t far_switch_id = sight.hops[index].switch_id if index < last else -1
        cdef int64_t far_port = sight.hops[index].ingress_port if far_switch_id >= 0 else -1
        if not index:
            return self.set_place(row, FROM_NIC, far_switch_id, far_port, sight.src)
        if index == last and sight.is_complete:
            return self.set_place(row, TO_HOST, -1, -1, sight.dst)
        if sight.hops[index - 1].switch_id < 0:
            return 0
        cdef bint goes_up = 2 * index <= last or not sight.is_complete or far_switch_id < 0
        return self.set_place(row, UP if goes_up else DOWN, far_switch_id, far_port, -1)

    cdef inline void _add_hop(self, LinkRow* link, Sight* sight, Hop* hop) noexcept:
        add_to_mean(&link.mean_queue_bytes, &link.queue_weight, hop.mean_queue_bytes, sight.samples)
        add_to_mean(&link.mean_delay_ns, &link.delay_weight, hop.mean_delay_ns, sight.samples)
        raise_to(&link.max_queue_bytes, hop.max_queue_bytes)
        raise_to(&link.max_delay_ns, hop.max_delay_ns)
        add_to_total(&link.queued_samples, max(hop.queued_samples, 0))
        if sight.last_ns >= link.crossed_ns:
            link.speed_bps = hop.speed_bps
        if hop.throughput_bps >= 0 and (sight.last_ns >= link.crossed_ns or not link.throughput_bps >= 0):
            link.throughput_bps = hop.throughput_bps
        if hop.speed_bps > 0:
            raise_to(&link.best_bps, hop.speed_bps)
        elif sight.samples > 100 and not sight.lost and (
            backlog_bytes(hop.max_queue_bytes, hop.max_delay_ns, hop.speed_bps, sight.rate_bps) < self.queue_bytes
        ):
            raise_to(&link.best_bps, sight.rate_bps)


cdef tuple spelled_path(Sight* sight, str dst):
    """For hops that lack a switch or a port. The queue given to each keeps it from being taken for a receiver's."""
    hops = []
    for index in range(sight.hop_count):
        hops.append(HopSummary(known(sight.hops[index].switch_id), None, known(sight.hops[index].egress_port), 0))
    return QpSummary(QpKey("", dst, 0), 0, path_id=known(sight.path_id), hops=tuple(hops)).path
