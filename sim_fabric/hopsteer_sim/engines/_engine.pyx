"""What the engines share: the tables of QPs and links, and the calls that change them."""

from cpython.buffer cimport PyBUF_READ
from cpython.mem cimport PyMem_Free
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from hopsteer_sim.engines._ecmp cimport MAX_LINKS
from hopsteer_sim.engines._frames cimport PROBE_QP
from hopsteer_sim.engines._memory cimport resized

import numpy as np

from hopsteer_runtime.errors import BadInputError

MAX_QUEUE_PAIRS = 1 << 22

cdef object QP_TYPE = np.dtype([(name, np.int64) for name in (
    "src dst number udp_sport ack_udp_sport group bytes start_ns finish_ns"
    " busy_ns delivered_bytes sent_packets resent_packets naks timeouts"
).split()])
cdef object LINK_TYPE = np.dtype(
    [(name, np.float64) for name in ("gbps", "delay_ns", "loss")] + [(name, np.int64) for name in (
        "stormed sent_bytes sent_packets lost_packets overflow_packets pauses data_packets naks timeouts"
    ).split()]
)
assert (QP_TYPE.itemsize, LINK_TYPE.itemsize) == (sizeof(QueuePair), sizeof(LinkState))

# The sizes of the HPCC authors' simulator: the header of a data packet, and an ACK.
cdef dict CONTROLS = {"none": (NO_CONTROL, 48, 60), "dcqcn": (DCQCN, 48, 60), "hpcc": (HPCC_CONTROL, 90, 88)}

cdef enum:
    FIRST_QP_NUMBER = 256


