# Follows one direction's request PSNs, and tells loss from reordering and retransmission.
#
# A skipped PSN is a hole, and counts as lost at once. A packet that fills a hole is forgiven as
# reordering. If the PSNs after it then come again, the sender had gone back, so it was a
# retransmission after all and the forgiveness is withdrawn.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc

from hopsteer_telemetry.wire.packet cimport ABSENT

cdef enum:
    HOLE_WINDOW = 8192  # how late a packet may be: 32 MB, or 0.7 ms of a 400G link
    SMALLEST_MTU_BYTES = 256
    LARGEST_MTU_BYTES = 4096

cdef enum Replay:
    NO_REPLAY
    ONE_DUPLICATE
    REPLAYING

cdef struct PsnTracker:
    uint32_t highest
    bint expects_next  # nothing is pending that the very next PSN would settle
    uint64_t in_order_run  # PSNs that the window of holes has yet to slide over
    uint32_t mtu_bytes  # 0 until known; reads give only a lower bound
    bint started
    int64_t highest_read_bytes  # 0 unless the highest PSN was a read request
    uint32_t holes_left_in  # PSNs until the newest hole leaves the window
    uint8_t* holes  # a bit per PSN, allocated at the first gap
    Replay replay
    bint behind  # whether the last packet was an old one
    uint32_t last_old, next_old  # that old packet's PSN, and the one that would follow it
    uint32_t late_psns  # forgiven in the present run of old packets
    uint32_t late_packets
    uint32_t skipped_in_replay  # counted only once the replay is seen to go on from there

cdef struct PsnStep:
    uint32_t advance
    uint32_t skipped
    int32_t forgiven
    int32_t reordered
    uint32_t retransmitted


cdef inline int32_t psn_distance(uint32_t later, uint32_t earlier) noexcept nogil:
    return (<int32_t>((later - earlier) << 8)) >> 8


cdef inline uint32_t psns_used(int64_t read_bytes, uint32_t mtu_bytes) noexcept nogil:
    if read_bytes <= 0 or mtu_bytes == 0:
        return 1
    return (<uint64_t>read_bytes + mtu_bytes - 1) // mtu_bytes


cdef inline uint32_t psns_used_by_read(PsnTracker* tracker, uint32_t jump) noexcept nogil:
    """A read takes a PSN per response packet. An unknown MTU is taken as the one that explains the most."""
    cdef int64_t read_bytes = tracker.highest_read_bytes
    cdef uint32_t mtu_bytes = tracker.mtu_bytes or <uint32_t>SMALLEST_MTU_BYTES
    if read_bytes == ABSENT:
        return jump
    while psns_used(read_bytes, mtu_bytes) > jump and mtu_bytes < LARGEST_MTU_BYTES:
        mtu_bytes *= 2
    if psns_used(read_bytes, mtu_bytes) == jump or mtu_bytes > SMALLEST_MTU_BYTES:
        tracker.mtu_bytes = mtu_bytes
    return min(jump, psns_used(read_bytes, mtu_bytes))


cdef inline bint set_hole(PsnTracker* tracker, uint32_t psn, bint is_hole) noexcept nogil:
    """Returns whether it was a hole before."""
    cdef uint8_t* byte = &tracker.holes[(psn % HOLE_WINDOW) >> 3]
    cdef uint8_t bit = 1 << (psn & 7)
    cdef bint was_hole = byte[0] & bit != 0
    byte[0] = (byte[0] | bit) if is_hole else (byte[0] & ~bit)
    return was_hole


