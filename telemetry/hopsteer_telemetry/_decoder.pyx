"""Turns batches of frames into per-QP, per-hop summaries."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t

from hopsteer_telemetry._batch cimport Frame, FrameBatch
from hopsteer_telemetry._hop_tally cimport DEEP_QUEUE, add_hops
from hopsteer_telemetry._lines cimport RIPE, URGENT, WAITING, Lines, line_up
from hopsteer_telemetry._predictor cimport Predictor, predict
from hopsteer_telemetry._psn cimport PsnStep, take_if_next, track_psn
from hopsteer_telemetry._qp_table cimport QpTable
from hopsteer_telemetry._tally cimport PathTally, QpState
from hopsteer_telemetry.wire.cursor cimport cursor_over
from hopsteer_telemetry.wire.frame cimport read_packet, walk_frame
from hopsteer_telemetry.wire.hpcc cimport HPCC_QUEUE_UNIT_BYTES
from hopsteer_telemetry.wire.packet cimport *
from hopsteer_telemetry.wire.roce cimport *

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil

from hopsteer_telemetry.options import DecoderOptions
from hopsteer_telemetry.records import PROBE_QP

# In the order of the enums in wire/packet.pxd.
cdef tuple VERDICT_NAMES = (
    None, None, None, "not_roce", "unknown_link_type", "cut_short", "ip_fragment", "bad_ip", "bad_udp", "bad_bth",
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
    LOOK_AHEAD = 16
    STRETCH_PSNS = 128  # enough to even out the bursts in which a NIC hands packets over

cdef uint32_t PROBE_QP_NUMBER = PROBE_QP


cdef inline bint is_echo(const Packet* packet) noexcept:
    return packet.layout.hop_format == HPCC and packet.layout.hop_count and packet.opcode & 0x1F == ACKNOWLEDGE


cdef inline bint is_cnp(const Packet* packet) noexcept:
    return packet.opcode & 0xE0 == SERVICE_CNP


cdef inline bint still_holds(PathTally predicted, const Packet* packet) noexcept:
    """The walk does not pin the opcode, and cannot know which path the QP is on by now."""
    if packet.layout.hop_count == 0:
        return predicted is predicted.qp.current
    # The count also keeps memory safe if two fingerprints should ever be the same.
    return predicted.hop_count == packet.layout.hop_count and predicted.echoed == is_echo(packet) and not is_cnp(packet)


cdef void time_stretch(PathTally tally, uint32_t psn, int64_t time_ns) noexcept:
    """Few stretches of PSNs span a pause between messages, so their mean rate is near the rate while sending."""
    cdef uint32_t psns = (psn - tally.stretch_start_psn) & 0xFFFFFF
    if tally.stretch_start_ns and psns < LONGEST_SAMPLED_GAP:
        if psns < STRETCH_PSNS or time_ns <= tally.stretch_start_ns:
            return
        tally.counts.stretch_psns += psns
        tally.counts.stretch_rates += <double>psns * psns / (time_ns - tally.stretch_start_ns)
    tally.stretch_start_psn, tally.stretch_start_ns = psn, time_ns


cdef inline void prefetch_state(PathTally tally) noexcept:
    cdef uint32_t index
    prefetch(&tally.qp.last_ns)
    prefetch(&tally.qp.tracker.mtu_bytes)
    for index in range(tally.hop_count):
        prefetch(&tally.hops[index])


cdef class DatagramSink:
    cdef int offer(self, const uint8_t* source, uint32_t source_bytes, Cursor payload, int64_t time_ns) except -1:
        """Returns whether it took the datagram."""
        return False


@cython.final
cdef class Decoder:
    """Feed it batches with `decode`, and take what it has learned with `drain`.

    Frames that hold switches' exports go to `exports`, an `ExportDecoder`, if there is one.
    """

    def __cinit__(
        self, options=None, *, int64_t urgent_queue_bytes=16000, devices=(), DatagramSink exports=None,
        bint _predicts=True,
    ):
        options = options or DecoderOptions()
        self.switches, self.exports = Switches(options, devices), exports
        self.options.ifa_protocol = options.ifa_protocol
        self.options.queue_unit_bytes[<int>IFA] = options.ifa_cell_bytes
        self.options.ifa_queue_words = options.ifa_queue_words
        self.options.ioam_namespace = ABSENT if options.ioam_namespace is None else options.ioam_namespace
        self.options.queue_unit_bytes[<int>IOAM] = options.ioam_queue_unit_bytes
        self.options.ioam_ticks_per_s = IOAM_TICKS_PER_S[options.ioam_clock]
        self.options.ioam_tick_ns_q32 = (10**9 << 32) // IOAM_TICKS_PER_S[options.ioam_clock]
        self.options.hpcc = options.hpcc
        self.options.hpcc_multiplier = options.hpcc_multiplier
        self.options.queue_unit_bytes[<int>HPCC] = HPCC_QUEUE_UNIT_BYTES * options.hpcc_multiplier
        self.options.queue_unit_bytes[<int>PLAIN_IFA] = self.options.queue_unit_bytes[<int>SFLOW] = 1
        cdef int hop_format
        for hop_format in range(<int>IFA, <int>FORMAT_COUNT):
            unit_bytes = self.options.queue_unit_bytes[hop_format]
            self.options.deep_queue_units[hop_format] = (urgent_queue_bytes + unit_bytes - 1) // unit_bytes
        self.options.urgent_delay_ns = 2000 + urgent_queue_bytes * 8 // 100  # that queue at 100 Gb/s
        self.predicts = _predicts  # tests turn it off, to compare
        self.predictor = Predictor()
        self.table = QpTable(options.max_queue_pairs, options.sampled)
        self.lines = Lines()
        self.lines.options = &self.options

    def decode(self, FrameBatch batch not None, *, Py_ssize_t start=0, int64_t until_ns=INT64_MAX):
        """Reads from frame `start` up to the first frame at or after `until_ns`, and returns its index."""
        cdef Py_ssize_t first = max(start, 0), index = first, most, done
        # The capture's own drops may lie before any of these frames, or after the last.
        self.among_drops = batch.follows_drops
        while index < batch.count and batch.frames[index].time_ns < until_ns:
            most = min(batch.count - index, <Py_ssize_t>LOOK_AHEAD)
            done = self.add_predicted(batch.data, &batch.frames[index], most, until_ns)
            index += done
            if done < most and batch.frames[index].time_ns < until_ns:
                self.verdicts[<int>self.add_walked(batch.data, &batch.frames[index])] += 1
                index += 1
        self.drop_epoch += batch.follows_drops
        self.frames += index - first
        return index

    cdef Py_ssize_t add_predicted(
        self, const uint8_t* data, const Frame* frames, Py_ssize_t most, int64_t until_ns
    ) except -1:
        """Adds frames up to the first that needs a walk. Finding all their tallies first hides the cache misses."""
        cdef Packet packets[LOOK_AHEAD]
        cdef PyObject* tallies[LOOK_AHEAD]
        cdef const Layout* layout = NULL
        cdef const uint8_t* frame
        cdef Py_ssize_t count = 0, index
        cdef Predictor predictor = self.predictor
        while count < most and frames[count].time_ns < until_ns:
            frame = data + frames[count].offset
            tallies[count] = predict(predictor, frame, frames[count].length, frames[count].link_type, &layout)
            if tallies[count] == NULL or read_packet(layout, frame, frames[count].length, &packets[count]) != OK:
                break
            prefetch(tallies[count])
            prefetch(<char*>tallies[count] + 64)
            prefetch(<char*>tallies[count] + 112)
            count += 1
        for index in range(count):
            prefetch_state(<PathTally>tallies[index])
        for index in range(count):
            if not still_holds(<PathTally>tallies[index], &packets[index]):
                return index
            self.add_packet(<PathTally>tallies[index], &packets[index], True, frames[index].time_ns)
        return count

    cdef Verdict add_walked(self, const uint8_t* data, const Frame* frame) except VERDICT_COUNT:
        cdef Walk walk
        cdef PlainHop hops[MAX_HOPS]
        cdef uint32_t priority
        cdef Verdict verdict = walk_frame(&self.options, data + frame.offset, frame.length, frame.link_type, &walk)
        if verdict == PAUSE:
            for priority in range(8):
                self.pauses[priority] += walk.paused_priorities >> priority & 1
        if walk.is_other_udp and self.exports is not None:
            return self.offer_datagram(&walk, frame.time_ns)
        if verdict == OK:
            if walk.layout.hop_format == IFA and self.switches.by_id:
                self.switches.restate_ifa(walk.data, &walk.layout, hops)
            verdict = self.add_found(&walk, frame.time_ns)
        if verdict != OK and verdict != TABLE_FULL:
            self.add_notes(walk.layout.notes & 1 << LOOKS_LIKE_HPCC)  # it may be why the BTH made no sense
        return verdict

    cdef Verdict offer_datagram(self, const Walk* walk, int64_t time_ns) except VERDICT_COUNT:
        cdef const uint8_t* ip = walk.data + walk.layout.ip_at
        cdef uint32_t at = walk.at + 8, length = be16(walk.data + walk.at + 4)
        # The first fragment of a long datagram reads as one that the snap length cut.
        cdef Cursor payload = cursor_over(walk.data + at, max(length, 8U) - 8, min(walk.captured, walk.claimed) - at)
        if walk.layout.ip_version == 6:
            return EXPORT if self.exports.offer(ip + 8, 16, payload, time_ns) else NOT_ROCE
        return EXPORT if self.exports.offer(ip + 12, 4, payload, time_ns) else NOT_ROCE

    cdef Verdict add_found(self, const Walk* walk, int64_t time_ns) except VERDICT_COUNT:
        """Adds a packet that a walk has followed as far as its BTH."""
        cdef Packet packet
        cdef Verdict verdict = read_packet(&walk.layout, walk.data, walk.captured, &packet)
        if verdict != OK:
            return verdict
        cdef QpState qp = self.table.find_or_add(&packet)
        if qp is None:
            return TABLE_FULL
        cdef PathTally tally = qp.current
        cdef bint is_its_own = True
        if tally is not None and is_cnp(&packet):
            is_its_own = False  # a CNP's source port is not its flow's, so it says nothing about the path
        # An unstamped packet hashes as the stamped ones on its port did.
        elif tally is None or walk.layout.hop_count or tally.udp_sport != be16(walk.data + walk.layout.udp_at):
            tally = self.table.tally_for(qp, &self.options, &packet, is_echo(&packet))
            if tally is None:
                self.add_notes(1 << PATHS_SHED)
                tally, is_its_own = qp.current or next(iter(qp.tallies.values())), False
            elif tally.last_ns == ABSENT:
                line_up(self.lines, tally, URGENT)  # a sender may be waiting to see its move land
        if is_its_own and self.predicts and walk.layout.plain_hops == NULL and read_dest_qp(&packet) != PROBE_QP_NUMBER:
            self.predictor.learn(walk, <PyObject*>tally)
        self.add_packet(tally, &packet, is_its_own, time_ns)
        return OK

    cdef inline int add_packet(self, PathTally tally, const Packet* packet, bint with_hops, int64_t time_ns) except -1:
        cdef int trouble = 0
        if not tally.open:
            self.open_tally(tally, time_ns if tally.qp.last_ns == ABSENT else min(tally.qp.last_ns, time_ns), time_ns)
        tally.last_ns = tally.qp.last_ns = time_ns
        tally.counts.packets += 1
        tally.counts.ecn_marked += packet.congestion_marked
        if tally.counts.packets == RIPE_PACKETS:
            line_up(self.lines, tally, RIPE)
        if packet.layout.notes:
            self.add_notes(packet.layout.notes)
        if with_hops and packet.layout.hop_count:
            trouble = add_hops(
                &self.options, packet, tally.hops, tally.delay_spans_clocks, time_ns - tally.last_sample_ns
            )
            if trouble:
                tally.queued = True
                line_up(self.lines, tally, URGENT)
            tally.qp.queue_history = tally.qp.queue_history << 1 | trouble & DEEP_QUEUE
            tally.last_sample_ns = time_ns
            tally.counts.samples += 1
        if not (is_request(packet.opcode) or tally.qp.is_probe):
            return self.add_other(tally.qp, tally, packet)
        tally.counts.requests += 1
        tally.counts.request_bytes += packet.ip_bytes
        if (
            tally.qp.current is not tally or packet.opcode & 0x1F == READ_REQUEST
            or not take_if_next(&tally.qp.tracker, packet.psn)
        ):
            self.add_out_of_step(tally.qp, tally, packet)
        else:
            tally.counts.psn_advance += 1
            if packet.psn % STRETCH_PSNS == 0:
                time_stretch(tally, packet.psn, time_ns)
        tally.qp.drop_epoch = self.drop_epoch
        tally.qp.tracker.mtu_bytes = revealed_mtu_bytes(packet) or tally.qp.tracker.mtu_bytes
        return line_up(self.lines, tally, URGENT) if packet.opcode & 0xE0 == SERVICE_UD else 0  # a probe

    cdef int add_out_of_step(self, QpState qp, PathTally tally, const Packet* packet) except -1:
        cdef int32_t longest = LONGEST_GAP if qp.counts_loss else LONGEST_SAMPLED_GAP
        cdef bint saw_all = qp.counts_loss and qp.drop_epoch == self.drop_epoch and not self.among_drops
        cdef PsnStep step = track_psn(
            &qp.tracker, packet.psn, read_request_bytes(packet), LONGEST_PROBE_GAP if qp.is_probe else longest, saw_all
        )
        tally.counts.psn_advance += step.advance
        if step.advance:
            time_stretch(tally, packet.psn, tally.last_ns)
        if qp.counts_loss:
            if step.forgiven:
                self.forgive(qp, tally, step.forgiven)
            tally.counts.reordered += step.reordered
            tally.counts.retransmitted += step.retransmitted
        if step.skipped:
            if saw_all:
                self.add_gap(qp.current or tally, step.skipped)
            else:
                tally.blind = True
        if step.reordered <= 0 or qp.current is None:
            qp.current = tally
        return 0

    cdef void add_notes(self, uint32_t notes) noexcept:
        cdef int kind
        for kind in range(<int>NOTE_COUNT):
            self.note_counts[kind] += notes >> kind & 1

    cdef int add_gap(self, PathTally tally, uint32_t skipped) except -1:
        """A gap that shows just after a move belongs to the path before it."""
        self.charge(tally, skipped)
        tally.counts.gaps += 1
        # A tail drop leaves its trace in the sample before the gap or in the one after.
        tally.counts.queued_gaps += tally.qp.queue_history & 3 != 0
        return line_up(self.lines, tally, URGENT)

    cdef int forgive(self, QpState qp, PathTally tally, int64_t psns) except -1:
        """A late packet may come by another path than was charged for it, so the latest charge is taken back."""
        cdef int64_t part
        if psns < 0:
            return self.charge(qp.last_forgiven or tally, -psns)
        while psns and qp.debtors:
            tally = qp.last_forgiven = next(reversed(qp.debtors))
            part = min(psns, tally.debt)
            self.charge(tally, -part)
            psns -= part
        return self.charge(tally, -psns) if psns else 0

    cdef int charge(self, PathTally tally, int64_t psns) except -1:
        if not tally.open:
            self.open_tally(tally, tally.last_ns, tally.qp.last_ns)
        tally.add_loss(psns)
        return 0

    cdef int add_other(self, QpState qp, PathTally tally, const Packet* packet) except -1:
        cdef int64_t syndrome
        tally.counts.cnps += is_cnp(packet)
        if qp.current is None or not qp.tracker.started:  # where there are requests, they tell the path
            qp.current = tally
        if not is_response(packet.opcode):
            return 0
        if packet.opcode & 0x1F >= ACKNOWLEDGE:
            syndrome = read_syndrome(packet)
            tally.counts.naks += syndrome >= 0x60
            tally.counts.acks += syndrome < 0x20  # between the two lies "receiver not ready"
        qp.responses += 1
        if qp.peer_qp == ABSENT and qp.responses & (qp.responses - 1) == 0:  # ever more rarely
            self.table.pair_with_requests(qp, packet.psn)
        return 0

    cdef int open_tally(self, PathTally tally, int64_t first_ns, int64_t now_ns) except -1:
        tally.open, tally.first_ns, tally.opened_ns = True, first_ns, now_ns
        if tally.was_queued:  # that a queue has gone is news too
            line_up(self.lines, tally, URGENT)
        return line_up(self.lines, tally, WAITING)

    def drain(self, limit=None, *, int64_t hold_since_ns=INT64_MAX):
        """Returns a summary for each QP, port and path that has had packets since its last one.

        With a limit, those with loss, a queue or a new path go first. Those with few packets and no
        such news are held back if they began after `hold_since_ns`. What is not returned keeps
        adding up, so nothing is lost.
        """
        return self.lines.drain(limit, hold_since_ns)

    def forget_idle(self, *, int64_t paths_before_ns, int64_t qps_before_ns=-1):
        """Frees paths that QPs have left, and whole QPs, last seen before these capture times."""
        cdef Py_ssize_t tallies_before = self.table.tally_count
        try:
            self.table.forget_idle(paths_before_ns, qps_before_ns)
        finally:
            if self.table.tally_count != tallies_before:
                self.predictor.clear(self.predictor.slot_mask + 1)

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
        counts = (*zip(NOTE_NAMES, self.note_counts), ("unmapped_port", self.switches.unmapped_ports))
        return {name: count for name, count in counts if count}

    @property
    def pause_frames(self):
        """PFC and pause frames, resumes included."""
        return self.verdicts[<int>PAUSE]

    @property
    def pauses_by_priority(self):
        return {priority: count for priority, count in enumerate(self.pauses) if count}