cdef class Engine:
    """A QP has a slot, and carries one message at a time. A run stops when a group's last message ends."""

    def __cinit__(self, fabric, transport, switches, Ecmp ecmp not None, Tap tap, *, uint64_t seed, bint sprays):
        self.ecmp, self.tap, self.random = ecmp, tap, seed
        self.nic_count, self.link_count, self.targets = fabric.nic_count, fabric.link_count, ecmp.routes.targets
        self.link_array = np.zeros(fabric.link_count, dtype=LINK_TYPE)
        self.link_array["gbps"], self.link_array["delay_ns"] = fabric.link_gbps, fabric.link_delays_us * 1000
        cdef uint8_t[::1] link_bytes = self.link_array.view(np.uint8)
        self.link_states = <LinkState*>&link_bytes[0]
        self.free_slots, self.finished_groups, self.messages_left = [], [], {}
        control, header_bytes, ack_bytes = CONTROLS[transport.congestion_control]
        self.transport = Transport(
            control, transport.payload_bytes, header_bytes, ack_bytes, switches.pfc, sprays,
            transport.timeout_ms * 1e6, transport.nak_rate_cut, transport.increase_timer_us * 1e3,
            transport.target_utilisation, switches.ecn_min_bytes, switches.ecn_max_bytes, switches.ecn_probability,
            switches.buffer_mib * 2**20,
        )
        self.qps = <QueuePair*>resized(NULL, 0, 0, sizeof(QueuePair))

    def __dealloc__(self):
        PyMem_Free(self.qps)

    def queue_pairs(self, slots):
        """A copy of these slots' rows."""
        memory = PyMemoryView_FromMemory(<char*>self.qps, self.qp_count * sizeof(QueuePair), PyBUF_READ)
        return np.frombuffer(memory, dtype=QP_TYPE).take(slots)

    @property
    def links(self):
        """A row for each link, kept up to date."""
        rows = self.link_array.view()
        rows.flags.writeable = False
        return rows

    def connect(self, const int64_t[:] src, const int64_t[:] dst, const int64_t[:] ports, const int64_t[:] ack_ports):
        cdef int64_t[::1] slots = np.empty(len(src), dtype=np.int64)
        cdef Py_ssize_t index, needed = self.qp_count + len(src) - len(self.free_slots)
        cdef int32_t old_capacity = self.qp_capacity
        cdef QueuePair blank = QueuePair(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
        if needed > MAX_QUEUE_PAIRS:
            raise BadInputError(f"the workload needs more than {MAX_QUEUE_PAIRS:,} QPs at once, which is the limit")
        if needed > self.qp_capacity:
            self.qp_capacity = max(needed, 2 * old_capacity)
            self.qps = <QueuePair*>resized(self.qps, old_capacity, self.qp_capacity, sizeof(QueuePair))
            self.grow(old_capacity)
        for index in range(len(src)):
            self.ecmp.checked(src[index], dst[index], 0, 0)
            slots[index] = self.free_slots.pop() if self.free_slots else self.qp_count
            self.qp_count += slots[index] == self.qp_count
            blank.src, blank.dst = src[index], dst[index]
            blank.udp_sport, blank.ack_udp_sport = ports[index], ack_ports[index]
            blank.number = FIRST_QP_NUMBER + self.connections % (PROBE_QP - FIRST_QP_NUMBER)
            self.connections += 1
            self.qps[slots[index]] = blank
            self.on_connect(slots[index])
        return np.asarray(slots)

    def disconnect(self, const int64_t[:] slots):
        """Frees slots whose messages have finished."""
        for index in range(len(slots)):
            self.free_slots.append(self.checked(slots[index]))

    def post(self, const int64_t[:] slots, const int64_t[:] sizes_bytes, const int64_t[:] starts_ns, int64_t group=-1):
        cdef QueuePair* qp
        cdef Py_ssize_t index
        if group >= 0:
            self.messages_left[group] = self.messages_left.get(group, 0) + len(slots)
        for index in range(len(slots)):
            qp = &self.qps[self.checked(slots[index])]
            if qp.finish_ns == NOT_FINISHED or sizes_bytes[index] < 1 or starts_ns[index] < self.now_ns:
                raise ValueError(f"slot {slots[index]} is busy, or its message is empty or starts in the past")
            qp.group, qp.bytes, qp.start_ns, qp.finish_ns = group, sizes_bytes[index], starts_ns[index], NOT_FINISHED
            self.on_post(slots[index])

    def take_finished_groups(self):
        groups, self.finished_groups = self.finished_groups, []
        return groups

    def set_ports(self, slot, int64_t udp_sport, ack_udp_sport=None):
        cdef QueuePair* qp = &self.qps[self.checked(slot)]
        qp.udp_sport, qp.ack_udp_sport = udp_sport, ack_udp_sport or qp.ack_udp_sport
        self.on_reroute(slot)

    def set_link(self, Py_ssize_t link, *, double gbps, double loss, bint stormed):
        """`stormed` is a link whose far end pauses it without cease."""
        cdef LinkState* state = &self.link_states[range(self.link_count)[link]]
        state.pauses += stormed and not state.stormed
        state.gbps, state.loss, state.stormed = gbps, loss, stormed
        self.on_link_change(link)

    def reroute(self):
        """Call it after changing which links `ecmp.routes` may use."""
        cdef int32_t slot
        for slot in range(self.qp_count):
            self.on_reroute(slot)

    def send_probe(self, src, dst, udp_sport, int32_t psn):
        if self.tap is not None:
            self.on_probe(self.ecmp.checked(src, dst, udp_sport, PROBE_QP), psn)

    def round_trips_ns(self, const int64_t[:] slots, const int64_t[:] probe_ports=None, *, bint idle=False):
        """What each QP's next packet would meet now, or a probe from another port. Infinite with no way through.

        Either is answered on the QP's own ACK path. `idle` leaves out queues and dead links.
        """
        cdef double[::1] times_ns = np.empty(len(slots))
        cdef const QueuePair* qp
        cdef Header header
        cdef Py_ssize_t index
        for index in range(len(slots)):
            qp = &self.qps[self.checked(slots[index])]
            header = data_header(qp)
            if probe_ports is not None:
                header.udp_sport, header.dest_qp = probe_ports[index], PROBE_QP
            times_ns[index] = self.one_way_ns(header, self.transport.payload_bytes + self.transport.header_bytes, idle)
            times_ns[index] += self.one_way_ns(ack_header(qp), self.transport.ack_bytes, idle)
        return np.asarray(times_ns)

    cdef double one_way_ns(self, Header header, int32_t size_bytes, bint idle) except -1:
        cdef int32_t path[MAX_LINKS]
        cdef int32_t length = self.ecmp.walk(header, path), at
        cdef const LinkState* state
        cdef double time_ns = 0 if length else INFINITY
        for at in range(length):
            state = &self.link_states[path[at]]
            if not idle and (state.loss >= 1 or state.stormed):
                return INFINITY
            time_ns += state.delay_ns + 8 * size_bytes / state.gbps
        return time_ns if idle else time_ns + self.wait_ns(path, length)

    cdef int finish_message(self, int32_t slot, int64_t time_ns) except -1:
        cdef QueuePair* qp = &self.qps[slot]
        qp.finish_ns = time_ns
        qp.busy_ns += time_ns - qp.start_ns
        if qp.group >= 0:
            self.messages_left[qp.group] -= 1
            if not self.messages_left[qp.group]:
                self.finished_groups.append(qp.group)
        return 0

    cdef int32_t checked(self, Py_ssize_t slot) except -1:
        if not 0 <= slot < self.qp_count:
            raise IndexError(slot)
        return slot

    cdef int grow(self, int32_t old_capacity) except -1:
        raise NotImplementedError

    cdef int on_connect(self, int32_t slot) except -1:
        raise NotImplementedError

    cdef int on_reroute(self, int32_t slot) except -1:
        raise NotImplementedError

    cdef int on_post(self, int32_t slot) except -1:
        raise NotImplementedError

    cdef int on_link_change(self, int32_t link) except -1:
        raise NotImplementedError

    cdef int on_probe(self, Header header, int32_t psn) except -1:
        raise NotImplementedError

    cdef double wait_ns(self, const int32_t* path, int32_t length) except -1:
        raise NotImplementedError
