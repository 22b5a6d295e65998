# cython: boundscheck=False, wraparound=False
"""Numbers links and addresses, and knows which links meet at a switch or a NIC. Nothing ever leaves it."""

import secrets

from cpython.object cimport PyObject
from libc.math cimport NAN
from libc.stdint cimport INT64_MAX, int32_t, int64_t

from hopsteer_controller.triage._memory cimport address_of, reserve, view_of
from hopsteer_controller.triage._records cimport AT_NIC, FROM_NIC, INTO, OUT_OF, LinkRow, mix

from hopsteer_proto.nic_links import nic_end
from hopsteer_telemetry import Link

cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void* item)

cdef enum:
    BUCKETS = 1 << 20


cdef inline int64_t id_of(object value) except -2:
    return value if value is not None and 0 <= value <= INT64_MAX else -1


cdef class LinkIndex:
    """A link with a switch and a port is found in a table of its own, and any other in a dict."""

    def __init__(self, int32_t capacity):
        self.memory, self.bucket_memory = reserve(capacity * sizeof(LinkRow)), reserve(BUCKETS * sizeof(int32_t))
        self.rows, self.buckets = <LinkRow*>address_of(self.memory), <int32_t*>address_of(self.bucket_memory)
        self.count, self.capacity, self.seed = 0, capacity, secrets.randbits(64)
        self.links, self.addresses, self.heads = [], [], ({}, {}, {})
        self.named, self.address_numbers = {}, {}

    def __len__(self):
        return self.count

    def table(self):
        cdef LinkRow sample
        return view_of(self.memory, <LinkRow[:1]>&sample, self.count)

    cdef LinkRow* checked(self, Py_ssize_t row) except NULL:
        if not 0 <= row < self.count:
            raise IndexError(f"no link has row {row}")
        return self.rows + row

    cpdef int32_t row_of(self, object link) except -2:
        return self._find(link, False)

    cpdef int32_t row_for(self, object link) except -2:
        return self._find(link, True)

    def address_number(self, str address):
        return self.address_numbers.get(address, -1)

    def out_of(self, switch_id):
        return self._chained(OUT_OF, switch_id)

    def into(self, switch_id):
        return self._chained(INTO, switch_id)

    def at_nic(self, str address):
        return self._chained(AT_NIC, self.address_numbers.get(address))

    def only_cable(self, str address):
        """The links out of a NIC and into it, if telemetry has shown one cable both ways and no more."""
        cdef list rows = self.at_nic(address)
        if len(rows) != 2:
            return []
        cdef int32_t out = rows[0], back = rows[1]
        if self.rows[back].place == FROM_NIC:
            out, back = back, out
        cdef LinkRow* first = self.rows + out
        cdef LinkRow* last = self.rows + back
        if first.place == FROM_NIC and first.far_port >= 0 and (
            first.far_switch_id == last.switch_id and first.far_port == last.egress_port
        ):
            return [self.links[out], self.links[back]]
        return []

    cdef int32_t row_at(self, int64_t switch_id, int64_t port, bint may_add) except -2:
        cdef int32_t* bucket = self.buckets + mix(mix(self.seed, switch_id), port) % BUCKETS
        cdef int32_t row = bucket[0] - 1
        while row >= 0 and (self.rows[row].switch_id != switch_id or self.rows[row].egress_port != port):
            row = self.rows[row].next_alike - 1
        if row < 0 and may_add:
            row = self._add(tuple.__new__(Link, (switch_id, port, None)), switch_id, port)
            if row >= 0:
                self.rows[row].next_alike = bucket[0]
                bucket[0] = row + 1
        return row

    cdef int32_t _find(self, object link, bint may_add) except -2:
        cdef int64_t switch_id = id_of(link[0]), port = id_of(link[1])
        if switch_id >= 0 and port >= 0 and link[2] is None:
            return self.row_at(switch_id, port, may_add)
        cdef int32_t row = self.named.get(link, -1)
        if row < 0 and may_add:
            link = tuple.__new__(Link, link)
            row = self._add(link, switch_id, port)
            if row >= 0:
                self.named[link] = row
                end = nic_end(link)
                if end is not None:
                    self.set_place(row, FROM_NIC, id_of(end.switch_id), -1, self.number_for(end.address))
        return row

    cdef int32_t _add(self, object link, int64_t switch_id, int64_t port) except -2:
        if self.count >= self.capacity:
            self.shed += 1
            return -1
        # It can be in no cycle, and the collector would stop everything for 0.1 s to look at them all.
        PyObject_GC_UnTrack(<PyObject*>link)
        self.links.append(link)
        cdef LinkRow* row = self.rows + self.count
        row.switch_id, row.egress_port = switch_id, port
        row.far_switch_id = row.far_port = row.address = row.stated = row.since_ns = -1
        row.mean_queue_bytes = row.max_queue_bytes = row.mean_delay_ns = row.max_delay_ns = NAN
        row.throughput_bps = row.speed_bps = row.best_bps = row.built_bps = NAN
        self.count += 1
        self._rechain(OUT_OF, self.count - 1, -1, switch_id)
        return self.count - 1

    cdef int32_t number_for(self, str address) except -2:
        """-1 if there is no room."""
        cdef int32_t number = self.address_numbers.get(address, -1)
        if number < 0 and len(self.addresses) < self.capacity:
            number = self.address_numbers[address] = len(self.addresses)
            self.addresses.append(address)
        return number

    cdef int set_place(
        self, int32_t row, int place, int64_t far_switch_id, int64_t far_port, int32_t address
    ) except -1:
        """A path that stops short does not unsay where the link leads."""
        cdef LinkRow* link = self.rows + row
        link.place = place
        if (far_switch_id < 0 and address < 0) or (
            link.far_switch_id == far_switch_id and link.far_port == far_port and link.address == address
        ):
            return 0
        self._rechain(INTO, row, link.far_switch_id, far_switch_id)
        self._rechain(AT_NIC, row, link.address, address)
        link.far_switch_id, link.far_port, link.address = far_switch_id, far_port, address
        self.placed_revision = self.placed_revision % 0x7FFFFFFF + 1
        link.placed_revision = self.placed_revision
        return 0

    cdef int _rechain(self, int chain, int32_t row, int64_t old, int64_t new) except -1:
        cdef dict heads = self.heads[chain]
        cdef int32_t at, after = self.rows[row].chains[chain]
        if old == new:
            return 0
        if old >= 0:
            at = heads[old]
            if at == row and after < 0:
                del heads[old]
            elif at == row:
                heads[old] = after
            else:
                while self.rows[at].chains[chain] != row:
                    at = self.rows[at].chains[chain]
                self.rows[at].chains[chain] = after
        if new >= 0:
            self.rows[row].chains[chain] = heads.get(new, -1)
            heads[new] = row
        return 0

    cdef list _chained(self, int chain, object key):
        """The earliest first."""
        cdef list found = []
        cdef int32_t row = (<dict>self.heads[chain]).get(key, -1)
        while row >= 0:
            found.append(row)
            row = self.rows[row].chains[chain]
        found.reverse()
        return found
