"""What the decoder remembers of each QP and each of its paths, and how that becomes a summary."""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset
from posix.stdlib cimport posix_memalign

from hopsteer_telemetry._hop_tally cimport HopTally, Series, clear_figures, read_hop_name, start_tally
from hopsteer_telemetry.wire.packet cimport ABSENT, Layout, Options, Packet

from hopsteer_telemetry.records import HopSummary, QpSummary

cdef tuple FORMAT_NAMES = (None, "ifa", "ioam", "hpcc", "ifa", "sflow")
cdef object make_record = tuple.__new__

cdef enum:
    MAX_DELAY_FLOORS = 65536
    CLOCK_DRIFT_PPM = 10  # how fast two switches' clocks are allowed to part


cdef inline object optional(int64_t value):
    return None if value == ABSENT else value


cdef inline object highest(const Series* series, int64_t floor, int64_t unit):
    return (series.highest - floor) * unit if series.count else None


cdef inline object mean(const Series* series, int64_t floor, int64_t unit):
    cdef double above_floor = series.total - <uint64_t>series.count * <uint64_t>floor
    return <int64_t>min(above_floor * unit / series.count + 0.5, 9e18) if series.count else None


cdef int64_t delay_floor_ns(dict floors, const HopTally* hop, int64_t now_ns) except? -1:
    """The least gap seen between this link's two clocks. It holds their offset, so the excess is queueing."""
    cdef int64_t floor_ns = hop.least_delay_ns, known_ns, known_at_ns
    link = (hop.name.switch_id, hop.name.egress_port, hop[1].name.switch_id)
    if link in floors:
        known_ns, known_at_ns = floors[link]
        floor_ns = min(floor_ns, known_ns + max(0, now_ns - known_at_ns) // (1000000 // CLOCK_DRIFT_PPM))
    elif len(floors) >= MAX_DELAY_FLOORS:
        floors.clear()
    floors[link] = (floor_ns, now_ns)
    return floor_ns


cdef object summarise_hop(const HopTally* hop, int64_t floor_ns, int64_t queue_unit_bytes):
    throughput_bps = None
    if hop.sent_in_ns > 0:
        throughput_bps = <int64_t>min(<double>hop.sent_bytes * 8e9 / hop.sent_in_ns, <double>hop.speed_bps)
    return make_record(HopSummary, (
        optional(hop.name.switch_id), optional(hop.name.ingress_port), optional(hop.name.egress_port),
        highest(&hop.queue_units, 0, queue_unit_bytes), mean(&hop.queue_units, 0, queue_unit_bytes),
        highest(&hop.delay_ns, floor_ns, 1), mean(&hop.delay_ns, floor_ns, 1),
        optional(hop.speed_bps), throughput_bps, hop.queued_samples if hop.queue_units.count else None,
    ))


@cython.final
cdef class QpState:
    def __dealloc__(self):
        free(self.tracker.holes)


@cython.final
cdef class PathTally:
    def __dealloc__(self):
        free(self.hops)

    cdef int take_path(self, const Packet* packet) except -1:
        cdef const Layout* layout = packet.layout
        cdef uint32_t index
        if posix_memalign(<void**>&self.hops, 64, layout.hop_count * sizeof(HopTally)):
            raise MemoryError
        for index in range(layout.hop_count):
            start_tally(&self.hops[index], read_hop_name(packet, index))
        self.hop_count, self.hop_format, self.path_complete = layout.hop_count, layout.hop_format, layout.path_complete
        return 0

    cdef int add_loss(self, int64_t psns) except -1:
        if self.qp.debtors is None:
            self.qp.debtors = {}
        self.counts.lost += psns
        self.debt = max(0, self.debt + psns)
        self.qp.debtors.pop(self, None)
        if self.debt:
            self.qp.debtors[self] = None
        return 0

    cdef object summarise(self, const Options* options, dict delay_floors):
        """Returns the figures so far and starts afresh."""
        cdef Counts* counts = &self.counts
        cdef uint32_t index
        cdef int64_t floor_ns
        cdef list hops = []
        for index in range(self.hop_count):
            floor_ns = 0
            if self.delay_spans_clocks and self.hops[index].delay_ns.count and index + 1 < self.hop_count:
                floor_ns = delay_floor_ns(delay_floors, &self.hops[index], self.last_ns)
            hops.append(summarise_hop(&self.hops[index], floor_ns, options.queue_unit_bytes[<int>self.hop_format]))
            clear_figures(&self.hops[index])
        lost = counts.lost if self.qp.counts_loss and (counts.lost or not self.blind) else None
        sending_bps = None
        if counts.stretch_psns:
            sending_bps = counts.stretch_rates / counts.stretch_psns * counts.request_bytes / counts.requests * 8e9
        summary = make_record(QpSummary, (
            self.qp.key, self.udp_sport, self.first_ns, self.last_ns,
            counts.packets, counts.requests, counts.request_bytes, counts.psn_advance,
            lost, counts.gaps, counts.queued_gaps, counts.reordered, counts.retransmitted,
            counts.acks, counts.naks, counts.cnps, counts.ecn_marked, counts.samples,
            optional(self.path_id), optional(self.qp.peer_qp),
            self.qp.current is self, self.path_complete, self.echoed, FORMAT_NAMES[<int>self.hop_format],
            tuple(hops), sending_bps,
        ))
        memset(counts, 0, sizeof(Counts))
        self.was_queued = self.queued
        self.open = self.blind = self.queued = False
        return summary
