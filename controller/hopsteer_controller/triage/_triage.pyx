# cython: boundscheck=False, wraparound=False
"""Picks the rows that the diagnosis sees: all of them while they fit its budget, and otherwise trouble first.

Each reason for picking has a share of the budget, so that a congested fabric cannot hide a lossy link. Where a
reason's rows outnumber its share, a hash chooses among them, and not the order in which agents report.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from hopsteer_controller.triage._columns cimport Counted, LinkColumns
from hopsteer_controller.triage._memory cimport address_of, reserve
from hopsteer_controller.triage._records cimport *
from hopsteer_controller.triage._report cimport DEST_QP, DST, PEER_QP, SRC, Report
from hopsteer_controller.triage._spellings cimport add_spelling

from hopsteer_controller.triage.kinds import DEFAULT_BUDGET_ROWS, Picks, Watch
from hopsteer_telemetry import HopSummary, QpKey, QpSummary

cdef enum Reason:
    FAULT, QUEUE, REROUTE, ERRAND, WATCH, FULL, NO_REASON
# What part of the budget each has. Together with what is recalled they make a little over half.
cdef int[6] PARTS = [16, 8, 16, 16, 8, 32]
cdef int RECALLED_PART = 8
cdef int PREPARED_ROWS = 256

# A link's marks. HOT links had trouble too lately for the diagnosis to have asked for them. Loss across a DEAF one
# has been shed, so clean rows alone would clear it wrongly.
cdef enum:
    WATCHED = 1, HOT = 2, DEAF = 4, TO_RECALL = 8, TO_WITNESS = 16
cdef enum:
    UNASKED, OWN, FOREIGN

cdef int64_t HOT_FOR_NS = 3_000_000_000, RECALLED_FOR_NS = 9_000_000_000
# The choice by hash lasts this many periods, long enough for a finding. So must a calm, to end the picking.
cdef int64_t TURN_PERIODS = 10
# As in congestion.py, slow_links.py and rationing.py.
cdef double DEEP_FACTOR = 4, STATED_SHARE = 0.95, FULL_SHARE = 0.9, HINDERED_SHARE = 0.8


cdef class Triage:
    """If it `is_selective` it always picks, as a shard's does. Call `recall` and `close` once a period."""

    cdef readonly LinkColumns columns
    cdef readonly int64_t rows_counted, rows_passed, shed
    cdef readonly bint is_picking
    cdef Report report
    cdef object mark_memory, wanted
    cdef uint8_t* marks
    cdef dict hot_until_ns
    cdef set on_errands
    cdef list to_recall
    cdef double queue_bytes
    cdef bint lossless, is_selective
    cdef int64_t budget_rows, period_rows, periods, calm_periods, now_ns
    cdef int64_t[6] asked, asked_before, picked

    def __cinit__(
        self, LinkColumns columns not None, *, queue_bytes, lossless, budget_rows=DEFAULT_BUDGET_ROWS,
        is_selective=False,
    ):
        self.columns, self.report, self.queue_bytes, self.lossless = columns, Report(), queue_bytes, lossless
        self.budget_rows, self.is_selective, self.is_picking = budget_rows, is_selective, is_selective
        self.mark_memory = reserve(columns.capacity)
        self.marks = <uint8_t*>address_of(self.mark_memory)
        self.wanted, self.hot_until_ns, self.on_errands, self.to_recall = Watch(), {}, set(), []

    def take(self, const unsigned char[::1] data not None, *, int64_t end_ns, speaks_for, owns):
        """Keeps the rows that the agent received, and those that it sent, which counters or echoed ACKs describe."""
        cdef Report report = self.report
        cdef Sight sight
        cdef Counted counted
        cdef Py_ssize_t row, foreign = 0
        cdef list summaries = [], recalled = []
        report.read(data, self.columns.addresses)
        cdef bytearray is_own = self._own_rows(speaks_for, owns)
        self.now_ns = max(self.now_ns, end_ns)
        self.is_picking |= self.period_rows + report.rows > self.budget_rows
        for row in range(min(report.rows, PREPARED_ROWS)):
            self._prepare(row, 0)
        for row in range(min(report.rows, PREPARED_ROWS)):
            self._prepare(row, 1)
        for row in range(report.rows):
            if row + 2 < report.rows:
                self._prepare(row + 2, 2)
            if not is_own[row]:
                foreign += 1
                continue
            report.fill(&sight, row, end_ns)
            sight.src = self._number(report.values[SRC][row])
            sight.dst = self._number(report.values[DST][row])
            if sight.is_echoed:
                turn_forward(&sight, report.values[PEER_QP][row])
            self.columns.count_sight(&sight, &counted)
            if self.is_picking and not (counted.length and self._is_picked(&sight, &counted)):
                continue
            summaries.append(report.summary(row, end_ns))
            if counted.flow != NULL:
                counted.flow.is_passed = True
                if counted.before.length:
                    self._recall(&counted.before, recalled)
        self.period_rows += report.rows - foreign
        self.rows_counted += report.rows - foreign
        self.rows_passed += len(summaries)
        return Picks(summaries, recalled, report.rows, foreign, report.untimed)

    cdef bytearray _own_rows(self, speaks_for, owns):
        cdef Report report = self.report
        cdef bytearray spoken = bytearray(len(report.spellings)), owned = bytearray(len(report.spellings))
        cdef bytearray is_own = bytearray(report.rows)
        cdef Py_ssize_t row, src, dst
        for row in range(report.rows):
            src, dst = report.values[SRC][row], report.values[DST][row]
            if spoken[dst] == UNASKED:
                spoken[dst] = OWN if speaks_for(report.address(dst)) else FOREIGN
            if spoken[dst] == FOREIGN and owned[src] == UNASKED:
                owned[src] = OWN if owns(report.address(src)) else FOREIGN
            is_own[row] = spoken[dst] == OWN or owned[src] == OWN
        return is_own

    cdef inline void _prepare(self, Py_ssize_t row, int depth) noexcept:
        cdef int64_t** values = self.report.values
        cdef int32_t* numbers = self.report.numbers
        self.columns.flow_table.prepare(
            numbers[values[<int>SRC][row]], numbers[values[<int>DST][row]], values[<int>DEST_QP][row], depth
        )

    cdef inline int32_t _number(self, Py_ssize_t index) except -2:
        """Only the addresses of an agent's own rows get one."""
        if self.report.numbers[index] < 0:
            address = self.report.address(index)
            self.report.numbers[index] = self.columns.number_for(address)
            if self.report.numbers[index] >= 0:
                add_spelling(&self.report.checked, address.encode(), self.report.numbers[index])
        return self.report.numbers[index]

    cdef bint _is_picked(self, Sight* sight, Counted* counted) except -1:
        cdef int index, marks = self.marks[counted.rows[0]]
        cdef int32_t queued = -1, full = -1
        cdef bint is_slow = False
        cdef double peak_bytes
        cdef Hop* hop
        cdef LinkRow* link
        for index in range(1, counted.length):
            hop, link = sight.hops + index - 1, self.columns.rows + counted.rows[index]
            marks |= self.marks[counted.rows[index]]
            peak_bytes = backlog_bytes(hop.max_queue_bytes, hop.max_delay_ns, hop.speed_bps, sight.rate_bps)
            if peak_bytes >= self.queue_bytes * (1 if sight.lost > 0 else DEEP_FACTOR) or self._stands(sight, hop):
                queued = counted.rows[index]
            is_slow |= 0 < hop.speed_bps < STATED_SHARE * (link.built_bps if link.built_bps > 0 else link.best_bps)
            if link.queue_pairs > 1 and link.rate_bps >= FULL_SHARE * hop.speed_bps and (
                self.columns.rows[counted.rows[0]].rate_bps < HINDERED_SHARE * hop.speed_bps
            ):
                full = counted.rows[index]
        cdef uint64_t own = mix(<uint64_t>sight.src << 32 | sight.dst, sight.dest_qp)
        cdef bint is_lossy = sight.lost != 0 and (queued < 0 or self.lossless)
        cdef bint is_rerouted = (
            counted.flow != NULL and counted.before.length and counted.before.route != counted.flow.route
            and counted.before.udp_sport == counted.flow.udp_sport
        )
        if (is_lossy or is_slow) and self._admits(FAULT, own):
            for index in range(counted.length if is_lossy else 0):
                self._heat(counted.rows[index], HOT)
            return True
        if queued >= 0 and self._admits(QUEUE, queued):
            self._heat(queued, HOT)
            return True
        if is_rerouted and self._admits(REROUTE, own):
            return True
        if sight.lost > 0 or not marks & DEAF:
            if sight.dest_qp == PROBE_QP and sight.src in self.on_errands and self._admits(ERRAND, own):
                return True
            if marks & (WATCHED | HOT) and self._admits(WATCH, own):
                return True
            if full >= 0 and self._admits(FULL, full):
                return True
        if is_lossy or is_slow or queued >= 0 or is_rerouted:
            self._shed(sight, counted)
        return False

    cdef inline bint _stands(self, Sight* sight, Hop* hop) noexcept:
        return self.queue_bytes <= backlog_bytes(hop.mean_queue_bytes, hop.mean_delay_ns, hop.speed_bps, sight.rate_bps)

    cdef bint _admits(self, Reason reason, uint64_t key) noexcept:
        cdef int64_t share = max(1, self.budget_rows // PARTS[<int>reason])
        cdef int64_t before = self.asked_before[<int>reason]
        self.asked[<int>reason] += 1
        if self.picked[<int>reason] >= share:
            return False
        if before > share and (mix(self.periods // TURN_PERIODS, key) >> 32) * before >> 32 >= <uint64_t>share:
            return False
        self.picked[<int>reason] += 1
        return True

    cdef int _shed(self, Sight* sight, Counted* counted) except -1:
        cdef int index
        self.shed += 1
        for index in range(counted.length):
            if sight.lost > 0 and self.marks[counted.rows[index]] & (WATCHED | HOT):
                self._heat(counted.rows[index], DEAF)
            if index and sight.samples >= 3 and self._stands(sight, sight.hops + index - 1):
                self.columns.rows[counted.rows[index]].swamped_ns = sight.last_ns
        return 0

    cdef int _heat(self, int32_t row, int mark) except -1:
        if not self.marks[row] & (WATCHED | HOT):
            self._mark_for_recall(row, TO_RECALL)
        self.marks[row] |= mark
        self.hot_until_ns[row, mark] = self.now_ns + HOT_FOR_NS + (self.columns.pace_ns if mark == DEAF else 0)
        return 0

    cdef int _mark_for_recall(self, int32_t row, int mark) except -1:
        self.marks[row] |= mark
        self.to_recall.append(row)
        return 0

    def watch(self, wanted):
        cdef int32_t row
        before, self.wanted = self.wanted, wanted
        for link in set(before.links).difference(wanted.links):
            row = self.columns.row_of(link)
            if row >= 0:
                self.marks[row] &= ~WATCHED
        # A shard is told of links that none of its agents has crossed yet.
        for link in wanted.links:
            row = self.columns.row_for(link)
            if row >= 0:
                if not self.marks[row] & (WATCHED | HOT):
                    self._mark_for_recall(row, TO_RECALL)
                self.marks[row] |= WATCHED
        for link in set(wanted.witnessed).difference(before.witnessed):
            row = self.columns.row_of(link)
            if row >= 0:
                self._mark_for_recall(row, TO_WITNESS)
        self.on_errands = {self.columns.number_for(address) for address in wanted.addresses}

    def recall(self):
        """The latest rows across links that have just come under watch, so that no pace is lost waiting."""
        cdef list recalled = [], witnesses = []
        cdef Py_ssize_t room = max(1, self.budget_rows // RECALLED_PART)
        cdef int32_t at, row
        cdef int index, marks
        cdef Flow* flow
        for at in range(self.columns.flow_table.used if self.to_recall else 0):
            flow, marks = self.columns.flow_table.slots + at, 0
            for index in range(flow.length):
                marks |= self.marks[flow.rows[index]]
            if flow.is_passed or not marks & (TO_RECALL | TO_WITNESS):
                continue
            if marks & DEAF:
                flow.clean_packets = 0
            if marks & TO_RECALL:
                self._recall(flow, recalled)
            elif len(witnesses) < room and self._recall(flow, witnesses):
                for index in range(flow.length):
                    self.marks[flow.rows[index]] &= ~TO_WITNESS
            if len(recalled) >= room:
                break
        for row in self.to_recall:
            self.marks[row] &= ~(TO_RECALL | TO_WITNESS)
        self.to_recall = []
        return (recalled + witnesses)[:room]

    cdef int _recall(self, Flow* flow, list recalled) except -1:
        """Returns whether it could."""
        cdef int index
        if flow.is_passed or flow.is_rollup or flow.is_cut_short or flow.last_ns < self.now_ns - RECALLED_FOR_NS:
            return 0
        flow.is_passed = True
        hops = []
        for index in range(1, flow.length):
            link = self.columns.links[flow.rows[index]]
            if link.switch_id is None:  # links with no names cannot be matched between pairs
                return 0
            hops.append(HopSummary(link.switch_id, None, link.egress_port, 0))
        recalled.append(QpSummary(
            QpKey(self.columns.addresses[flow.src], self.columns.addresses[flow.dst], flow.dest_qp),
            flow.udp_sport,
            flow.last_ns - <int64_t>flow.span_ms * 1_000_000,
            flow.last_ns,
            packets=flow.clean_packets,
            requests=flow.clean_packets,
            lost=0 if flow.clean_packets else None,
            hops=tuple(hops),
        ))
        return 1

    def close(self, int64_t now_ns):
        cdef int reason
        cdef int32_t row
        self.calm_periods = self.calm_periods + 1 if 4 * self.period_rows <= 3 * self.budget_rows else 0
        self.is_picking = self.is_selective or (self.is_picking and self.calm_periods < TURN_PERIODS)
        self.period_rows, self.periods, self.now_ns = 0, self.periods + 1, now_ns
        for reason in range(<int>NO_REASON):
            self.asked_before[reason], self.asked[reason], self.picked[reason] = self.asked[reason], 0, 0
        for key in [key for key, until_ns in self.hot_until_ns.items() if until_ns < now_ns]:
            del self.hot_until_ns[key]
            row = key[0]
            self.marks[row] &= ~<int>key[1]
