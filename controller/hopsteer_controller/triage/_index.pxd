from libc.stdint cimport int32_t, int64_t, uint64_t

from hopsteer_controller.triage._records cimport LinkRow


cdef class LinkIndex:
    cdef object memory, bucket_memory
    cdef LinkRow* rows
    cdef int32_t* buckets
    cdef int32_t count, capacity
    cdef uint64_t seed
    cdef dict named, address_numbers
    cdef tuple heads
    cdef readonly list links, addresses
    cdef readonly int32_t placed_revision
    cdef readonly int64_t shed

    cdef int32_t row_at(self, int64_t switch_id, int64_t port, bint may_add) except -2
    cdef int32_t _find(self, object link, bint may_add) except -2
    cdef int32_t _add(self, object link, int64_t switch_id, int64_t port) except -2
    cpdef int32_t row_of(self, object link) except -2
    cpdef int32_t row_for(self, object link) except -2
    cdef int32_t number_for(self, str address) except -2
    cdef int set_place(self, int32_t row, int place, int64_t far_switch_id, int64_t far_port, int32_t address) except -1
    cdef int _rechain(self, int chain, int32_t row, int64_t old, int64_t new) except -1
    cdef list _chained(self, int chain, object key)
    cdef LinkRow* checked(self, Py_ssize_t row) except NULL
