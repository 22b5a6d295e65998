from libc.stdint cimport int32_t, int64_t

from hopsteer_controller.triage._records cimport Sight
from hopsteer_controller.triage._spellings cimport Spellings
from hopsteer_controller.triage._wire cimport Reader

# The numbers of the fields of SummaryColumns.
cdef enum:
    ADDRESSES = 1
    SRC, DST, DEST_QP, UDP_SPORT, FLAGS, SPAN_NS, PACKETS, REQUESTS, REQUEST_BYTES, PSN_ADVANCE, LOST
    ACKS = 17
    SAMPLES = 21
    PATH_ID, PEER_QP, HOPS, ENDED_MS_AGO
    FIRST_HOP_FIELD = 32
    FIELD_COUNT = 42


cdef class Report:
    cdef object memory
    cdef int64_t* values[FIELD_COUNT]
    cdef Py_ssize_t counts[FIELD_COUNT]
    cdef int64_t* first_hops
    cdef list spellings, known
    cdef Spellings checked
    cdef int32_t* numbers
    cdef Py_ssize_t rows, untimed

    cdef int read(self, const unsigned char[::1] data, list known) except -1
    cdef str address(self, Py_ssize_t index)
    cdef int _split(self, Reader reader, list spellings) except -1
    cdef void _append(self, int field, Reader* reader, bint is_packed) noexcept
    cdef int _check_counts(self) except -1
    cdef int _check(self, int field, Py_ssize_t length, int64_t lowest, int64_t highest) except -1
    cdef void fill(self, Sight* sight, Py_ssize_t row, int64_t end_ns) noexcept
    cdef object summary(self, Py_ssize_t row, int64_t end_ns)
