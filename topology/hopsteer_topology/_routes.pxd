cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t


@cython.final
cdef class Routes:
    cdef readonly int32_t most_links  # out of any one node
    cdef int32_t nic_count
    cdef int32_t[::1] links, starts, neighbours, targets, queue
    cdef uint8_t[::1] usable
    cdef dict tables_by_leaves
    cdef const uint8_t** tables_by_nic

    cdef const uint8_t* distances_to(self, int32_t nic) except NULL
    cdef bytes search(self, tuple leaves)
    cdef int32_t choices(self, int32_t node, int32_t nic, int32_t* found) except -1
