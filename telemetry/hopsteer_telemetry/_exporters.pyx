"""Who may export, and what is remembered of each exporter. Every table here is bounded."""

cimport cython
from libc.stdint cimport int64_t, uint32_t

from hopsteer_telemetry._sequence cimport LONGEST_LOSS, follow_sequence, restart_sequence

import ipaddress
from collections import Counter

from hopsteer_telemetry.export_records import ExporterStatus
from hopsteer_telemetry.wire.frame import unpack_address

cdef tuple FORMAT_NAMES = ("ipfix", "sflow", "mirror_on_drop")

cdef enum:
    MAX_REFUSED = 64
    MAX_TEMPLATES = 65536
    MAX_TEMPLATES_EACH = 256
    MAX_SAMPLERS = 1 << 19
    LATEST_REORDERING_MS = 10000

cdef int64_t SILENT_NS = 1800 * 10**9
cdef int64_t SWEEP_EVERY_NS = 10 * 10**9


@cython.final
cdef class KnownTemplate:
    pass


@cython.final
cdef class Stream:
    """The messages that share one run of sequence numbers."""

    cdef void follow_ipfix(self, uint32_t number, uint32_t records) noexcept:
        """Chips count in other ways than RFC 7011 asks. A step that only another way explains shows which."""
        cdef uint32_t step = number - self.last_number
        cdef Counting counting = self.counting
        if self.sequence.expects and step != (
            1 if counting == MESSAGES else records if counting == RECORDS_SO_FAR else self.last_records
        ):
            if step == 1 and self.last_records > 1 and records != 1:
                counting = MESSAGES
            elif counting == RECORDS_BEFORE and 0 < step == records < self.last_records:
                counting = RECORDS_SO_FAR
            elif counting == RECORDS_SO_FAR and step == self.last_records < records:
                counting = RECORDS_BEFORE
        if counting != self.counting:
            self.counting, self.sequence.expects = counting, False
        self.last_number, self.last_records = number, records
        follow_sequence(
            &self.sequence, number - (records if counting == RECORDS_SO_FAR else 0),
            1 if counting == MESSAGES else records, self.last_ns,
        )

    cdef void follow_sflow(self, uint32_t number, uint32_t uptime_ms) noexcept:
        cdef uint32_t back_ms = self.uptime_ms - uptime_ms
        if self.sequence.expects and LATEST_REORDERING_MS < back_ms < 0x80000000U and number != self.sequence.expected:
            restart_sequence(&self.sequence)
        self.uptime_ms = uptime_ms
        follow_sequence(&self.sequence, number, 1, self.last_ns)


cdef dict counts_of(Stream stream):
    return {
        "missed": stream.sequence.missed, "late": stream.sequence.late, "restarts": stream.sequence.restarts,
        "unsent": stream.unsent,
    }


