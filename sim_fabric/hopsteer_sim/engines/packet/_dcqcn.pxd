# DCQCN as NICs run it, with the HPCC authors' parameters. Rates are shares of the line rate.
#
# Its timers would outnumber the packets, so they are worked out when the rate is next needed.
# With no congestion control nothing is marked, and this only recovers from the cut after a NAK.

from libc.math cimport pow
from libc.stdint cimport INT64_MAX, int32_t, int64_t

cdef enum:
    ALPHA_EVERY_PS = 1000000
    CUT_EVERY_PS = 4000000

cdef struct Dcqcn:
    double target_share, alpha
    int64_t first_mark_ps, alpha_due_ps, cut_due_ps, increase_due_ps
    int32_t increases  # since the last cut
    bint marked_lately


cdef inline double least_share() noexcept nogil:
    return 0.01


cdef inline Dcqcn fresh_dcqcn() noexcept nogil:
    return Dcqcn(1, 1, -1, INT64_MAX, INT64_MAX, INT64_MAX, 0, False)


cdef inline void update_alpha(Dcqcn* state, int64_t now_ps) noexcept nogil:
    cdef double gain = 1.0 / 256
    cdef int64_t further
    if state.alpha_due_ps <= now_ps:
        further = (now_ps - state.alpha_due_ps) // ALPHA_EVERY_PS
        state.alpha = ((1 - gain) * state.alpha + gain * state.marked_lately) * pow(1 - gain, further)
        state.marked_lately = False
        state.alpha_due_ps += (further + 1) * ALPHA_EVERY_PS


cdef inline double cut(Dcqcn* state, double share, double by, int64_t next_increase_ps) noexcept nogil:
    state.increases, state.increase_due_ps = 0, next_increase_ps
    return max(least_share(), share * (1 - by))


cdef inline double catch_up(Dcqcn* state, double share, int64_t now_ps, int64_t increase_every_ps) noexcept nogil:
    """Returns the rate after every cut and increase that has fallen due."""
    while min(state.cut_due_ps, state.increase_due_ps) <= now_ps:
        if state.cut_due_ps <= state.increase_due_ps:
            update_alpha(state, state.cut_due_ps)
            if state.increases:
                state.target_share = share
            share = cut(state, share, state.alpha / 2, state.cut_due_ps + increase_every_ps)
            state.cut_due_ps = INT64_MAX
            continue
        # One step of fast recovery, one additive step, and hyper increase from then on.
        state.target_share += 0 if state.increases == 0 else 0.0002 if state.increases == 1 else 0.002
        state.target_share = min(1.0, state.target_share)
        share = (share + state.target_share) / 2
        state.increases += 1
        state.increase_due_ps += increase_every_ps
        if share > 0.9999:
            share, state.increase_due_ps = 1, INT64_MAX
    return share


cdef inline void note_mark(Dcqcn* state, int64_t now_ps) noexcept nogil:
    if state.first_mark_ps < 0:
        state.first_mark_ps, state.alpha_due_ps = now_ps, now_ps + ALPHA_EVERY_PS
    else:
        update_alpha(state, now_ps)
        state.marked_lately = True
    state.cut_due_ps = now_ps + CUT_EVERY_PS - (now_ps - state.first_mark_ps) % CUT_EVERY_PS
