# cython: boundscheck=False, wraparound=False
"""Reads a serialized SummaryColumns with no Python object for a row. It refuses what `from_columns` does."""

from cpython.mem cimport PyMem_Free
from libc.math cimport NAN
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from hopsteer_controller.triage._memory cimport address_of, reserve
from hopsteer_controller.triage._records cimport MOST_HOPS, Hop, Sight, set_traffic
from hopsteer_controller.triage._spellings cimport fetch_spelling, resize_spellings, slot_of
from hopsteer_controller.triage._wire cimport Reader, take_bytes, take_counted, take_varint, unzigzag

from hopsteer_proto import rows as layout
from hopsteer_proto.rows import MalformedReportError, from_row
from hopsteer_runtime.addresses import canonical_ip

cdef enum:
    VARINT, FIXED_64, COUNTED, GROUP_START, GROUP_END, FIXED_32
    MOST_GROUPS = 100
cdef enum:
    CURRENT = 1, PATH_COMPLETE = 2, ECHOED = 4, LOSS_KNOWN = 8

cdef Py_ssize_t MOST_ROWS = layout.MAX_REPORT_ROWS
cdef int64_t MOST_PACKETS = layout.MAX_PACKETS_PER_MESSAGE, LONGEST_SPAN_NS = layout.LONGEST_SPAN_NS
cdef dict NAMES = dict(enumerate(("src", "dst", *layout.ROW_FIELDS, "hops", "ended_ms_ago"), SRC))
NAMES.update(enumerate(layout.HOP_COLUMNS, FIRST_HOP_FIELD))
cdef list PACKET_FIELDS = [number for number, name in NAMES.items() if name in layout.PACKET_COLUMNS]
cdef int64_t LOWEST[FIELD_COUNT]
cdef int64_t HIGHEST[FIELD_COUNT]
for number, name in NAMES.items():
    LOWEST[number], HIGHEST[number] = layout.RANGES.get(name, (0, 0))


cdef inline Py_ssize_t room_of(uint64_t field) noexcept:
    if SRC <= field <= ENDED_MS_AGO:
        return MOST_ROWS
    return MOST_ROWS * MOST_HOPS if FIRST_HOP_FIELD <= field < FIELD_COUNT else 0


cdef inline double figure(int64_t value) noexcept:
    return NAN if value < 0 else <double>value


