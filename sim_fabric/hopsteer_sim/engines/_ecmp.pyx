# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""The hash by which each switch, and each NIC with two ports, picks among equal routes."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t

from hopsteer_sim.engines._random cimport mix
from hopsteer_topology._routes cimport Routes

import numpy as np

from hopsteer_runtime.errors import BadInputError

PORTS = range(49_152, 65_536)


@cython.final
cdef class Ecmp:
    def __cinit__(self, fabric, *, uint64_t seed, bint hashes_qp_number=False):
        self.routes = Routes(fabric)
        self.choices = np.empty(self.routes.most_links, dtype=np.int32)
        self.seed, self.hashes_qp_number = mix(seed), hashes_qp_number

    cdef int32_t walk(self, Header header, int32_t* path) except -1:
        """Writes the links from NIC to NIC, and returns how many: none if there is no route."""
        cdef uint64_t key = mix(<uint64_t>header.src << 40 | <uint64_t>header.dst << 16 | header.udp_sport)
        cdef int32_t node = header.src, length = 0, count
        if self.hashes_qp_number:
            key = mix(key + header.dest_qp)
        while node != header.dst:
            count = self.routes.choices(node, header.dst, &self.choices[0])
            if count == 0:
                return 0
            if length == MAX_LINKS:
                raise BadInputError(f"fabric: a route crosses more than {MAX_LINKS - 1} switches, which is the limit")
            # A plain modulus, so that losing one member rehashes the whole group.
            path[length] = self.choices[mix(key ^ mix(self.seed + node)) % count]
            node = self.routes.targets[path[length]]
            length += 1
        return length

    cdef Header checked(self, int64_t src, int64_t dst, int32_t udp_sport, int32_t dest_qp) except *:
        if not (0 <= src < self.routes.nic_count and 0 <= dst < self.routes.nic_count and src != dst):
            raise ValueError(f"{src} and {dst} are not two NICs of this fabric")
        return Header(src, dst, udp_sport, dest_qp)

    def path(self, src, dst, udp_sport, dest_qp):
        cdef int32_t path[MAX_LINKS]
        return [path[index] for index in range(self.walk(self.checked(src, dst, udp_sport, dest_qp), path))]

    def ports_by_path(self, src, dst, int32_t udp_sport, dest_qp, *, Py_ssize_t most):
        """Tries the ports from `udp_sport` on, until `most` paths are known or no more seem to exist."""
        cdef int32_t path[MAX_LINKS]
        cdef Header header = self.checked(src, dst, udp_sport, dest_qp)
        cdef dict ports = {}
        cdef Py_ssize_t fruitless = 0, length, first = PORTS.start, count = len(PORTS)
        while len(ports) < most and fruitless < 16 * (len(ports) + 1):
            length = self.walk(header, path)
            links = tuple([path[index] for index in range(length)])
            fruitless = fruitless + 1 if links in ports else 0
            ports.setdefault(links, header.udp_sport)
            header.udp_sport = first + (header.udp_sport + 1) % count
        return ports
