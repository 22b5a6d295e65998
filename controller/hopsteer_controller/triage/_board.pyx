# cython: boundscheck=False, wraparound=False
"""The health of calm links, and all links in the order in which queries list them."""

from cpython cimport array
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memmove, memset

from hopsteer_controller.triage._columns cimport LinkColumns
from hopsteer_controller.triage._memory cimport address_of, reserve
from hopsteer_controller.triage._records cimport *

import array

from hopsteer_controller.triage.kinds import HEALTHS

# Why a link is listed.
JUDGED, WRITTEN, TIED = 1, 2, 4

cdef tuple BY_CODE = HEALTHS
cdef array.array NO_ROWS = array.array("i")
cdef int64_t SWAMPED_SLACK_NS = 2_000_000_000


cdef class Board:
    """A link that is `tended` has its health set from outside. `revision` rises when the list changes."""

    cdef LinkColumns columns
    cdef object listing_memory, order_memory, nic_memory
    cdef uint8_t* listings
    cdef uint8_t* nic_healths
    cdef int32_t* order
    cdef int32_t ordered
    cdef int64_t[HEALTH_COUNT] health_counts
    cdef readonly array.array judged
    cdef readonly int64_t seen_lately, listed, revision

    def __cinit__(self, LinkColumns columns not None):
        self.columns, self.judged = columns, array.copy(NO_ROWS)
        self.listing_memory, self.nic_memory = reserve(columns.capacity), reserve(columns.capacity)
        self.order_memory = reserve(columns.capacity * sizeof(int32_t))
        self.listings = <uint8_t*>address_of(self.listing_memory)
        self.nic_healths = <uint8_t*>address_of(self.nic_memory)
        self.order = <int32_t*>address_of(self.order_memory)

    def counts(self):
        """By code. That of the unknown means nothing."""
        return list(self.health_counts)

    cpdef object health_of(self, link):
        cdef int32_t row = self.columns.row_of(link)
        return BY_CODE[UNKNOWN if row < 0 else self.columns.health_codes[row]]

    def state_at(self, Py_ssize_t row):
        cdef LinkRow* link = self.columns.checked(row)
        return self.columns.health_codes[row], None if link.since_ns < 0 else link.since_ns

    def tend(self, Py_ssize_t row, bint is_tended):
        self.columns.checked(row).is_tended = is_tended
        self.set_listed(row, JUDGED, True)

    cpdef int set_health(self, Py_ssize_t row, uint8_t code, int64_t now_ns) except -1:
        if code >= HEALTH_COUNT:
            raise ValueError(f"no health has the code {code}")
        self.columns.checked(row).since_ns = now_ns
        self.health_counts[self.columns.health_codes[row]] -= 1
        self.health_counts[code] += 1
        self.columns.health_codes[row] = code
        return 0

    cpdef int set_listed(self, Py_ssize_t row, uint8_t why, bint is_listed) except -1:
        self.columns.checked(row)
        cdef uint8_t before = self.listings[row]
        self.listings[row] = before | why if is_listed else before & ~why
        if self.listings[row] & ~before & 1:
            self.judged.append(row)
        if (before == 0) != (self.listings[row] == 0):
            self.listed += 1 if is_listed else -1
            self.revision += 1
        return 0

    def is_swamped(self, Py_ssize_t row, int64_t now_ns):
        """Whether the triage has lately had to shed rows that met a standing queue there."""
        return self._is_swamped(self.columns.checked(row), now_ns)

    cdef inline bint _is_swamped(self, LinkRow* link, int64_t now_ns) noexcept:
        return link.swamped_ns > max(0, now_ns - self.columns.pace_ns - SWAMPED_SLACK_NS)

    def sweep(self, int64_t now_ns, int64_t unknown_after_ns, bint tells_changes):
        """Gives each row that changes, with the code that it had."""
        cdef list changes = []
        cdef int32_t row
        cdef uint8_t code
        cdef LinkRow* link
        self.seen_lately = 0
        for row in range(self.columns.count):
            link, code = self.columns.rows + row, UNKNOWN
            if link.seen_ns and now_ns - link.seen_ns <= unknown_after_ns:
                self.seen_lately += 1
                code = CONGESTED if self._is_swamped(link, now_ns) else HEALTHY
            if code != self.columns.health_codes[row] and not link.is_tended:
                if tells_changes:
                    changes.append((row, self.columns.health_codes[row]))
                self.set_health(row, code, now_ns)
                self.set_listed(row, 1, True)
        return changes

    def nic_summary(self):
        """The addresses that have a healthy link, and the rows of all links that are worse."""
        cdef int32_t row
        cdef list troubled = []
        memset(self.nic_healths, 0, len(self.columns.addresses))
        for row in range(self.columns.count):
            if self.columns.health_codes[row] > HEALTHY:
                troubled.append(row)
            elif self.columns.health_codes[row] == HEALTHY and self.columns.rows[row].address >= 0:
                self.nic_healths[self.columns.rows[row].address] = True
        return self.nic_healths[:len(self.columns.addresses)], troubled

    def listed_rows(self, int health_bits):
        """Those whose codes' bits are set, in order. Call `sort` first."""
        cdef array.array found = array.clone(NO_ROWS, self.ordered, False)
        cdef int32_t index, row, count = 0
        for index in range(self.ordered):
            row = self.order[index]
            if self.listings[row] and health_bits >> self.columns.health_codes[row] & 1:
                found.data.as_ints[count] = row
                count += 1
        array.resize(found, count)
        return found

    def sort(self):
        """Merges in the rows that are new."""
        cdef int32_t count = self.columns.count - self.ordered, index, end = self.ordered, place
        cdef array.array fresh = array.array("i", range(self.ordered, self.columns.count))
        self._sort(<int32_t*>fresh.data.as_ints, self.order + self.ordered, count)
        for index in range(count - 1, -1, -1):
            place = self._place_of(fresh.data.as_ints[index], end)
            memmove(self.order + place + index + 1, self.order + place, (end - place) * sizeof(int32_t))
            self.order[place + index], end = fresh.data.as_ints[index], place
        self.ordered += count

    cdef int _sort(self, int32_t* rows, int32_t* spare, int32_t count) except -1:
        cdef int32_t half = count // 2, left = 0, right = half, at = 0
        if count < 2:
            return 0
        self._sort(rows, spare, half)
        self._sort(rows + half, spare, count - half)
        memmove(spare, rows, half * sizeof(int32_t))
        while left < half:
            if right < count and self._precedes(rows[right], spare[left]):
                rows[at], right = rows[right], right + 1
            else:
                rows[at], left = spare[left], left + 1
            at += 1
        return 0

    cdef int32_t _place_of(self, int32_t row, int32_t end) except -1:
        """It gallops back from `end`, since many new rows lie close together."""
        cdef int32_t step = 1, start, middle
        while step <= end and self._precedes(row, self.order[end - step]):
            end, step = end - step, 2 * step
        start = max(0, end - step)
        while start < end:
            middle = (start + end) // 2
            if self._precedes(row, self.order[middle]):
                end = middle
            else:
                start = middle + 1
        return start

    cdef bint _precedes(self, int32_t one, int32_t other) except -1:
        cdef LinkRow* first = self.columns.rows + one
        cdef LinkRow* second = self.columns.rows + other
        if min(first.switch_id, first.egress_port, second.switch_id, second.egress_port) >= 0:
            if first.switch_id != second.switch_id:
                return first.switch_id < second.switch_id
            if first.egress_port != second.egress_port:
                return first.egress_port < second.egress_port
        if (first.place == FROM_NIC) != (second.place == FROM_NIC):
            return second.place == FROM_NIC
        a, b = <tuple>self.columns.links[one], <tuple>self.columns.links[other]
        if first.place == FROM_NIC and a[1] is b[1]:
            return a[2] < b[2]
        return (a[0] or 0, a[1] or 0, a[2] or "") < (b[0] or 0, b[1] or 0, b[2] or "")

    def paths_between(self, sources, targets):
        """Those of the QPs that now run from any of these addresses to any of those."""
        cdef LinkColumns columns = self.columns
        cdef bytearray ends = bytearray(len(columns.addresses))
        cdef unsigned char[::1] roles = ends
        cdef list paths = []
        cdef int32_t at, number
        cdef Flow* flow
        for role, addresses in enumerate((sources, targets), 1):
            for address in addresses:
                number = columns.address_number(address)
                if number >= 0:
                    ends[number] |= role
        for at in range(columns.flow_table.used):
            flow = columns.flow_table.slots + at
            if flow.length and not flow.is_rollup and roles[flow.src] & 1 and roles[flow.dst] & 2:
                paths.append(tuple([columns.links[flow.rows[index]] for index in range(flow.length)]))
        return paths