cdef class Report:
    """It holds the last one read."""

    def __cinit__(self):
        self.memory = reserve(sizeof(int64_t) * (2 * MOST_ROWS + sum([room_of(field) for field in NAMES])))
        self.first_hops = <int64_t*>address_of(self.memory)
        self.numbers = <int32_t*>(self.first_hops + MOST_ROWS)
        cdef int64_t* free = self.first_hops + 2 * MOST_ROWS
        for field in NAMES:
            self.values[field] = free
            free += room_of(field)
        resize_spellings(&self.checked, 64)

    def __dealloc__(self):
        PyMem_Free(self.checked.slots)

    cdef int read(self, const unsigned char[::1] data, list known) except -1:
        """`checked` gives the place in `known` of each address that has been checked before."""
        cdef list spellings = []
        cdef Py_ssize_t row, hops = 0
        cdef int field
        self.rows = self.untimed = 0
        for field in range(FIELD_COUNT):
            self.counts[field] = 0
        if data.shape[0]:
            self._split(Reader(&data[0], data.shape[0], False), spellings)
        cdef Py_ssize_t count = self.counts[SRC]
        if count > MOST_ROWS or self.counts[ADDRESSES] > 2 * MOST_ROWS:
            raise MalformedReportError(f"{count} rows, {self.counts[ADDRESSES]} addresses: limit {MOST_ROWS} rows")
        self._check_counts()
        self.spellings, self.known = spellings, known
        try:
            for row in range(len(spellings)):
                self.numbers[row] = slot_of(&self.checked, hash(spellings[row])).number - 1
                if self.numbers[row] < 0:
                    spellings[row] = canonical_ip(spellings[row].decode())
        except ValueError as error:
            raise MalformedReportError(f"addresses: {error}") from None
        self._check(HOPS, count, 0, MOST_HOPS)
        for row in range(count):
            self.first_hops[row] = hops
            hops += self.values[HOPS][row]
        for field in range(DEST_QP, HOPS):
            self._check(field, count, LOWEST[field], HIGHEST[field])
        for field in range(FIRST_HOP_FIELD, FIELD_COUNT):
            self._check(field, hops, LOWEST[field], HIGHEST[field])
        if self.counts[ENDED_MS_AGO]:
            self._check(ENDED_MS_AGO, count, 0, HIGHEST[<int>ENDED_MS_AGO])
        for field in range(SRC, DST + 1):
            self._check(field, count, 0, len(spellings) - 1)
        self.rows = count
        return 0

    cdef str address(self, Py_ssize_t index):
        return self.spellings[index] if self.numbers[index] < 0 else self.known[self.numbers[index]]

    cdef int _split(self, Reader reader, list spellings) except -1:
        """As protobuf's own parsers do, it takes values packed or not, and skips fields that it does not know."""
        cdef uint64_t tag, field
        cdef uint64_t[MOST_GROUPS] groups
        cdef Py_ssize_t depth = 0
        cdef Reader part
        while reader.left:
            tag = take_varint(&reader)
            field = 0 if depth else tag >> 3
            if tag & 7 == COUNTED:
                part = take_counted(&reader)
                if field == ADDRESSES:
                    self.counts[ADDRESSES] += 1
                    if len(spellings) < 2 * MOST_ROWS:
                        spellings.append((<const char*>part.at)[:part.left])
                        fetch_spelling(&self.checked, hash(spellings[len(spellings) - 1]))
                elif room_of(field):
                    if part.left:
                        self._append(field, &part, True)
                    reader.is_broken |= part.is_broken
            elif tag & 7 == VARINT and room_of(field):
                self._append(field, &reader, False)
            elif tag & 7 == VARINT:
                take_varint(&reader)
            elif tag & 7 == FIXED_64 or tag & 7 == FIXED_32:
                take_bytes(&reader, 8 if tag & 7 == FIXED_64 else 4)
            elif tag & 7 == GROUP_START and depth < MOST_GROUPS:
                groups[depth] = tag >> 3
                depth += 1
            elif tag & 7 == GROUP_END and depth and groups[depth - 1] == tag >> 3:
                depth -= 1
            else:
                reader.is_broken = True
            if reader.is_broken or not (depth or 0 < tag >> 3 < 1 << 29):
                raise MalformedReportError("its columns are not a protobuf message")
        if depth:
            raise MalformedReportError("its columns are not a protobuf message")
        return 0

    cdef void _append(self, int field, Reader* source, bint is_packed) noexcept:
        """Values that find no room are counted, so that the column is refused for its length."""
        cdef Reader reader = source[0]
        cdef Py_ssize_t count = self.counts[field], room = room_of(field)
        cdef int64_t* values = self.values[field]
        cdef bint is_unsigned = field <= FLAGS or field == HOPS or field == ENDED_MS_AGO
        cdef uint64_t value
        while True:
            value = take_varint(&reader)
            if count < room:
                values[count] = <int64_t><uint32_t>value if is_unsigned else unzigzag(value)
            count += 1
            if not (is_packed and reader.left):
                break
        source[0], self.counts[field] = reader, count

    cdef int _check_counts(self) except -1:
        cdef int field
        cdef Py_ssize_t row
        cdef int64_t total, value
        for field in PACKET_FIELDS:
            total = 0
            for row in range(min(self.counts[field], MOST_ROWS)):
                value = max(-2 * MOST_PACKETS, min(self.values[field][row], 2 * MOST_PACKETS))
                total += max(value, -value)
            if total > MOST_PACKETS:
                raise MalformedReportError(f"{NAMES[field]} adds up to more than {MOST_PACKETS:,}")
        for row in range(min(self.counts[SPAN_NS], MOST_ROWS)):
            if self.values[SPAN_NS][row] > LONGEST_SPAN_NS:
                self.values[SPAN_NS][row] = 0
                self.untimed += 1
        return 0

    cdef int _check(self, int field, Py_ssize_t length, int64_t lowest, int64_t highest) except -1:
        cdef Py_ssize_t index
        if self.counts[field] != length:
            raise MalformedReportError(f"{NAMES[field]} has {self.counts[field]} values, not {length}")
        for index in range(length):
            if not lowest <= self.values[field][index] <= highest:
                raise MalformedReportError(f"{NAMES[field]} has a value outside {lowest} to {highest}")
        return 0

    cdef void fill(self, Sight* sight, Py_ssize_t row, int64_t end_ns) noexcept:
        """All but the addresses, and as it was reported even if it was echoed."""
        cdef int64_t** values = self.values
        cdef int64_t** hops = values + FIRST_HOP_FIELD
        cdef int64_t flags = values[<int>FLAGS][row]
        cdef Py_ssize_t index, at
        sight.dest_qp, sight.udp_sport = self.values[DEST_QP][row], self.values[UDP_SPORT][row]
        sight.span_ns, sight.path_id = self.values[SPAN_NS][row], self.values[PATH_ID][row]
        sight.last_ns = end_ns - (self.values[ENDED_MS_AGO][row] * 1_000_000 if self.counts[ENDED_MS_AGO] else 0)
        sight.requests, sight.samples = self.values[REQUESTS][row], self.values[SAMPLES][row]
        sight.is_current, sight.is_complete = flags & CURRENT != 0, flags & PATH_COMPLETE != 0
        sight.is_echoed, sight.is_loss_known = flags & ECHOED != 0, flags & LOSS_KNOWN != 0
        sight.lost = self.values[LOST][row] if sight.is_loss_known else 0
        set_traffic(
            sight,
            self.values[PACKETS][row],
            self.values[ACKS][row],
            self.values[PSN_ADVANCE][row],
            self.values[REQUEST_BYTES][row],
        )
        sight.hop_count = self.values[HOPS][row]
        for index in range(sight.hop_count):
            at = self.first_hops[row] + index
            sight.hops[index] = Hop(
                hops[0][at], hops[1][at], hops[2][at], hops[9][at],
                figure(hops[3][at]), figure(hops[4][at]), figure(hops[5][at]), figure(hops[6][at]),
                figure(hops[7][at]), figure(hops[8][at]),
            )

    cdef object summary(self, Py_ssize_t row, int64_t end_ns):
        cdef int field
        cdef Py_ssize_t at
        cdef list flat = [self.values[field][row] for field in range(DEST_QP, HOPS)]
        for at in range(self.first_hops[row], self.first_hops[row] + self.values[HOPS][row]):
            for field in range(FIRST_HOP_FIELD, FIELD_COUNT):
                flat.append(self.values[field][at])
        if self.counts[ENDED_MS_AGO]:
            end_ns -= self.values[ENDED_MS_AGO][row] * 1_000_000
        return from_row(self.address(self.values[SRC][row]), self.address(self.values[DST][row]), flat, end_ns=end_ns)
