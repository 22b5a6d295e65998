cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hopsteer_telemetry._batch cimport Frame
from hopsteer_telemetry._devices cimport Switches
from hopsteer_telemetry._lines cimport Lines
from hopsteer_telemetry._predictor cimport Predictor
from hopsteer_telemetry._qp_table cimport QpTable
from hopsteer_telemetry._tally cimport PathTally, QpState
from hopsteer_telemetry.wire.cursor cimport Cursor
from hopsteer_telemetry.wire.packet cimport *


cdef class DatagramSink:
    cdef int offer(self, const uint8_t* source, uint32_t source_bytes, Cursor payload, int64_t time_ns) except -1


@cython.final
cdef class Decoder:
    cdef Options options
    cdef Predictor predictor
    cdef QpTable table
    cdef Lines lines
    cdef Switches switches
    cdef DatagramSink exports
    cdef bint predicts
    cdef bint among_drops
    cdef uint64_t drop_epoch
    cdef uint64_t verdicts[<int>VERDICT_COUNT]
    cdef uint64_t note_counts[<int>NOTE_COUNT]
    cdef uint64_t pauses[8]
    cdef readonly uint64_t frames

    cdef Py_ssize_t add_predicted(
        self, const uint8_t* data, const Frame* frames, Py_ssize_t most, int64_t until_ns
    ) except -1
    cdef Verdict add_walked(self, const uint8_t* data, const Frame* frame) except VERDICT_COUNT
    cdef Verdict add_found(self, const Walk* walk, int64_t time_ns) except VERDICT_COUNT
    cdef Verdict offer_datagram(self, const Walk* walk, int64_t time_ns) except VERDICT_COUNT
    cdef inline int add_packet(self, PathTally tally, const Packet* packet, bint with_hops, int64_t time_ns) except -1
    cdef int add_out_of_step(self, QpState qp, PathTally tally, const Packet* packet) except -1
    cdef void add_notes(self, uint32_t notes) noexcept
    cdef int add_gap(self, PathTally tally, uint32_t skipped) except -1
    cdef int forgive(self, QpState qp, PathTally tally, int64_t psns) except -1
    cdef int charge(self, PathTally tally, int64_t psns) except -1
    cdef int add_other(self, QpState qp, PathTally tally, const Packet* packet) except -1
    cdef int open_tally(self, PathTally tally, int64_t first_ns, int64_t now_ns) except -1
