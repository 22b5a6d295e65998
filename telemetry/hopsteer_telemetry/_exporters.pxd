cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from hopsteer_telemetry._devices cimport Switch, Switches
from hopsteer_telemetry._sequence cimport Sequence
from hopsteer_telemetry.wire.ipfix cimport Template

cdef enum ExportFormat:
    IPFIX_FORMAT
    SFLOW_FORMAT
    MIRROR_ON_DROP_FORMAT

# What an IPFIX exporter's sequence numbers count. The standard's way comes first.
cdef enum Counting:
    RECORDS_BEFORE
    RECORDS_SO_FAR
    MESSAGES


@cython.final
cdef class KnownTemplate:
    cdef Template template


@cython.final
cdef class Stream:
    cdef uint64_t serial
    cdef str address, agent, format
    cdef Switch switch
    cdef int64_t last_ns
    cdef uint64_t datagrams, reports, unsent
    cdef Sequence sequence
    cdef Counting counting
    cdef uint32_t last_number, last_records, uptime_ms
    cdef dict templates, drops_by_source

    cdef void follow_ipfix(self, uint32_t number, uint32_t records) noexcept
    cdef void follow_sflow(self, uint32_t number, uint32_t uptime_ms) noexcept


@cython.final
cdef class Exporters:
    cdef Switches switches
    cdef dict networks, streams, by_serial, refused
    cdef Py_ssize_t max_streams, template_count, source_count
    cdef uint64_t last_serial
    cdef int64_t swept_ns
    cdef object retired

    cdef bint admits(self, bytes source, int64_t now_ns) except -1
    cdef Stream stream_of(self, bytes source, ExportFormat format, uint32_t domain, bytes agent, int64_t now_ns)
    cdef int sweep(self, int64_t now_ns) except -1
    cdef bint keep_template(self, Stream stream, uint32_t template_id, const Template* template) except -1
    cdef int note_unsent(self, Stream stream, object source, uint32_t drops) except -1
