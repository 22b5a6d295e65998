cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hopsteer_telemetry._decoder cimport DatagramSink, Decoder
from hopsteer_telemetry._devices cimport Switches
from hopsteer_telemetry._drop_table cimport DropTable
from hopsteer_telemetry._exporters cimport Exporters, Stream
from hopsteer_telemetry.wire.cursor cimport Cursor, Fault
from hopsteer_telemetry.wire.ipfix cimport IfaRecord, Template
from hopsteer_telemetry.wire.packet cimport Options, Verdict, Walk
from hopsteer_telemetry.wire.sflow cimport SflowSample

# `_exports.pyx` holds their names, in the same order.
cdef enum Skip:
    UNKNOWN_FORMAT
    EXPORT_CUT_SHORT
    BAD_IPFIX
    BAD_SFLOW
    UNKNOWN_SET
    CLIP_TOO_SHORT
    TOO_MANY_EXPORTERS
    TOO_MANY_TEMPLATES
    TOO_MANY_DROPS
    SKIP_COUNT


@cython.final
cdef class ExportDecoder(DatagramSink):
    cdef Decoder paths, samples
    cdef Options stripped
    cdef Switches switches
    cdef Exporters sources
    cdef DropTable drops
    cdef Template assumed
    cdef uint64_t datagrams, not_allowed, ifa_reports, flow_samples, dropped_packets
    cdef uint64_t skips[<int>SKIP_COUNT]

    cdef int add_datagram(self, bytes source, Cursor datagram, int64_t now_ns) except -1
    cdef void note_fault(self, Fault fault, Skip malformed) noexcept
    cdef void note_verdict(self, Decoder decoder, Verdict verdict) noexcept
    cdef Verdict walk_clip(self, Cursor clip, uint32_t link_type, Walk* walk) noexcept
    cdef int add_ipfix(self, bytes source, Cursor datagram, int64_t now_ns) except -1
    cdef int add_templates(self, Stream stream, Cursor* body, bint has_scope) except -1
    cdef int64_t add_data_set(self, Stream stream, uint32_t set_id, Cursor* body) except -2
    cdef int add_ifa(self, const IfaRecord* record, int64_t time_ns) except -1
    cdef int64_t add_mirrored_drops(self, Stream stream, uint32_t set_id, Cursor* body) except -2
    cdef int add_sflow(self, bytes source, Cursor datagram, int64_t now_ns) except -1
    cdef int add_sample(self, Stream stream, const SflowSample* sample) except -1
