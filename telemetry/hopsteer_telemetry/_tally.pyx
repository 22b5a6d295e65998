"""What the decoder remembers of each QP and each of its paths, and how that becomes a summary."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memset

from hopsteer_telemetry._hop_tally cimport HopTally, Series, clear_figures, start_tally
from hopsteer_telemetry.wire.packet cimport ABSENT, Packet

from hopsteer_telemetry.records import HopSummary, QpSummary

cdef tuple FORMAT_NAMES = (None, "ifa", "ioam", "hpcc")
cdef object make_record = tuple.__new__

cdef enum:
    MAX_DELAY_FLOORS = 65536
    CLOCK_DRIFT_PPM = 10  # how fast two switches' clocks are allowed to part


cdef inline object optional(int64_t value):
    return None if value == ABSENT else value


cdef inline object highest(const Series* series, int64_t floor):
    return series.highest - floor if series.count else None


cdef inline object mean(const Series* series, int64_t floor):
    return max(0, <int64_t>(series.total / series.count - floor + 0.5)) if series.count else None


cdef int64_t delay_floor_ns(dict floors, const HopTally* hop, int64_t now_ns) except? -1:
    """The least gap seen between this link's two clocks. It holds their offset, so the excess is queueing."""
    cdef int64_t floor_ns = hop.delay_ns.lowest, known_ns, known_at_ns
    link = (hop.switch_id, hop.egress_port, hop[1].switch_id)
    if link in floors:
        known_ns, known_at_ns = floors[link]
        floor_ns = min(floor_ns, known_ns + max(0, now_ns - known_at_ns) // (1000000 // CLOCK_DRIFT_PPM))
    elif len(floors) >= MAX_DELAY_FLOORS:
        floors.clear()
    floors[link] = (floor_ns, now_ns)
    return floor_ns


cdef object summarise_hop(const HopTally* hop, int64_t floor_ns):
    throughput_bps = None
    if hop.sent_in_ns > 0:
        throughput_bps = <int64_t>min(hop.sent_bytes * 8e9 / hop.sent_in_ns, <double>hop.speed_bps)
    return make_record(HopSummary, (
        optional(hop.switch_id), optional(hop.ingress_port), optional(hop.egress_port),
        highest(&hop.queue_bytes, 0), mean(&hop.queue_bytes, 0),
        highest(&hop.delay_ns, floor_ns), mean(&hop.delay_ns, floor_ns),
        optional(hop.speed_bps), throughput_bps,
    ))


@cython.final
cdef class QpState:
    def __dealloc__(self):
        free(self.tracker.holes)


@cython.final
cdef class PathTally:
    def __dealloc__(self):
        PyMem_Free(self.hops)

    cdef int take_path(self, const Packet* packet, bint echoed) except -1:
        cdef uint32_t index
        self.hops = <HopTally*>PyMem_Malloc(packet.hop_count * sizeof(HopTally))
        if self.hops == NULL:
            raise MemoryError
        for index in range(packet.hop_count):
            start_tally(&self.hops[index], &packet.hops[index])
        self.hop_count, self.hop_format, self.path_id = packet.hop_count, packet.hop_format, packet.path_id
        self.path_complete, self.delay_spans_clocks = packet.path_complete, packet.delay_spans_clocks
        self.echoed = echoed
        return 0

    cdef object summarise(self, dict delay_floors):
        """Returns the figures so far and starts afresh."""
        cdef Counts* counts = &self.counts
        cdef uint32_t index
        cdef int64_t floor_ns
        cdef list hops = []
        for index in range(self.hop_count):
            floor_ns = 0
            if self.delay_spans_clocks and self.hops[index].delay_ns.count and index + 1 < self.hop_count:
                floor_ns = delay_floor_ns(delay_floors, &self.hops[index], self.last_ns)
            hops.append(summarise_hop(&self.hops[index], floor_ns))
            clear_figures(&self.hops[index])
        lost = counts.lost if self.qp.counts_loss and (counts.lost or not self.blind) else None
        summary = make_record(QpSummary, (
            self.qp.key, self.udp_sport, self.first_ns, self.last_ns,
            counts.packets, counts.requests, counts.request_bytes, counts.psn_advance,
            lost, counts.gaps, counts.reordered, counts.retransmitted,
            counts.acks, counts.naks, counts.cnps, counts.ecn_marked, counts.samples,
            optional(self.path_id), optional(self.qp.peer_qp),
            self.qp.current is self, self.path_complete, self.echoed, FORMAT_NAMES[<int>self.hop_format],
            tuple(hops),
        ))
        memset(counts, 0, sizeof(Counts))
        self.was_queued = self.queued
        self.open = self.blind = self.queued = False
        return summary
