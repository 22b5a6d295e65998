from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from hopsteer_controller.triage._records cimport Flow, LinkRow


cdef class Flows:
    cdef object memory, bucket_memory
    cdef Flow* slots
    cdef int32_t* buckets
    cdef LinkRow* links
    cdef int32_t used, capacity, free, swept, bucket_count
    cdef uint64_t seed
    cdef readonly int64_t shed

    cdef int32_t* _bucket(self, int32_t src, int32_t dst, uint32_t dest_qp) noexcept
    cdef void _chain(self, int32_t at) noexcept
    cdef void _spread(self) noexcept
    cdef Flow* find(self, int32_t src, int32_t dst, uint32_t dest_qp) noexcept
    cdef void prepare(self, int32_t src, int32_t dst, uint32_t dest_qp, int depth) noexcept
    cdef Flow* add(self, int32_t src, int32_t dst, uint32_t dest_qp) noexcept
    cdef void weigh(self, Flow* flow, int sign) noexcept
    cdef void lapse(self, int64_t before_ns) noexcept
