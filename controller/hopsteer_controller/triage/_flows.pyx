# cython: boundscheck=False, wraparound=False
"""Each QP's latest path and rate.

Agents report at different moments, so no one period holds all of a link's QPs. Each QP therefore weighs on
its links until its next row, which keeps their sums right at any moment.
"""

import secrets

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from hopsteer_controller.triage._memory cimport address_of, prefetch, reserve, view_of
from hopsteer_controller.triage._records cimport Flow, mix

cdef enum:
    # They grow with the fleet. Passing QPs would otherwise touch one fresh page after another, for hours.
    FIRST_BUCKETS = 1 << 10
    MAX_BUCKETS = 1 << 20
    # About 2 ms of work.
    SWEPT_AT_ONCE = 1 << 18


cdef class Flows:
    """Chains hold a slot's number plus one, so that fresh memory is an empty table."""

    def __cinit__(self, int32_t capacity):
        self.memory, self.bucket_memory = reserve(capacity * sizeof(Flow)), reserve(MAX_BUCKETS * sizeof(int32_t))
        self.slots, self.buckets = <Flow*>address_of(self.memory), <int32_t*>address_of(self.bucket_memory)
        # No result depends on it. It keeps an agent from choosing keys that share a chain.
        self.seed = secrets.randbits(64)
        self.capacity, self.bucket_count = capacity, FIRST_BUCKETS

    def view(self):
        cdef Flow sample
        return view_of(self.memory, <Flow[:1]>&sample, self.used)

    cdef inline int32_t* _bucket(self, int32_t src, int32_t dst, uint32_t dest_qp) noexcept:
        cdef uint64_t key = mix(mix(self.seed, <uint64_t>src << 32 | <uint32_t>dst), dest_qp)
        return self.buckets + (key & (self.bucket_count - 1))

    cdef inline void _chain(self, int32_t at) noexcept:
        cdef Flow* flow = self.slots + at - 1
        cdef int32_t* bucket = self._bucket(flow.src, flow.dst, flow.dest_qp)
        flow.next_alike, bucket[0] = bucket[0], at

    cdef void _spread(self) noexcept:
        """No slot may be free."""
        cdef int32_t at
        memset(self.buckets, 0, self.bucket_count * sizeof(int32_t))
        self.bucket_count *= 4
        for at in range(1, self.used + 1):
            self._chain(at)

    cdef Flow* find(self, int32_t src, int32_t dst, uint32_t dest_qp) noexcept:
        cdef int32_t at = self._bucket(src, dst, dest_qp)[0]
        cdef Flow* flow
        while at:
            flow = self.slots + at - 1
            if flow.src == src and flow.dst == dst and flow.dest_qp == dest_qp:
                return flow
            at = flow.next_alike
        return NULL

    cdef void prepare(self, int32_t src, int32_t dst, uint32_t dest_qp, int depth) noexcept:
        """Starts to fetch its bucket, its slot or its links, by `depth`. Waiting for memory is most of a row's cost."""
        cdef int32_t* bucket = self._bucket(src, dst, dest_qp)
        cdef Flow* flow = self.find(src, dst, dest_qp) if depth == 2 else NULL
        cdef int index, offset
        if depth == 0:
            prefetch(bucket)
        elif depth == 1 and bucket[0]:
            prefetch(self.slots + bucket[0] - 1)
            prefetch(self.slots[bucket[0] - 1].rows + 4)
        for index in range(0 if flow == NULL else flow.length):
            for offset in range(3):
                prefetch(<char*>(self.links + flow.rows[index]) + 64 * offset)

    cdef Flow* add(self, int32_t src, int32_t dst, uint32_t dest_qp) noexcept:
        """NULL if there is no room. The caller must give it a path."""
        cdef int32_t at = self.free
        if at:
            self.free = self.slots[at - 1].next_alike
        elif self.used < self.capacity:
            if 2 * self.used >= self.bucket_count and self.bucket_count < MAX_BUCKETS:
                self._spread()
            self.used += 1
            at = self.used
        else:
            self.shed += 1
            return NULL
        cdef Flow* flow = self.slots + at - 1
        memset(flow, 0, sizeof(Flow))
        flow.src, flow.dst, flow.dest_qp = src, dst, dest_qp
        self._chain(at)
        return flow

    cdef void weigh(self, Flow* flow, int sign) noexcept:
        cdef int index
        for index in range(flow.length):
            self.links[flow.rows[index]].queue_pairs += sign * flow.queue_pairs
            self.links[flow.rows[index]].rate_bps += sign * flow.rate_bps
            self.links[flow.rows[index]].is_unexported = True

    cdef void lapse(self, int64_t before_ns) noexcept:
        """A large table is swept over several calls."""
        cdef int32_t start = self.swept, end = min(self.used, self.swept + SWEPT_AT_ONCE), at
        cdef int32_t* chain
        cdef Flow* flow
        # Decided now, or a table that gains a QP in every period would have only its new slots swept.
        self.swept = end if end < self.used else 0
        for at in range(start, end):
            flow = self.slots + at
            if flow.last_ns < before_ns and flow.length:
                self.weigh(flow, -1)
                chain = self._bucket(flow.src, flow.dst, flow.dest_qp)
                while chain[0] != at + 1:
                    chain = &self.slots[chain[0] - 1].next_alike
                chain[0] = flow.next_alike
                flow.length, flow.next_alike = 0, self.free
                self.free = at + 1