cdef dict index_networks(allow):
    """For each length of address, the prefixes by how far an address must be shifted to match one."""
    cdef dict networks = {4: {}, 16: {}}
    for text in allow:
        network = ipaddress.ip_network(str(text).strip(), strict=False)
        if network.version == 6 and network.prefixlen >= 96 and network.network_address.ipv4_mapped:
            network = ipaddress.ip_network((network.network_address.ipv4_mapped, network.prefixlen - 96))
        shift = network.max_prefixlen - network.prefixlen
        networks[network.max_prefixlen // 8].setdefault(shift, set()).add(int(network.network_address) >> shift)
    return networks


@cython.final
cdef class Exporters:
    def __cinit__(self, allow, Switches switches, Py_ssize_t max_streams):
        self.networks = None if allow is None else index_networks(allow)
        self.switches, self.max_streams = switches, max_streams
        self.streams, self.by_serial, self.refused, self.retired = {}, {}, {}, Counter()

    cdef bint admits(self, bytes source, int64_t now_ns) except -1:
        if self.networks is None:
            return True
        number = int.from_bytes(source, "big")
        for shift, prefixes in (<dict>self.networks[len(source)]).items():
            if number >> shift in <set>prefixes:
                return True
        if self.refused.pop(source, None) is None and len(self.refused) >= MAX_REFUSED:
            del self.refused[next(iter(self.refused))]
        self.refused[source] = now_ns
        return False

    cdef Stream stream_of(self, bytes source, ExportFormat format, uint32_t domain, bytes agent, int64_t now_ns):
        """Returns None when the table is full. The source port is left out, since a chip may vary it."""
        name = (source, <int>format, domain, agent)
        cdef Stream stream = self.streams.get(name)
        if stream is None:
            if len(self.streams) >= self.max_streams and not self.sweep(now_ns):
                return None
            self.last_serial += 1
            stream = self.streams[name] = self.by_serial[self.last_serial] = Stream()
            stream.serial, stream.format = self.last_serial, FORMAT_NAMES[<int>format]
            stream.address, stream.agent = unpack_address(source), unpack_address(agent if any(agent) else source)
            stream.switch = self.switches.by_address.get(agent) or self.switches.by_address.get(source)
            stream.templates, stream.drops_by_source = {}, {}
        stream.last_ns = now_ns
        stream.datagrams += 1
        return stream

    cdef int sweep(self, int64_t now_ns) except -1:
        """Returns how many long-silent streams made way."""
        cdef Stream stream
        cdef Py_ssize_t before = len(self.streams)
        if 0 <= now_ns - self.swept_ns < SWEEP_EVERY_NS:
            return 0
        self.swept_ns = now_ns
        for name, stream in list(self.streams.items()):
            if now_ns - stream.last_ns > SILENT_NS:
                del self.streams[name], self.by_serial[stream.serial]
                self.retired.update(counts_of(stream))
                self.template_count -= len(stream.templates)
                self.source_count -= len(stream.drops_by_source)
        return before - len(self.streams)

    cdef bint keep_template(self, Stream stream, uint32_t template_id, const Template* template) except -1:
        """Returns whether there was room. A template with no fields withdraws the one before."""
        cdef KnownTemplate known
        self.template_count -= stream.templates.pop(template_id, None) is not None
        if not template.field_count:
            return True
        if self.template_count >= MAX_TEMPLATES or len(stream.templates) >= MAX_TEMPLATES_EACH:
            return False
        known = stream.templates[template_id] = KnownTemplate()
        known.template = template[0]
        self.template_count += 1
        return True

    cdef int note_unsent(self, Stream stream, object source, uint32_t drops) except -1:
        """Each of an sFlow agent's samplers counts the reports that it has had no room to send."""
        before = stream.drops_by_source.get(source)
        if before is None:
            if self.source_count < MAX_SAMPLERS:
                self.source_count += 1
                stream.drops_by_source[source] = drops
        elif <uint32_t>(drops - <uint32_t>before) < LONGEST_LOSS:
            stream.unsent += <uint32_t>(drops - <uint32_t>before)
            stream.drops_by_source[source] = drops
        elif drops < before // 2:  # a restart; a small step back is a late datagram
            stream.drops_by_source[source] = drops
        return 0

    def counts(self):
        cdef Stream stream
        missed, late, restarts, unsent = [self.retired[name] for name in ("missed", "late", "restarts", "unsent")]
        for stream in self.streams.values():
            missed, late = missed + stream.sequence.missed, late + stream.sequence.late
            restarts, unsent = restarts + stream.sequence.restarts, unsent + stream.unsent
        return {"missed": missed, "late": late, "restarts": restarts, "unsent": unsent}

    def statuses(self):
        cdef Stream stream
        cdef dict rows = {}
        for stream in self.streams.values():
            last_ns, datagrams, reports, lost, restarts = rows.get((stream.address, stream.format), (0,) * 5)
            rows[stream.address, stream.format] = (
                max(last_ns, stream.last_ns), datagrams + stream.datagrams, reports + stream.reports,
                lost + stream.sequence.missed - stream.sequence.late, restarts + stream.sequence.restarts,
            )
        return [ExporterStatus(*name, *figures) for name, figures in sorted(rows.items())]

    def unlisted(self):
        return {unpack_address(source): last_ns for source, last_ns in self.refused.items()}
