"""Turns batches of frames into per-QP, per-hop summaries."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint32_t, uint64_t

from hopsteer_telemetry._batch cimport Frame, FrameBatch
from hopsteer_telemetry._hop_tally cimport add_hop
from hopsteer_telemetry._psn cimport PsnStep, track_psn
from hopsteer_telemetry._qp_table cimport QpTable, slot_of
from hopsteer_telemetry._tally cimport PathTally, QpState
from hopsteer_telemetry.wire.frame cimport parse_frame
from hopsteer_telemetry.wire.packet cimport *
from hopsteer_telemetry.wire.roce cimport *

from collections import deque

from hopsteer_telemetry.options import DecoderOptions
from hopsteer_telemetry.records import PROBE_QP

# In the order of the enums in wire/packet.pxd.
cdef tuple VERDICT_NAMES = (
    None, None, "not_roce", "unknown_link_type", "cut_short", "ip_fragment", "bad_ip", "bad_udp", "bad_bth",
    "bad_ifa", "unsupported_ifa_option", "bad_ioam", "bad_hpcc", "too_many_queue_pairs",
)
cdef tuple NOTE_NAMES = (
    "ifa_clone", "ifa_unknown_namespace", "ifa_tail_cut", "path_incomplete", "looks_like_hpcc", "too_many_paths",
)
cdef dict IOAM_TICKS_PER_S = {"posix": 10**6, "ptp": 10**9, "ntp": 2**32 - 1}

cdef enum:
    # Half a gigabyte of 4 KiB packets: more than any sender keeps in flight.
    LONGEST_GAP = 131072
    LONGEST_PROBE_GAP = 256
    LONGEST_SAMPLED_GAP = 1 << 23
    RIPE_PACKETS = 32

# Every open tally waits in one line, and joins the others once it has news or enough packets.
cdef enum Line:
    URGENT
    RIPE
    WAITING

cdef uint32_t PROBE_QP_NUMBER = PROBE_QP


cdef inline bint is_on_path(PathTally tally, const Packet* packet, bint echoed) noexcept:
    cdef uint32_t index
    cdef uint64_t difference = 0
    if tally.udp_sport != packet.udp_sport:
        return False
    if packet.hop_count == 0:  # an unstamped packet hashes as the stamped ones did
        return True
    if (
        tally.hop_count != packet.hop_count or tally.hop_format != packet.hop_format
        or tally.path_id != packet.path_id or tally.path_complete != packet.path_complete or tally.echoed != echoed
    ):
        return False
    for index in range(packet.hop_count):
        difference |= tally.hops[index].switch_id ^ packet.hops[index].switch_id
        difference |= tally.hops[index].egress_port ^ packet.hops[index].egress_port
    return difference == 0


@cython.final
cdef class Decoder:
    """Feed it batches with `decode`, and take what it has learned with `drain`."""

    cdef Parser parser
    cdef QpTable table
    cdef tuple lines
    cdef dict delay_floors
    cdef int64_t urgent_queue_bytes
    cdef int64_t urgent_delay_ns
    cdef uint64_t drop_epoch
    cdef uint64_t verdicts[<int>VERDICT_COUNT]
    cdef uint64_t pauses[8]
    cdef readonly uint64_t frames

    def __cinit__(self, options=None, *, int64_t urgent_queue_bytes=16000):
        options = options or DecoderOptions()
        self.parser.ifa_protocol = options.ifa_protocol
        self.parser.ifa_cell_bytes = options.ifa_cell_bytes
        self.parser.ifa_queue_words = options.ifa_queue_words
        self.parser.ioam_namespace = ABSENT if options.ioam_namespace is None else options.ioam_namespace
        self.parser.ioam_queue_unit_bytes = options.ioam_queue_unit_bytes
        self.parser.ioam_ticks_per_s = IOAM_TICKS_PER_S[options.ioam_clock]
        self.parser.ioam_tick_ns_q32 = (10**9 << 32) // IOAM_TICKS_PER_S[options.ioam_clock]
        self.parser.ioam_layout.trace_type = ABSENT
        self.parser.hpcc = options.hpcc
        self.parser.hpcc_multiplier = options.hpcc_multiplier
        self.urgent_queue_bytes = urgent_queue_bytes
        self.urgent_delay_ns = 2000 + urgent_queue_bytes * 8 // 100  # that queue at 100 Gb/s
        self.table = QpTable(options.max_queue_pairs, options.sampled)
        self.lines = (deque(), deque(), deque())
        self.delay_floors = {}

    def decode(self, FrameBatch batch not None, *, Py_ssize_t start=0, int64_t until_ns=INT64_MAX):
        """Reads from frame `start` up to the first frame at or after `until_ns`, and returns its index."""
        cdef Packet packet
        cdef const Frame* frame
        cdef Verdict verdict
        cdef uint32_t priority
        cdef Py_ssize_t index = max(start, 0)
        while index < batch.count and batch.frames[index].time_ns < until_ns:
            frame = &batch.frames[index]
            verdict = parse_frame(&self.parser, batch.data + frame.offset, frame.length, frame.link_type, &packet)
            # The capture's own drops may lie before any of these frames, or after the last.
            self.drop_epoch += batch.follows_drops
            if verdict == OK:
                verdict = self.add_packet(&packet, frame.time_ns)
            elif verdict == PAUSE:
                for priority in range(8):
                    self.pauses[priority] += packet.paused_priorities >> priority & 1
            self.verdicts[<int>verdict] += 1
            self.frames += 1
            index += 1
        self.drop_epoch += batch.follows_drops
        return index

    cdef inline Verdict add_packet(self, Packet* packet, int64_t time_ns) except VERDICT_COUNT:
        cdef uint64_t identity[5]
        cdef PyObject* known
        cdef QpState qp
        identity[0], identity[1] = packet.addresses[0], packet.addresses[1]
        identity[2], identity[3] = packet.addresses[2], packet.addresses[3]
        identity[4] = <uint64_t>packet.ip_version << 48 | packet.dest_qp
        if packet.dest_qp == PROBE_QP_NUMBER and packet.opcode & 0xE0 == SERVICE_UD:
            identity[4] |= <uint64_t>(0x10000 | packet.udp_sport) << 24  # each probed port has its own PSNs
        known = self.table.slots[slot_of(identity, self.table.slot_shift)]
        if known != NULL and not (
            (<QpState>known).identity[0] ^ identity[0] | (<QpState>known).identity[1] ^ identity[1]
            | (<QpState>known).identity[2] ^ identity[2] | (<QpState>known).identity[3] ^ identity[3]
            | (<QpState>known).identity[4] ^ identity[4]
        ):
            qp = <QpState>known
        else:
            qp = self.table.find_or_add(identity)
            if qp is None:
                return TABLE_FULL
        self.add_to_qp(qp, packet, time_ns)
        return OK

    cdef inline int add_to_qp(self, QpState qp, Packet* packet, int64_t time_ns) except -1:
        cdef bint response = is_response(packet.opcode)
        cdef bint request = qp.is_probe or (is_connected(packet.opcode) and not response)
        cdef bint notification = packet.opcode & 0xE0 == SERVICE_CNP
        cdef bint echoed = packet.hop_count and packet.hop_format == HPCC and packet.opcode & 0x1F == ACKNOWLEDGE
        cdef PathTally tally = qp.current
        if tally is None or not is_on_path(tally, packet, echoed):
            # A CNP's source port is not its flow's, so it says nothing about the QP's path.
            tally = None if notification and tally is not None else self.table.tally_for(qp, packet, echoed)
            if tally is None:
                self.parser.notes[<int>PATHS_SHED] += not notification
                tally, packet.hop_count = qp.current or next(iter(qp.tallies.values())), 0
            elif tally.last_ns == ABSENT:
                self.line_up(tally, URGENT)  # a sender may be waiting to see its move land
        if not tally.open:
            self.open_tally(tally, time_ns if qp.last_ns == ABSENT else min(qp.last_ns, time_ns), time_ns)
        tally.last_ns = qp.last_ns = time_ns
        tally.counts.packets += 1
        if tally.counts.packets == RIPE_PACKETS:
            self.line_up(tally, RIPE)
        tally.counts.ecn_marked += packet.congestion_marked
        if packet.hop_count:
            self.add_hops(tally, packet, time_ns)
        if request:
            return self.add_request(qp, tally, packet)
        if response:
            self.add_response(qp, tally, packet)
        tally.counts.cnps += notification
        if qp.current is None or not qp.tracker.started:
            qp.current = tally
        return 0

    cdef inline int add_hops(self, PathTally tally, const Packet* packet, int64_t time_ns) except -1:
        cdef uint32_t index
        cdef bint queued = False
        cdef int64_t delay_limit_ns = INT64_MAX if packet.delay_spans_clocks else self.urgent_delay_ns
        for index in range(packet.hop_count):
            add_hop(&tally.hops[index], &packet.hops[index], packet, time_ns - tally.last_sample_ns)
            queued |= packet.hops[index].queue_bytes >= self.urgent_queue_bytes
            queued |= packet.hops[index].delay_ns >= delay_limit_ns
        tally.last_sample_ns = time_ns
        tally.counts.samples += 1
        tally.queued |= queued
        self.parser.notes[<int>PATH_INCOMPLETE] += not packet.path_complete
        return self.line_up(tally, URGENT) if queued else 0

    cdef inline int add_request(self, QpState qp, PathTally tally, const Packet* packet) except -1:
        cdef int32_t longest = LONGEST_GAP if qp.counts_loss else LONGEST_SAMPLED_GAP
        cdef bint saw_all = qp.counts_loss and qp.drop_epoch == self.drop_epoch
        cdef PsnStep step = track_psn(
            &qp.tracker, packet.psn, packet.read_bytes, LONGEST_PROBE_GAP if qp.is_probe else longest, saw_all
        )
        qp.drop_epoch = self.drop_epoch
        qp.tracker.mtu_bytes = revealed_mtu_bytes(packet) or qp.tracker.mtu_bytes
        tally.counts.requests += 1
        tally.counts.request_bytes += packet.ip_bytes
        tally.counts.psn_advance += step.advance
        if step.advance == 0 and qp.counts_loss:
            tally.counts.lost -= step.forgiven
            tally.counts.reordered += step.reordered
            tally.counts.retransmitted += step.retransmitted
        if step.skipped:
            if saw_all:
                self.add_gap(qp.current or tally, step.skipped)
            else:
                tally.blind = True
        if qp.current is not tally and (step.reordered <= 0 or qp.current is None):
            qp.current = tally
        return self.line_up(tally, URGENT) if qp.is_probe else 0

    cdef int add_gap(self, PathTally tally, uint32_t skipped) except -1:
        """A gap that shows just after a move belongs to the path before it."""
        if not tally.open:
            self.open_tally(tally, tally.last_ns, tally.qp.last_ns)
        tally.counts.lost += skipped
        tally.counts.gaps += 1
        return self.line_up(tally, URGENT)

    cdef int add_response(self, QpState qp, PathTally tally, const Packet* packet) except -1:
        if packet.opcode & 0x1F >= ACKNOWLEDGE:
            if packet.syndrome >= 0x60:
                tally.counts.naks += 1
            elif packet.syndrome < 0x20:  # between the two lies "receiver not ready", which is neither
                tally.counts.acks += 1
        qp.responses += 1
        if qp.peer_qp == ABSENT and qp.responses & (qp.responses - 1) == 0:  # ever more rarely
            self.table.pair_with_requests(qp, packet.psn)
        return 0

    cdef int open_tally(self, PathTally tally, int64_t first_ns, int64_t now_ns) except -1:
        tally.open, tally.first_ns, tally.opened_ns = True, first_ns, now_ns
        if tally.was_queued:  # that a queue has gone is news too
            self.line_up(tally, URGENT)
        return self.line_up(tally, WAITING)

    cdef inline int line_up(self, PathTally tally, Line line) except -1:
        if not tally.lines >> line & 1:
            tally.lines |= 1 << line
            if line == WAITING:
                tally.waiting_since_ns = tally.opened_ns
            self.lines[<int>line].append(tally)
        return 0

    def drain(self, limit=None, *, int64_t hold_since_ns=INT64_MAX):
        """Returns a summary for each QP, port and path that has had packets since its last one.

        With a limit, those with loss, a queue or a new path go first. Those with few packets and no
        such news are held back if they began after `hold_since_ns`. What is not returned keeps
        adding up, so nothing is lost.
        """
        cdef Py_ssize_t most = len(self.lines[<int>WAITING]) if limit is None else limit
        cdef list summaries = []
        self.serve(URGENT, summaries, most - most // 4, INT64_MAX)  # a quarter is kept for the others
        self.serve(WAITING, summaries, most, hold_since_ns)
        self.serve(RIPE, summaries, most, INT64_MAX)
        self.serve(URGENT, summaries, most, INT64_MAX)
        return summaries

    cdef int serve(self, Line line, list summaries, Py_ssize_t most, int64_t hold_since_ns) except -1:
        cdef PathTally tally
        tallies = self.lines[<int>line]
        while tallies:
            tally = tallies[0]
            if tally.open and (len(summaries) >= most or tally.waiting_since_ns > hold_since_ns):
                break
            tallies.popleft()
            tally.lines &= ~(1 << line)
            if tally.open and tally.opened_ns > hold_since_ns:  # another line has served it meanwhile
                self.line_up(tally, line)
            elif tally.open:
                summaries.append(tally.summarise(self.delay_floors))
        return 0

    def forget_idle(self, *, int64_t paths_before_ns, int64_t qps_before_ns=-1):
        """Frees paths that QPs have left, and whole QPs, last seen before these capture times."""
        self.table.forget_idle(paths_before_ns, qps_before_ns)

    @property
    def queue_pair_count(self):
        return len(self.table.states)

    @property
    def skipped(self):
        """Frames that were left out, by reason."""
        return {name: count for name, count in zip(VERDICT_NAMES, self.verdicts) if name and count}

    @property
    def notes(self):
        """Packets that were counted but whose telemetry needs care, by reason."""
        return {name: count for name, count in zip(NOTE_NAMES, self.parser.notes) if count}

    @property
    def pause_frames(self):
        """PFC and pause frames, resumes included."""
        return self.verdicts[<int>PAUSE]

    @property
    def pauses_by_priority(self):
        return {priority: count for priority, count in enumerate(self.pauses) if count}
