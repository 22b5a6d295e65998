# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Equal-cost minimal routes. NICs do not forward.

The distances to a set of leaves are found when a NIC on them is first a destination, so the cost
follows the traffic and not the size of the fabric.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

import numpy as np

cdef enum:
    UNREACHABLE = 255


@cython.final
cdef class Routes:
    def __cinit__(self, fabric):
        links, starts = fabric.links_by_source
        self.nic_count = fabric.nic_count
        self.links, self.starts = links.astype(np.int32), starts.astype(np.int32)
        self.targets = fabric.link_targets.astype(np.int32)
        self.neighbours = (fabric.link_targets[links] - fabric.nic_count).astype(np.int32)
        self.most_links = np.diff(starts).max(initial=1)
        self.usable = np.ones(fabric.link_count, dtype=np.uint8)
        self.queue = np.empty(len(fabric.switches), dtype=np.int32)
        self.tables_by_leaves = {}
        self.tables_by_nic = <const uint8_t**>PyMem_Calloc(self.nic_count + 1, sizeof(uint8_t*))
        if self.tables_by_nic == NULL:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.tables_by_nic)

    def set_usable(self, Py_ssize_t link, bint usable):
        """Withdraws or restores the link's cable, both ways."""
        if not 0 <= link < len(self.usable):
            raise IndexError(link)
        self.usable[link] = self.usable[link ^ 1] = usable
        memset(self.tables_by_nic, 0, self.nic_count * sizeof(uint8_t*))
        self.tables_by_leaves.clear()

    def next_links(self, int32_t node, int32_t nic):
        """The links out of `node` that lie on a shortest way to `nic`."""
        if not (0 <= node < len(self.starts) - 1 and 0 <= nic < self.nic_count):
            raise IndexError((node, nic))
        cdef int32_t[::1] found = np.empty(self.most_links, dtype=np.int32)
        return [found[index] for index in range(self.choices(node, nic, &found[0]))]

    cdef const uint8_t* distances_to(self, int32_t nic) except NULL:
        if self.tables_by_nic[nic] == NULL:
            leaves = tuple([
                self.neighbours[at] for at in range(self.starts[nic], self.starts[nic + 1])
                if self.usable[self.links[at]]
            ])
            if leaves not in self.tables_by_leaves:
                self.tables_by_leaves[leaves] = self.search(leaves)
            self.tables_by_nic[nic] = <bytes>self.tables_by_leaves[leaves]
        return self.tables_by_nic[nic]

    cdef bytes search(self, tuple leaves):
        cdef bytearray table = bytearray(b"\xff") * (len(self.queue) + 1)
        cdef uint8_t* distances = table
        cdef int32_t head = 0, tail = 0, switch, other, at
        for switch in set(leaves):
            distances[switch], self.queue[tail] = 1, switch
            tail += 1
        while head < tail and distances[self.queue[head]] < UNREACHABLE - 1:
            switch = self.queue[head]
            head += 1
            for at in range(self.starts[self.nic_count + switch], self.starts[self.nic_count + switch + 1]):
                other = self.neighbours[at]
                if other >= 0 and distances[other] == UNREACHABLE and self.usable[self.links[at]]:
                    distances[other], self.queue[tail] = distances[switch] + 1, other
                    tail += 1
        return bytes(table)

    cdef int32_t choices(self, int32_t node, int32_t nic, int32_t* found) except -1:
        """Writes up to `most_links` links, and returns how many."""
        cdef const uint8_t* distances = self.distances_to(nic)
        cdef int32_t count = 0, least = UNREACHABLE - 1, at, other
        if node >= self.nic_count and distances[node - self.nic_count] == 1:
            for at in range(self.starts[nic], self.starts[nic + 1]):
                if self.neighbours[at] == node - self.nic_count and self.usable[self.links[at]]:
                    found[count] = self.links[at] ^ 1
                    count += 1
            return count
        for at in range(self.starts[node], self.starts[node + 1]):
            other = self.neighbours[at]
            if other >= 0 and distances[other] <= least and self.usable[self.links[at]]:
                if distances[other] < least:
                    least, count = distances[other], 0
                found[count] = self.links[at]
                count += 1
        return count
