cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

cdef enum:
    NO_LINK = -1


@cython.final
cdef class Search:
    cdef const int32_t[:, ::1] paths
    cdef const int32_t[::1] first_paths, end_paths, homes
    cdef const double[::1] demands, per_capacity
    cdef double[::1] loads
    cdef int32_t[::1] taken
    # Each link's QPs, as a doubly linked list of the places `qp * width + hop`.
    cdef int32_t[::1] first_user, next_user, previous_user
    cdef int64_t[::1] last_chain
    cdef uint8_t[::1] is_target
    cdef int32_t[::1] moved, moved_from
    cdef int32_t width
    cdef int64_t chain, work
    cdef uint64_t random

    cdef inline double draw(self) noexcept nogil
    cdef inline double change(self, int32_t link, double demand) noexcept nogil
    cdef double join(self, int32_t qp, int32_t path) noexcept nogil
    cdef double leave(self, int32_t qp) noexcept nogil
    cdef int32_t cheapest_path(self, int32_t qp, int32_t avoided, double* least) noexcept nogil
    cdef int32_t next_to_move(self, int32_t link, int32_t* to_path) noexcept nogil
    cdef int32_t worst_link(self, int32_t qp, int32_t left_path) noexcept nogil
    cdef bint relieve(self, int32_t link, int32_t most_moves) noexcept nogil
    cdef void mark_targets(self, int32_t moves) noexcept nogil
    cdef inline bint is_overloaded(self, int32_t link) noexcept nogil
    cdef void run(self, const int32_t[::1] targets) noexcept nogil
    cdef void send_home(self) noexcept nogil
