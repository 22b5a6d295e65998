"""The decoder's bounded table of QPs and their paths."""

cimport cython
from libc.stdint cimport int64_t, uint32_t

from hopsteer_telemetry._hop_tally cimport delay_must_span_clocks, read_hop_name
from hopsteer_telemetry._psn cimport HOLE_WINDOW, psn_distance
from hopsteer_telemetry._tally cimport PathTally, QpState
from hopsteer_telemetry.wire.hpcc cimport read_hpcc_path_id
from hopsteer_telemetry.wire.packet cimport *
from hopsteer_telemetry.wire.roce cimport SERVICE_UD, read_dest_qp

import sys

from hopsteer_telemetry.records import PROBE_QP, QpKey
from hopsteer_telemetry.wire.frame import unpack_address

cdef enum:
    PATHS_PER_QP = 8  # on average: the bound is on the table as a whole
    SPARE_PATHS = 65536
    MAX_PAIRING_CANDIDATES = 256


@cython.final
cdef class QpTable:
    def __cinit__(self, Py_ssize_t max_queue_pairs, bint sampled):
        self.states = {}
        self.by_addresses = {}
        self.max_queue_pairs = max_queue_pairs
        self.sampled = sampled

    cdef QpState find_or_add(self, const Packet* packet):
        """Returns None when the table is full."""
        cdef const char* ip = <const char*>packet.data + packet.layout.ip_at
        cdef bytes addresses = ip[8:40] if packet.layout.ip_version == 6 else ip[12:20]
        cdef uint32_t dest_qp = read_dest_qp(packet)
        cdef bint is_probe = packet.opcode & 0xE0 == SERVICE_UD and dest_qp == PROBE_QP
        # Each probed port has its own PSNs, and each place that samples a QP sees them in its own order.
        cdef object probed_port = be16(packet.data + packet.layout.udp_at) if is_probe else None
        # Cython 3.3 never finishes inferring the type of a tuple with a const member.
        cdef tuple name = (addresses, dest_qp, probed_port, packet.layout.vantage)
        cdef QpState qp = self.states.get(name)
        if qp is None and len(self.states) < self.max_queue_pairs:
            qp = self.states[name] = QpState()
            src, dst = addresses[:len(addresses) // 2], addresses[len(addresses) // 2:]
            qp.key = QpKey(sys.intern(unpack_address(src)), sys.intern(unpack_address(dst)), dest_qp)
            qp.is_probe, qp.counts_loss = is_probe, not (self.samples_probes if is_probe else self.sampled)
            qp.peer_qp = qp.last_ns = ABSENT
            qp.tallies = {}
            if not is_probe:
                self.by_addresses.setdefault(qp.key[:2], {})[qp] = None
        return qp

    cdef PathTally tally_for(self, QpState qp, const Options* options, const Packet* packet, bint echoed):
        """Returns None when no more paths fit, unless the QP has none yet."""
        cdef const Layout* layout = packet.layout
        cdef int64_t route[2 + 2 * MAX_HOPS]
        cdef uint32_t index, udp_sport = be16(packet.data + layout.udp_at)
        cdef HopName hop
        route[0], route[1] = udp_sport, ABSENT
        if layout.hop_count:
            route[0] |= layout.hop_format << 16 | layout.path_complete << 20 | echoed << 21
            route[1] = read_hpcc_path_id(packet) if layout.hop_format == HPCC else layout.vantage or ABSENT
        for index in range(layout.hop_count):
            hop = read_hop_name(packet, index)
            route[2 + 2 * index], route[3 + 2 * index] = hop.switch_id, hop.egress_port
        cdef bytes name = (<const char*>route)[:16 + 16 * layout.hop_count]
        cdef PathTally tally = qp.tallies.get(name)
        if tally is None:
            if qp.tallies and self.tally_count >= SPARE_PATHS + PATHS_PER_QP * len(self.states):
                return None
            tally = PathTally()
            tally.qp, tally.udp_sport, tally.path_id, tally.path_complete = qp, udp_sport, route[1], True
            tally.last_ns = ABSENT
            if layout.hop_count:
                tally.take_path(packet)
                tally.echoed, tally.delay_spans_clocks = echoed, delay_must_span_clocks(options, packet)
            qp.tallies[name] = tally
            self.tally_count += 1
        return tally

    cdef int pair_with_requests(self, QpState responder, uint32_t psn) except -1:
        """Finds the opposite QP whose requests this response answers, if exactly one can be meant."""
        cdef QpState other, found = None
        cdef dict candidates = self.by_addresses.get((responder.key[1], responder.key[0]))
        if candidates is None or len(candidates) > MAX_PAIRING_CANDIDATES:
            return 0
        for other in candidates:
            if other.tracker.started and -1 <= psn_distance(other.tracker.highest, psn) < HOLE_WINDOW:
                if found is not None:
                    return 0
                found = other
        if found is not None:
            responder.peer_qp, found.peer_qp = found.key[2], responder.key[2]
        return 0

    cdef int forget_idle(self, int64_t paths_before_ns, int64_t qps_before_ns) except -1:
        cdef QpState qp
        cdef PathTally tally
        for name, qp in list(self.states.items()):
            if len(qp.tallies) == 1 and qp.last_ns >= qps_before_ns:
                continue
            for route, tally in list(qp.tallies.items()):
                if not tally.open and tally.last_ns < (qps_before_ns if tally is qp.current else paths_before_ns):
                    del qp.tallies[route]
                    self.tally_count -= 1
                    if tally.debt:
                        del qp.debtors[tally]
                    if tally is qp.last_forgiven:
                        qp.last_forgiven = None
                    if tally is qp.current:
                        qp.current = None
            if qp.tallies:
                continue
            del self.states[name]
            if not qp.is_probe:
                del self.by_addresses[qp.key[:2]][qp]
                if not self.by_addresses[qp.key[:2]]:
                    del self.by_addresses[qp.key[:2]]
        return 0