cdef inline void slide_window(PsnTracker* tracker, uint32_t psn, uint32_t jump, uint32_t skipped) noexcept nogil:
    cdef uint32_t back = 0
    if tracker.holes == NULL:
        tracker.holes = <uint8_t*>calloc(HOLE_WINDOW // 8, 1)
        if tracker.holes == NULL:
            return
    while back < min(jump, <uint32_t>HOLE_WINDOW):
        if back > skipped and back + 8 <= min(jump, <uint32_t>HOLE_WINDOW) and (psn - back) & 7 == 7:
            tracker.holes[((psn - back) % HOLE_WINDOW) >> 3] = 0
            back += 8
        else:
            set_hole(tracker, psn - back, 0 < back <= skipped)
            back += 1
    tracker.holes_left_in = HOLE_WINDOW if skipped else tracker.holes_left_in - min(jump, tracker.holes_left_in)


cdef inline void note_old_psn(PsnTracker* tracker, uint32_t psn, int64_t read_bytes, PsnStep* step) noexcept nogil:
    cdef uint32_t age = psn_distance(tracker.highest, psn)
    cdef uint32_t used = psns_used(read_bytes, tracker.mtu_bytes)
    cdef int32_t ahead = psn_distance(psn, tracker.next_old) if tracker.behind else -1
    cdef uint32_t most_used = psns_used(read_bytes, tracker.mtu_bytes or <uint32_t>SMALLEST_MTU_BYTES)
    cdef uint32_t filled = 0
    if tracker.behind and psn == tracker.last_old:  # mirrors and `tcpdump -i any` show each frame twice
        step.retransmitted = 1
        return
    if tracker.holes_left_in and age < HOLE_WINDOW:
        while filled < min(most_used, age) and set_hole(tracker, psn + filled, False):
            filled += 1
    if ahead < 0 or (filled and ahead > 0 and tracker.replay != REPLAYING):  # a new run of old packets
        tracker.replay = NO_REPLAY
        tracker.late_psns = tracker.late_packets = tracker.skipped_in_replay = 0
    if filled and tracker.replay == NO_REPLAY:
        step.forgiven, step.reordered = filled, 1
        tracker.late_psns += filled
        tracker.late_packets += 1
    elif ahead == 0:
        step.skipped = tracker.skipped_in_replay
        step.forgiven, step.reordered = -<int32_t>tracker.late_psns, -<int32_t>tracker.late_packets
        step.retransmitted = 1 + tracker.late_packets
        tracker.replay = REPLAYING
        tracker.late_psns = tracker.late_packets = tracker.skipped_in_replay = 0
    else:
        step.retransmitted = 1
        if ahead > 0 and (tracker.replay == REPLAYING or tracker.late_packets):
            tracker.skipped_in_replay += ahead
        if tracker.replay == NO_REPLAY:
            tracker.replay = ONE_DUPLICATE
    tracker.last_old, tracker.next_old = psn, psn + used
    # After a read of unknown size, nothing says which PSN should follow.
    tracker.behind = read_bytes == 0 or (read_bytes != ABSENT and tracker.mtu_bytes != 0)


cdef inline bint take_if_next(PsnTracker* tracker, uint32_t psn) noexcept nogil:
    """The short cut for a request in order that is not a read."""
    if not tracker.expects_next or psn != (tracker.highest + 1) & 0xFFFFFF:
        return False
    tracker.highest = psn
    tracker.in_order_run += 1
    return True


cdef inline PsnStep track_psn(
    PsnTracker* tracker, uint32_t psn, int64_t read_bytes, int32_t longest_jump, bint gaps_are_holes
) noexcept nogil:
    """A jump past `longest_jump`, either way, is a new connection that reuses the QP number."""
    cdef PsnStep step = PsnStep(0, 0, 0, 0, 0)
    cdef int32_t jump = psn_distance(psn, tracker.highest)
    if tracker.holes_left_in and tracker.in_order_run:
        slide_window(tracker, tracker.highest, min(tracker.in_order_run, <uint64_t>HOLE_WINDOW), 0)
    tracker.in_order_run, tracker.expects_next = 0, False
    if not tracker.started or jump > longest_jump or jump < -longest_jump:
        tracker.started = True
        tracker.mtu_bytes = 0
        if tracker.holes_left_in:
            slide_window(tracker, psn, HOLE_WINDOW, 0)
    elif jump <= 0:
        note_old_psn(tracker, psn, read_bytes, &step)
        return step
    else:
        step.advance = jump
        step.skipped = jump - (1 if tracker.highest_read_bytes == 0 else psns_used_by_read(tracker, jump))
        if (step.skipped and gaps_are_holes) or tracker.holes_left_in:
            slide_window(tracker, psn, jump, step.skipped if gaps_are_holes else 0)
    tracker.highest = psn
    tracker.highest_read_bytes = read_bytes
    tracker.behind, tracker.expects_next = False, read_bytes == 0
    return step
