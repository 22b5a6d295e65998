from libc.stdint cimport int64_t, uint8_t, uint32_t

cdef struct Frame:
    Py_ssize_t offset
    int64_t time_ns
    uint32_t length
    uint32_t link_type


cdef class FrameBatch:
    cdef const uint8_t[::1] view
    cdef const uint8_t* data
    cdef Py_ssize_t size
    cdef Frame* frames
    cdef Py_ssize_t count
    cdef Py_ssize_t capacity
    cdef public bint follows_drops

    cdef int grow(self) except -1
    cdef check_range(self, Py_ssize_t start, Py_ssize_t end)
