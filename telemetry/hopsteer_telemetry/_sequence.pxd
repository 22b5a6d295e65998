# Counts an exporter's lost messages from their sequence numbers.
#
# A number ahead of the one expected opens a hole, and a message that lands in a hole came late. Any other
# number is a stray: a duplicate, or the start of a new run. Only a second stray that follows it says which.

from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef enum:
    MAX_HOLES = 16
    HOLE_LIFETIME_NS = 2000000000
    LONGEST_LOSS = 1 << 24  # a longer step is likelier a restart

cdef struct Hole:
    uint32_t start, size
    int64_t opened_ns

cdef struct Sequence:
    bint expects, has_stray, has_former
    uint32_t expected, after_stray
    uint32_t former  # what was expected before the last restart, in case that was a run of duplicates
    uint32_t next_hole
    uint64_t missed, late, restarts
    Hole holes[MAX_HOLES]


cdef inline void open_hole(Sequence* sequence, uint32_t start, uint32_t size, int64_t now_ns) noexcept nogil:
    if size:
        sequence.holes[sequence.next_hole] = Hole(start, size, now_ns)
        sequence.next_hole = (sequence.next_hole + 1) % MAX_HOLES


cdef inline bint fill_hole(Sequence* sequence, uint32_t number, uint32_t count, int64_t now_ns) noexcept nogil:
    cdef int index
    cdef uint32_t before
    cdef Hole hole
    for index in range(MAX_HOLES):
        hole = sequence.holes[index]
        before = number - hole.start
        if before < hole.size and now_ns - hole.opened_ns <= HOLE_LIFETIME_NS:
            count = min(count, hole.size - before)
            sequence.late += count
            sequence.holes[index] = Hole(number + count, hole.size - before - count, hole.opened_ns)
            open_hole(sequence, hole.start, before, hole.opened_ns)
            return True
    return False


cdef inline void forget_sequence(Sequence* sequence) noexcept nogil:
    """The next number is taken as it comes."""
    sequence.expects = sequence.has_stray = sequence.has_former = False


cdef inline void restart_sequence(Sequence* sequence) noexcept nogil:
    cdef int index
    forget_sequence(sequence)
    sequence.restarts += 1
    for index in range(MAX_HOLES):
        sequence.holes[index].size = 0


cdef inline void follow_sequence(Sequence* sequence, uint32_t number, uint32_t count, int64_t now_ns) noexcept nogil:
    """The message used up `count` numbers, from `number` on."""
    cdef uint32_t ahead = number - sequence.expected, former = sequence.expected
    if not sequence.expects or (sequence.has_former and number == sequence.former):
        ahead, sequence.has_former = 0, False
    elif ahead >= LONGEST_LOSS:
        if fill_hole(sequence, number, count, now_ns) or number + count == sequence.expected:
            return
        ahead = number - sequence.after_stray
        if not sequence.has_stray or ahead >= LONGEST_LOSS:
            sequence.has_stray, sequence.after_stray = True, number + count
            return
        restart_sequence(sequence)
        ahead, sequence.has_former, sequence.former = 0, True, former
    sequence.missed += ahead
    open_hole(sequence, number - ahead, ahead, now_ns)
    sequence.expects, sequence.has_stray, sequence.expected = True, False, number + count
