# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Lightens overloaded links by chains of moves.

A QP leaves the link for its cheapest other path. If that overloads a link, a QP there does the same, and so
on. A chain is kept only if it gains as a whole. On two tiers with equal QPs these are the alternating paths
of an edge colouring. Short chains are tried everywhere before long ones, so that few QPs change.

A link's cost grows with the fourth power of its load, so the busiest link outweighs several lighter ones.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t

import numpy as np

from hopsteer_proto.plans import FULL_LOAD

cdef enum:
    LONGEST_CHAIN = 4096
    # Links looked at: a limit on time that, unlike a clock, gives the same plan on every machine.
    WORK_PER_QP = 8000
    LEAST_WORK = 4000000
    # A third of a second or so. The next period's search goes on from where this one stopped.
    MOST_WORK = 32000000
    FINAL_ROUNDS = 12

cdef double FULL_SHARE = FULL_LOAD
# A chain must keep this much of what its first QP's leaving gains. Less is shuffling the estimates' noise.
cdef double LEAST_GAIN_SHARE = 0.25


cdef inline double cost(double share) noexcept nogil:
    return 0 if share <= FULL_SHARE else share * share * share * share - 1


@cython.final
cdef class Search:
    def __cinit__(self, paths, first_paths, end_paths, homes, demands, fixed_loads, capacities, uint64_t seed):
        self.paths, self.first_paths, self.end_paths, self.homes = paths, first_paths, end_paths, homes
        self.demands, self.loads, self.per_capacity = demands, fixed_loads.copy(), 1 / capacities
        self.width, self.taken, self.random = paths.shape[1], homes.copy(), seed | 1
        self.first_user = np.full(len(capacities), NO_LINK, dtype=np.int32)
        self.next_user, self.previous_user = np.empty((2, len(homes) * self.width), dtype=np.int32)
        self.last_chain = np.zeros(len(homes), dtype=np.int64)
        self.is_target = np.zeros(len(capacities), dtype=np.uint8)
        self.moved, self.moved_from = np.empty((2, LONGEST_CHAIN), dtype=np.int32)

    cdef inline double draw(self) noexcept nogil:
        self.random ^= self.random << 13
        self.random ^= self.random >> 7
        self.random ^= self.random << 17
        return (self.random >> 11) / 9007199254740992.0

    cdef inline double change(self, int32_t link, double demand) noexcept nogil:
        cdef double load = self.loads[link], per_capacity = self.per_capacity[link]
        return cost((load + demand) * per_capacity) - cost(load * per_capacity)

    cdef double join(self, int32_t qp, int32_t path) noexcept nogil:
        """Returns the change in cost, as `leave` does."""
        cdef int32_t hop, link, place
        cdef double total = 0
        self.taken[qp] = path
        for hop in range(self.width):
            link, place = self.paths[path, hop], qp * self.width + hop
            if link != NO_LINK:
                total += self.change(link, self.demands[qp])
                self.loads[link] += self.demands[qp]
                self.next_user[place], self.previous_user[place] = self.first_user[link], NO_LINK
                if self.first_user[link] != NO_LINK:
                    self.previous_user[self.first_user[link]] = place
                self.first_user[link] = place
        return total

    cdef double leave(self, int32_t qp) noexcept nogil:
        cdef int32_t hop, link, place
        cdef double total = 0
        for hop in range(self.width):
            link, place = self.paths[self.taken[qp], hop], qp * self.width + hop
            if link != NO_LINK:
                total += self.change(link, -self.demands[qp])
                self.loads[link] -= self.demands[qp]
                if self.next_user[place] != NO_LINK:
                    self.previous_user[self.next_user[place]] = self.previous_user[place]
                if self.previous_user[place] == NO_LINK:
                    self.first_user[link] = self.next_user[place]
                else:
                    self.next_user[self.previous_user[place]] = self.next_user[place]
        return total

    cdef int32_t cheapest_path(self, int32_t qp, int32_t avoided, double* least) noexcept nogil:
        """For a QP that has left its path. Ties go to the path that it started on, then to lighter links."""
        cdef int32_t path, hop, link, best = NO_LINK
        cdef double total, share, demand = self.demands[qp]
        # Most of the time goes here, and a member would be read from memory again at every use.
        cdef const int32_t* links
        cdef const double* loads = &self.loads[0]
        cdef const double* per_capacity = &self.per_capacity[0]
        cdef int32_t width = self.width, home = self.homes[qp]
        cdef double lowest = INFINITY
        self.work += (self.end_paths[qp] - self.first_paths[qp]) * self.width
        for path in range(self.first_paths[qp], self.end_paths[qp]):
            total, links = 0 if path == home else 0.01, &self.paths[path, 0]
            for hop in range(width):
                link = links[hop]
                if link == avoided:
                    break
                if link != NO_LINK:
                    share = loads[link] * per_capacity[link]
                    total += cost((loads[link] + demand) * per_capacity[link]) - cost(share) + 0.001 * share
                if total >= lowest * 1.1:
                    break
            else:
                total *= 1 + 0.05 * self.draw()
                if total < lowest:
                    lowest, best = total, path
        least[0] = lowest
        return best

    cdef int32_t next_to_move(self, int32_t link, int32_t* to_path) noexcept nogil:
        """Of a few QPs on the link that this chain has not moved, the one whose leaving costs least."""
        cdef int32_t[4] candidates
        cdef int32_t place = self.first_user[link], count = 0, qp, best = NO_LINK, path, home, index
        cdef double least = INFINITY, total, joining
        while place != NO_LINK:
            qp, place = place // self.width, self.next_user[place]
            self.work += 1
            if self.last_chain[qp] != self.chain and self.end_paths[qp] - self.first_paths[qp] > 1:
                index = count if count < 4 else <int32_t>(self.draw() * (count + 1))
                count += 1
                if index < 4:
                    candidates[index] = qp
        for index in range(min(count, 4)):
            qp = candidates[index]
            home = self.taken[qp]
            total = self.leave(qp) * (1 + 0.05 * self.draw())
            path = self.cheapest_path(qp, link, &joining)
            self.join(qp, home)
            if path != NO_LINK and total + joining < least:
                least, best, to_path[0] = total + joining, qp, path
        return best

    cdef int32_t worst_link(self, int32_t qp, int32_t left_path) noexcept nogil:
        """Of those that the QP has just joined, if it overloads any."""
        cdef int32_t hop, link, worst = NO_LINK
        cdef double most = 0, added
        for hop in range(self.width):
            link = self.paths[self.taken[qp], hop]
            if link != NO_LINK and link != self.paths[left_path, hop]:
                added = -self.change(link, -self.demands[qp]) * (1 + 0.05 * self.draw())
                if added > most:
                    most, worst = added, link
        return worst

    cdef bint relieve(self, int32_t link, int32_t most_moves) noexcept nogil:
        cdef int32_t count = 0, qp, left, path = 0
        cdef double total = 0, needed = 0
        self.chain += 1
        while link != NO_LINK and count < most_moves:
            qp = self.next_to_move(link, &path)
            if qp == NO_LINK:
                break
            if count == 0:
                # Cheapest first can go round among QPs of one size, so the last tries start anywhere.
                if most_moves == LONGEST_CHAIN and self.draw() < 0.75:
                    path = self.first_paths[qp]
                    path += <int32_t>(self.draw() * (self.end_paths[qp] - path))
                needed = LEAST_GAIN_SHARE * self.change(link, -self.demands[qp])
            self.moved[count], self.moved_from[count], self.last_chain[qp] = qp, self.taken[qp], self.chain
            total += self.leave(qp)
            total += self.join(qp, path)
            left, link = link, self.worst_link(qp, self.moved_from[count])
            # A large QP may have to push out several small ones.
            if link == NO_LINK and count and self.is_overloaded(left):
                link = left
            count += 1
            if total <= needed < 0:
                self.mark_targets(count)
                return True
        while count:
            count -= 1
            self.leave(self.moved[count])
            self.join(self.moved[count], self.moved_from[count])
        return False

    cdef void mark_targets(self, int32_t moves) noexcept nogil:
        """What a chain has overloaded must be relieved in its turn."""
        cdef int32_t index, hop, link
        for index in range(moves):
            for hop in range(self.width):
                link = self.paths[self.taken[self.moved[index]], hop]
                if link != NO_LINK and self.is_overloaded(link):
                    self.is_target[link] = True

    cdef inline bint is_overloaded(self, int32_t link) noexcept nogil:
        return self.loads[link] * self.per_capacity[link] > FULL_SHARE

    cdef void run(self, const int32_t[::1] targets) noexcept nogil:
        cdef int64_t most_work = max(<int64_t>LEAST_WORK, <int64_t>WORK_PER_QP * self.homes.shape[0])
        most_work = min(most_work, <int64_t>MOST_WORK)
        cdef int32_t qp, index, link, most_moves = 1, rounds = 0, final_rounds = 0
        cdef bint has_gained
        for qp in range(self.homes.shape[0]):
            self.join(qp, self.homes[qp])
        for index in range(targets.shape[0]):
            self.is_target[targets[index]] = True
        while final_rounds < FINAL_ROUNDS:
            has_gained = False
            for link in range(self.loads.shape[0]):
                while self.is_target[link] and self.is_overloaded(link) and self.work < most_work:
                    if not self.relieve(link, most_moves):
                        break
                    has_gained = True
            rounds = 0 if has_gained else rounds + 1
            if most_moves == LONGEST_CHAIN:
                final_rounds = rounds
            elif rounds >= 2 or most_moves > 16:
                most_moves, rounds = min(2 * most_moves, <int32_t>LONGEST_CHAIN), 0
        self.send_home()

    cdef void send_home(self) noexcept nogil:
        """Takes back the moves that later chains have made needless."""
        cdef int32_t qp, path
        for qp in range(self.homes.shape[0]):
            path = self.taken[qp]
            if path != self.homes[qp] and self.leave(qp) + self.join(qp, self.homes[qp]) > 0:
                self.leave(qp)
                self.join(qp, path)
