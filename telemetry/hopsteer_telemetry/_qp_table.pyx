"""The decoder's bounded table of QPs and their paths.

A dict owns the states. A direct-mapped array in front of it serves nearly every packet without
touching a Python object, and a miss costs only a dict look-up.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hopsteer_telemetry._psn cimport HOLE_WINDOW, psn_distance
from hopsteer_telemetry._tally cimport PathTally, QpState
from hopsteer_telemetry.wire.packet cimport ABSENT, MAX_HOPS, Packet

import socket
import sys

from hopsteer_telemetry.records import QpKey

cdef enum:
    SLOTS_PER_QP = 32
    PATHS_PER_QP = 4  # on average: the bound is on the table as a whole
    MIN_PATH_BOUND = 65536
    MAX_PAIRING_CANDIDATES = 256


cdef str format_address(const uint64_t* address, uint32_t ip_version):
    if ip_version == 4:
        return sys.intern(socket.inet_ntop(socket.AF_INET, (<const char*>address)[:4]))
    return sys.intern(socket.inet_ntop(socket.AF_INET6, (<const char*>address)[:16]))


@cython.final
cdef class QpTable:
    def __cinit__(self, Py_ssize_t max_queue_pairs, bint sampled):
        self.states = {}
        self.by_addresses = {}
        self.max_queue_pairs = max_queue_pairs
        self.sampled = sampled
        self.reset_slots()

    def __dealloc__(self):
        PyMem_Free(self.slots)

    cdef int reset_slots(self) except -1:
        cdef uint32_t bits = min(22, max(8, (2 * SLOTS_PER_QP * len(self.states)).bit_length()))
        cdef PyObject** slots = <PyObject**>PyMem_Calloc(1 << bits, sizeof(PyObject*))
        if slots == NULL:
            raise MemoryError
        PyMem_Free(self.slots)
        self.slots, self.slot_shift = slots, 64 - bits
        return 0

    cdef QpState find_or_add(self, const uint64_t* identity):
        """Returns None when the table is full. The identity's last word is described in `_decoder`."""
        cdef bytes name = (<const char*>identity)[:40]
        cdef QpState qp = self.states.get(name)
        cdef uint32_t ip_version = identity[4] >> 48
        if qp is None:
            if len(self.states) >= self.max_queue_pairs:
                return None
            qp = self.states[name] = QpState()
            memcpy(qp.identity, identity, sizeof(qp.identity))
            qp.key = QpKey(
                format_address(identity, ip_version), format_address(identity + 2, ip_version),
                identity[4] & 0xFFFFFF,
            )
            qp.is_probe = identity[4] >> 40 & 1
            qp.counts_loss = qp.is_probe or not self.sampled
            qp.peer_qp = qp.last_ns = ABSENT
            qp.tallies = {}
            if not qp.is_probe:
                self.by_addresses.setdefault(qp.key[:2], {})[qp] = None
            if self.slot_shift > 42 and SLOTS_PER_QP * len(self.states) >> (64 - self.slot_shift):
                self.reset_slots()
        self.slots[slot_of(identity, self.slot_shift)] = <PyObject*>qp
        return qp

    cdef PathTally tally_for(self, QpState qp, const Packet* packet, bint echoed):
        """Returns None when no more paths fit, unless the QP has none yet."""
        cdef int64_t route[2 + 2 * MAX_HOPS]
        cdef uint32_t index
        cdef PathTally tally
        route[0], route[1] = packet.udp_sport, ABSENT
        if packet.hop_count:
            route[0] |= packet.hop_format << 16 | packet.path_complete << 20 | echoed << 21
            route[1] = packet.path_id
        for index in range(packet.hop_count):
            route[2 + 2 * index] = packet.hops[index].switch_id
            route[3 + 2 * index] = packet.hops[index].egress_port
        cdef bytes name = (<const char*>route)[:16 + 16 * packet.hop_count]
        tally = qp.tallies.get(name)
        if tally is None:
            if qp.tallies and self.tally_count >= max(MIN_PATH_BOUND, PATHS_PER_QP * self.max_queue_pairs):
                return None
            tally = PathTally()
            tally.qp, tally.udp_sport, tally.path_id, tally.path_complete = qp, packet.udp_sport, ABSENT, True
            tally.last_ns = ABSENT
            if packet.hop_count:
                tally.take_path(packet, echoed)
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
        cdef uint64_t slot
        for name, qp in list(self.states.items()):
            if len(qp.tallies) == 1 and qp.last_ns >= qps_before_ns:
                continue
            for route, tally in list(qp.tallies.items()):
                if not tally.open and tally.last_ns < (qps_before_ns if tally is qp.current else paths_before_ns):
                    del qp.tallies[route]
                    self.tally_count -= 1
                    if tally is qp.current:
                        qp.current = None
            if qp.tallies:
                continue
            slot = slot_of(qp.identity, self.slot_shift)
            if self.slots[slot] == <PyObject*>qp:
                self.slots[slot] = NULL
            del self.states[name]
            if not qp.is_probe:
                del self.by_addresses[qp.key[:2]][qp]
                if not self.by_addresses[qp.key[:2]]:
                    del self.by_addresses[qp.key[:2]]
        return 0
