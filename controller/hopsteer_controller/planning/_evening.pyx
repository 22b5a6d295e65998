# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Where overload cannot be avoided, spreads it so that the slowest QP is as fast as possible.

A QP on k overloaded links meets k times the congestion marks, and by the square-root law gets 1/sqrt(k) of
what a rival on one link gets. A job waits for its slowest QP, so two assignments with the same busiest link
can differ by a fifth. This is a random walk near the slowest QPs, which never loads the busiest link more.
"""

cimport cython
from libc.math cimport log, sqrt
from libc.stdint cimport int32_t, int64_t

from hopsteer_controller.planning._chains cimport NO_LINK, Search

import numpy as np

cdef enum:
    LONGEST_TRY = 6
    # Finding the slow QPs looks at all of them, so it is done once for many tries.
    QPS_PER_TRY = 64
    MOST_WORK = 8000000

cdef double LEAST_SPEED_UP = 0.04
cdef double LEAST_GAIN_SHARE = 0.05
cdef double ROUNDING = 1.001
cdef double FURTHER_CHANCE = 0.4
cdef double STOP_CHANCE = 0.5
# Both as shares of the slowest QP's harm.
cdef double MOVE_PRICE = 0.02
cdef double TEMPERATURE = 0.1


cdef inline double harm(double slowdown) noexcept nogil:
    """The eighth power, so that the slowest QP outweighs the many that would wait for it anyway."""
    slowdown *= slowdown
    slowdown *= slowdown
    return slowdown * slowdown


@cython.final
cdef class _Evening:
    cdef Search on
    cdef const double[::1] fixed_loads
    cdef double[::1] weights, harms, weighted_loads
    cdef int64_t[::1] noted_in
    cdef int32_t[::1] noted, slow
    cdef int32_t noted_count
    cdef int64_t weighing

    def __cinit__(self, Search search, fixed_loads):
        self.on, self.fixed_loads, self.weighted_loads = search, fixed_loads, fixed_loads.copy()
        self.weights, self.harms = np.zeros((2, len(search.homes)))
        self.noted_in = np.zeros(len(fixed_loads), dtype=np.int64)
        self.noted = np.empty(len(fixed_loads), dtype=np.int32)
        self.slow = np.empty(len(search.homes), dtype=np.int32)
        self.weighing = 1

    cdef void note(self, int32_t path) noexcept nogil:
        """Lists the path's links for the next weighing."""
        cdef int32_t hop, link
        for hop in range(self.on.width):
            link = self.on.paths[path, hop]
            if link != NO_LINK and self.noted_in[link] != self.weighing:
                self.noted_in[link], self.noted[self.noted_count] = self.weighing, link
                self.noted_count += 1

    cdef void set_weight(self, int32_t qp) noexcept nogil:
        cdef int32_t hop, link, crossings = 0
        for hop in range(self.on.width):
            link = self.on.paths[self.on.taken[qp], hop]
            crossings += link != NO_LINK and self.on.is_overloaded(link)
        cdef double weight = 1 / sqrt(max(crossings, 1))
        if weight != self.weights[qp]:
            self.weights[qp] = weight
            self.note(self.on.taken[qp])

    cdef double set_harm(self, int32_t qp) noexcept nogil:
        cdef int32_t hop, link
        cdef double slowdown = 1, before = self.harms[qp]
        for hop in range(self.on.width):
            link = self.on.paths[self.on.taken[qp], hop]
            if link != NO_LINK and self.on.is_overloaded(link):
                slowdown = max(slowdown, self.weighted_loads[link] * self.on.per_capacity[link] / self.weights[qp])
        self.harms[qp] = harm(slowdown)
        return self.harms[qp] - before

    cdef double weigh(self) noexcept nogil:
        """Brings all that the noted links affect up to date, and returns the change in harm."""
        cdef int32_t index, link, place, qp
        cdef double total = 0
        for index in range(self.noted_count):
            place = self.on.first_user[self.noted[index]]
            while place != NO_LINK:
                self.set_weight(place // self.on.width)
                place = self.on.next_user[place]
        for index in range(self.noted_count):
            link = self.noted[index]
            self.weighted_loads[link], place = self.fixed_loads[link], self.on.first_user[link]
            while place != NO_LINK:
                qp, place = place // self.on.width, self.on.next_user[place]
                self.weighted_loads[link] += self.on.demands[qp] * self.weights[qp]
        for index in range(self.noted_count):
            place = self.on.first_user[self.noted[index]]
            while place != NO_LINK:
                total += self.set_harm(place // self.on.width)
                place = self.on.next_user[place]
                self.on.work += 2 * self.on.width
        self.noted_count, self.weighing = 0, self.weighing + 1
        return total

    cdef double adopt(self, const int32_t[::1] taken) noexcept nogil:
        cdef int32_t qp
        for qp in range(taken.shape[0]):
            if taken[qp] != self.on.taken[qp]:
                self.shift(qp, taken[qp])
        return self.weigh()

    cdef int32_t shift(self, int32_t qp, int32_t path) noexcept nogil:
        """Returns the change in the number of QPs that the plan moves."""
        cdef int32_t left = self.on.taken[qp]
        self.on.leave(qp)
        self.on.join(qp, path)
        self.note(left)
        self.note(path)
        return (path != self.on.homes[qp]) - (left != self.on.homes[qp])

    cdef int32_t any_sharer(self, int32_t qp) noexcept nogil:
        """The QP itself, or one that shares an overloaded link with it."""
        cdef int32_t hop, link, place, count = 0, chosen = qp
        for hop in range(self.on.width):
            link = self.on.paths[self.on.taken[qp], hop]
            place = self.on.first_user[link] if link != NO_LINK and self.on.is_overloaded(link) else NO_LINK
            while place != NO_LINK:
                count += 1
                if self.on.draw() * count < 1:
                    chosen = place // self.on.width
                place = self.on.next_user[place]
        self.on.work += count
        return chosen

    cdef bint passes(self, double most_share) noexcept nogil:
        cdef int32_t index
        for index in range(self.noted_count):
            if self.on.loads[self.noted[index]] * self.on.per_capacity[self.noted[index]] > most_share:
                return True
        return False

    cdef double troubled_harm(self, int32_t qp) noexcept nogil:
        """Estimates alone move nothing, so only a QP on a link in trouble counts as slow."""
        cdef int32_t hop, link
        for hop in range(self.on.width):
            link = self.on.paths[self.on.taken[qp], hop]
            if link != NO_LINK and self.on.is_target[link]:
                return self.harms[qp]
        return 0

    cdef void try_near(self, int32_t qp, double worst_harm, double most_share) noexcept nogil:
        """Moves a QP nearby at random, lets others make way, and keeps the result if it is not much worse."""
        cdef int32_t count = 0, moves = 0, link, path
        cdef double allowed
        qp = self.any_sharer(qp)
        while self.on.draw() < FURTHER_CHANCE:
            qp = self.any_sharer(qp)
        path = self.on.first_paths[qp] + <int32_t>(self.on.draw() * (self.on.end_paths[qp] - self.on.first_paths[qp]))
        self.on.chain += 1
        while qp != NO_LINK:
            self.on.moved[count], self.on.moved_from[count] = qp, self.on.taken[qp]
            self.on.last_chain[qp] = self.on.chain
            moves += self.shift(qp, path)
            link = self.on.worst_link(qp, self.on.moved_from[count])
            count += 1
            if link == NO_LINK or count == LONGEST_TRY:
                break
            if self.on.loads[link] * self.on.per_capacity[link] <= most_share and self.on.draw() < STOP_CHANCE:
                break
            qp = self.on.next_to_move(link, &path)
        allowed = -TEMPERATURE * log(1 - self.on.draw()) - MOVE_PRICE * moves
        if not self.passes(most_share) and self.weigh() <= allowed * worst_harm:
            self.on.mark_targets(count)
            return
        while count:
            count -= 1
            self.shift(self.on.moved[count], self.on.moved_from[count])
        self.weigh()

    cdef bint speed_up_slowest(self, double most_share) noexcept nogil:
        cdef double worst_harm = 0, slow_harm
        cdef int32_t qp, count, qps = self.on.homes.shape[0], _
        for qp in range(qps):
            worst_harm = max(worst_harm, self.troubled_harm(qp))
        slow_harm = worst_harm * harm(1 - LEAST_SPEED_UP)
        # Some QP on the busiest link is always slowed by that link's whole load.
        while slow_harm > harm(most_share) and self.on.work < MOST_WORK:
            count = 0
            for qp in range(qps):
                self.slow[count] = qp
                count += self.harms[qp] > slow_harm and self.troubled_harm(qp) > 0
            if not count:
                return True
            self.on.work += qps
            for _ in range(max(count, qps // QPS_PER_TRY)):
                self.try_near(self.slow[<int32_t>(self.on.draw() * count)], worst_harm, most_share)
        return False


cdef even_out(Search search, fixed_loads, capacities):
    cdef _Evening evening = _Evening(search, fixed_loads)
    cdef double most_share = np.max(np.asarray(search.loads) / capacities) * ROUNDING
    cdef bint has_gained = True
    cdef int32_t qp
    harms, homes, best = np.asarray(evening.harms), np.asarray(search.homes), np.array(search.taken)
    for qp in range(len(homes)):
        evening.note(search.taken[qp])
    evening.adopt(homes)
    is_lighter = most_share < (1 - LEAST_SPEED_UP) * np.max(np.asarray(search.loads) / capacities)
    harms_before, search.work = harms.copy(), 0
    evening.adopt(best)
    while has_gained:
        best = np.array(search.taken)
        with nogil:
            has_gained = evening.speed_up_slowest(most_share)
    evening.adopt(best)
    # Chains would undo the last plan's evening, and this would redo it in another way, for ever.
    if not is_lighter and harms.sum() > harms_before.sum() - LEAST_GAIN_SHARE * harms_before[best != homes].sum():
        evening.adopt(homes)
