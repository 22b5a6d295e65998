"""Turns the datagrams that switches export into summaries, sampled hops and drop reports."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t

from hopsteer_telemetry._devices cimport Switch
from hopsteer_telemetry._drop_table cimport Drop
from hopsteer_telemetry._exporters cimport IPFIX_FORMAT, MIRROR_ON_DROP_FORMAT, SFLOW_FORMAT, KnownTemplate
from hopsteer_telemetry._sequence cimport Sequence, forget_sequence
from hopsteer_telemetry.wire.cursor cimport *
from hopsteer_telemetry.wire.frame cimport walk_frame
from hopsteer_telemetry.wire.ipfix cimport *
from hopsteer_telemetry.wire.mirror_on_drop cimport *
from hopsteer_telemetry.wire.packet cimport *
from hopsteer_telemetry.wire.sflow cimport *

from collections import Counter
from dataclasses import replace

from hopsteer_telemetry.export_records import SampledHop
from hopsteer_telemetry.options import DecoderOptions
from hopsteer_telemetry.wire.frame import pack_address

cdef tuple SKIP_NAMES = (
    "unknown_format", "export_cut_short", "bad_ipfix", "bad_sflow", "unknown_ipfix_set", "clip_too_short",
    "too_many_exporters", "too_many_templates", "too_many_drop_reports",
)

cdef enum:
    ETHERNET = 1
    RAW_IP = 101
    MAX_NAME_BYTES = 100
    UNCOUNTED = -1


cdef inline bint is_next(const Sequence* sequence, uint32_t number) noexcept:
    return sequence.expects and sequence.expected == number


cdef inline bytes name_in(Cursor text):
    return (<const char*>text.at)[:min(text.captured, <uint32_t>MAX_NAME_BYTES)].rstrip(b"\0")


cdef bytes detail_of(const SflowSample* sample):
    acl = b"" if sample.figures.acl_number == ABSENT else name_in(sample.acl) or b"%d" % sample.figures.acl_number
    return b", ".join(filter(None, (acl and b"ACL " + acl, name_in(sample.cause))))


@cython.final
cdef class ExportDecoder(DatagramSink):
    """Knows each datagram's format by its first bytes. Exports are samples, so no summary has `lost`."""

    def __cinit__(self, options=None, *, allow=None, devices=(), urgent_queue_bytes=16000, max_exporters=16384):
        options = replace(options or DecoderOptions(), sampled=True, hpcc=False)
        self.paths = Decoder(options, urgent_queue_bytes=urgent_queue_bytes, _predicts=False)
        self.samples = Decoder(options, urgent_queue_bytes=urgent_queue_bytes, _predicts=False)
        # A capture sees every probe, but here one that is missing may be a lost export.
        self.paths.table.samples_probes = self.samples.table.samples_probes = True
        self.stripped = self.paths.options
        self.stripped.ifa_is_stripped = True
        self.switches, self.drops = Switches(options, devices), DropTable()
        self.sources = Exporters(allow, self.switches, max_exporters)
        assume_ifa_template(&self.assumed)

    def decode(self, bytes datagram not None, str exporter not None, int64_t now_ns):
        """Reads one UDP payload from this address."""
        cdef uint32_t length = min(len(datagram), 0xFFFF)
        self.add_datagram(pack_address(exporter), cursor_over(datagram, length, length), now_ns)

    cdef int offer(self, const uint8_t* source, uint32_t source_bytes, Cursor payload, int64_t time_ns) except -1:
        """Takes a captured datagram if it looks like an export, whatever its port."""
        cdef Cursor head = payload
        cdef uint32_t first = take32(&head), second = take32(&head)
        cdef bint is_sflow = first == SFLOW_VERSION and 1 <= second <= 2 and payload.left >= 28
        cdef bint is_ipfix = first >> 16 == IPFIX_VERSION and 0 <= <int64_t>payload.left - (first & 0xFFFF) <= 4
        if head.fault != NO_FAULT or not (is_sflow or (is_ipfix and payload.left >= IPFIX_HEADER_BYTES)):
            return False
        self.add_datagram((<const char*>source)[:source_bytes], payload, time_ns)
        return True

    cdef int add_datagram(self, bytes source, Cursor datagram, int64_t now_ns) except -1:
        cdef Cursor head = datagram
        cdef uint32_t version = take32(&head)
        self.datagrams += 1
        if not self.sources.admits(source, now_ns):
            self.not_allowed += 1
        elif version >> 16 == IPFIX_VERSION:
            self.add_ipfix(source, datagram, now_ns)
        elif version == SFLOW_VERSION:
            self.add_sflow(source, datagram, now_ns)
        else:
            self.skips[<int>UNKNOWN_FORMAT] += 1
        return 0

    cdef void note_fault(self, Fault fault, Skip malformed) noexcept:
        if fault != NO_FAULT:
            self.skips[<int>(malformed if fault == OVERRUN else EXPORT_CUT_SHORT)] += 1

    cdef void note_verdict(self, Decoder decoder, Verdict verdict) noexcept:
        if verdict == CUT_SHORT:
            self.skips[<int>CLIP_TOO_SHORT] += 1
        else:
            decoder.verdicts[<int>(NOT_ROCE if verdict == PAUSE else verdict)] += 1

    cdef Verdict walk_clip(self, Cursor clip, uint32_t link_type, Walk* walk) noexcept:
        """A switch may leave IFA's protocol number in a packet from which it has taken the rest."""
        cdef Verdict verdict = walk_frame(&self.paths.options, clip.at, clip.captured, link_type, walk)
        if verdict == OK or not walk.has_ifa_protocol:
            return verdict
        return OK if walk_frame(&self.stripped, clip.at, clip.captured, link_type, walk) == OK else verdict

    cdef int add_ipfix(self, bytes source, Cursor datagram, int64_t now_ns) except -1:
        cdef IpfixHeader header
        cdef Cursor sets = take_ipfix_header(&datagram, &header), first = sets, body
        cdef uint32_t set_id, records = 0
        cdef int64_t count
        cdef Fault fault = NO_FAULT
        if sets.fault != NO_FAULT:
            self.note_fault(sets.fault, BAD_IPFIX)
            return 0
        body = take_set(&first, &set_id)
        # A chip may number its drop reports apart from whatever else the switch exports.
        cdef bint has_drops = first.fault == NO_FAULT and is_mirror_on_drop(set_id, body), is_counted = True
        cdef Stream stream = self.sources.stream_of(
            source, MIRROR_ON_DROP_FORMAT if has_drops else IPFIX_FORMAT, header.domain, b"", now_ns
        )
        if stream is None:
            self.skips[<int>TOO_MANY_EXPORTERS] += 1
            return 0
        while sets.left and sets.fault == NO_FAULT:
            body = take_set(&sets, &set_id)
            if body.fault == NO_FAULT and set_id in (TEMPLATE_SET, OPTIONS_TEMPLATE_SET):
                self.add_templates(stream, &body, set_id == OPTIONS_TEMPLATE_SET)
            elif body.fault == NO_FAULT:
                if is_mirror_on_drop(set_id, body):
                    count = self.add_mirrored_drops(stream, set_id, &body)
                else:
                    count = self.add_data_set(stream, set_id, &body)
                is_counted &= count != UNCOUNTED
                records += max(count, 0)
            if fault == NO_FAULT:
                fault = body.fault  # while a set's own length is sound, the sets after it can still be found
        self.note_fault(fault, BAD_IPFIX)
        if not is_next(&stream.sequence, header.sequence):
            # RFC 7011 has one run of numbers for a domain, so the other kind of report may be keeping it.
            other = self.sources.streams.get(
                (source, <int>(IPFIX_FORMAT if has_drops else MIRROR_ON_DROP_FORMAT), header.domain, b"")
            )
            if other is not None and is_next(&(<Stream>other).sequence, header.sequence):
                forget_sequence(&stream.sequence)
                stream = other
        if is_counted and fault == NO_FAULT:
            stream.follow_ipfix(header.sequence, records)
        else:
            forget_sequence(&stream.sequence)  # records that could not be counted must not look lost
        return 0

    cdef int add_templates(self, Stream stream, Cursor* body, bint has_scope) except -1:
        cdef Template template
        cdef uint32_t template_id, field_count
        while body.left >= 4 and body.fault == NO_FAULT and not is_all_zero(body[0]):
            template_id = take16(body)
            field_count = take16(body)
            if has_scope and field_count:
                take16(body)
            take_template(body, field_count, &template)
            if body.fault == NO_FAULT and not self.sources.keep_template(stream, template_id, &template):
                self.skips[<int>TOO_MANY_TEMPLATES] += 1
        return 0

    cdef int64_t add_data_set(self, Stream stream, uint32_t set_id, Cursor* body) except -2:
        """Returns how many records it holds. With no template, it is IFA if it starts as IFA does."""
        cdef KnownTemplate known = stream.templates.get(set_id)
        cdef const Template* template = &self.assumed if known is None else &known.template
        cdef Cursor ahead = body[0]
        cdef IfaRecord record
        cdef int64_t count = 0, ifa_count = 0, stamp_ns, latest_ns = ABSENT, age_ns
        if set_id < FIRST_DATA_SET or template.field_count > MAX_FIELDS or (
            known is None and body.captured and body.at[0] >> 4 != 2
        ):
            self.skips[<int>UNKNOWN_SET] += 1
            return UNCOUNTED
        while has_record(&ahead, template):
            if take_record(&ahead, template, &record):
                latest_ns = max(latest_ns, exported_at_ns(&record))
        while has_record(body, template) and not (known is None and is_all_zero(body[0])):
            count += 1
            if take_record(body, template, &record):
                # A message gathers records for a while, and rates need each one's own time.
                stamp_ns = exported_at_ns(&record)
                age_ns = 0 if stamp_ns == ABSENT or latest_ns - stamp_ns > NS_PER_S else latest_ns - stamp_ns
                self.add_ifa(&record, max(0, stream.last_ns - age_ns))
                ifa_count += 1
        stream.reports += ifa_count
        if body.fault == NO_FAULT and ifa_count < count:
            self.skips[<int>UNKNOWN_SET] += 1
            return UNCOUNTED if known is None else count
        return count

    cdef int add_ifa(self, const IfaRecord* record, int64_t time_ns) except -1:
        cdef Walk walk
        cdef PlainHop hops[MAX_HOPS]
        cdef Verdict verdict = self.walk_clip(record.clip, ETHERNET, &walk)
        self.ifa_reports += 1
        if verdict == NOT_ROCE and self.walk_clip(record.clip, RAW_IP, &walk) == OK:
            verdict = OK
        if verdict == OK:
            verdict = place_exported_hops(record, &walk.layout)
        if verdict == OK:
            self.switches.restate_ifa(record.stack.at, &walk.layout, hops)
            verdict = self.paths.add_found(&walk, time_ns)
        if verdict == CUT_SHORT and record.clip.captured < record.clip.left:
            self.skips[<int>EXPORT_CUT_SHORT] += 1
        else:
            self.note_verdict(self.paths, verdict)
        return 0

    cdef int64_t add_mirrored_drops(self, Stream stream, uint32_t set_id, Cursor* body) except -2:
        cdef MirroredDrop mirrored
        cdef Cursor frame
        cdef Walk walk
        cdef Drop drop
        cdef Switch switch
        cdef int64_t count = 0
        while count == 0 or body.left >= DROP_FIXED_BYTES:
            frame = take_mirrored_drop(body, &mirrored)
            if body.fault != NO_FAULT:
                break
            # The chip sends zero for a switch ID that was never set, and for a port not yet chosen.
            drop.place.switch_id = <int64_t>mirrored.switch_id if mirrored.switch_id else ABSENT
            switch = stream.switch or self.switches.with_id(drop.place.switch_id)
            if switch.switch_id != ABSENT:
                drop.place.switch_id = switch.switch_id
            drop.place.ingress_port = self.switches.mapped(switch.ports, mirrored.ingress_port)
            drop.place.egress_port = self.switches.mapped(
                switch.ports, <int64_t>mirrored.egress_port if mirrored.egress_port else ABSENT
            )
            drop.queue, drop.code, drop.walk = ABSENT, mirrored.code, &walk
            drop.verdict = self.walk_clip(frame, ETHERNET, &walk)
            chip = switch.chip or (
                "tomahawk5" if set_id == TOMAHAWK5_SET else "tomahawk6" if set_id == TOMAHAWK6_SET else None
            )
            self.skips[<int>TOO_MANY_DROPS] += not self.drops.add(stream, switch, chip, &drop, b"", stream.last_ns)
            count += 1
        stream.reports += count
        self.dropped_packets += count
        return count

    cdef int add_sflow(self, bytes source, Cursor datagram, int64_t now_ns) except -1:
        cdef SflowHeader header
        cdef SflowSample sample
        cdef Cursor agent = take_sflow_header(&datagram, &header), body
        cdef uint32_t _, tag
        cdef Fault fault = NO_FAULT, sample_fault
        if datagram.fault != NO_FAULT:
            self.note_fault(datagram.fault, BAD_SFLOW)
            return 0
        cdef Stream stream = self.sources.stream_of(
            source, SFLOW_FORMAT, header.sub_agent, (<const char*>agent.at)[:agent.captured], now_ns
        )
        if stream is None:
            self.skips[<int>TOO_MANY_EXPORTERS] += 1
            return 0
        stream.follow_sflow(header.sequence, header.uptime_ms)
        for _ in range(header.sample_count):
            tag = take32(&datagram)
            body = take_opaque(&datagram)
            if datagram.fault != NO_FAULT:
                break
            if not tells_of_a_packet(tag):
                continue
            sample_fault = read_sflow_sample(tag, body, &sample)
            if sample_fault != NO_FAULT:
                fault = sample_fault  # its length is sound, so the samples after it can still be found
                continue
            self.sources.note_unsent(stream, (tag == DISCARD, sample.figures.source), sample.figures.drops)
            self.add_sample(stream, &sample)
        self.note_fault(fault if fault != NO_FAULT else datagram.fault, BAD_SFLOW)
        return 0

    cdef int add_sample(self, Stream stream, const SflowSample* sample) except -1:
        cdef const SflowFigures* figures = &sample.figures
        cdef Switch switch = stream.switch or self.switches.unlisted
        cdef Walk walk
        cdef PlainHop hop
        cdef Drop drop
        cdef Verdict verdict = self.walk_clip(sample.frame, sample.link_type, &walk)
        stream.reports += 1
        if verdict != OK and figures.reason == ABSENT:
            self.flow_samples += 1
            self.note_verdict(self.samples, verdict)
            return 0
        hop.name.switch_id = switch.switch_id
        hop.name.ingress_port = self.switches.mapped(switch.interfaces, figures.input)
        hop.name.egress_port = self.switches.mapped(switch.interfaces, figures.output)
        if figures.reason != ABSENT:
            drop = Drop(hop.name, figures.queue, figures.reason, verdict, &walk)
            self.dropped_packets += 1
            if not self.drops.add(stream, switch, None, &drop, detail_of(sample), stream.last_ns):
                self.skips[<int>TOO_MANY_DROPS] += 1
            return 0
        hop.figures = HopFigures(figures.queue_bytes, figures.delay_ns, ABSENT, ABSENT, ABSENT)
        walk.layout.hop_format, walk.layout.plain_hops, walk.layout.hop_count = SFLOW, &hop, 1
        walk.layout.path_complete, walk.layout.notes = False, 0
        cdef uint32_t ttl_at = walk.layout.ip_at + (7 if walk.layout.ip_version == 6 else 8)
        walk.layout.vantage = stream.serial << 8 | walk.data[ttl_at]  # it comes back as the summary's `path_id`
        self.flow_samples += 1
        self.note_verdict(self.samples, self.samples.add_found(&walk, stream.last_ns))
        return 0

    def drain(self, limit=None, *, int64_t hold_since_ns=INT64_MAX):
        """IFA's summaries, which have whole paths. It works as `Decoder.drain` does."""
        return self.paths.drain(limit, hold_since_ns=hold_since_ns)

    def drain_samples(self, limit=None):
        """sFlow's, which have one hop each. An agent holds samples back, so they give no `sending_bps`."""
        cdef Stream stream
        cdef list hops = []
        for summary in self.samples.drain(limit):
            stream = self.sources.by_serial.get(summary.path_id >> 8)
            if stream is not None:
                ttl = summary.path_id & 0xFF
                hops.append(SampledHop(stream.agent, ttl, summary._replace(path_id=None, sending_bps=None)))
        return hops

    def drain_drops(self, limit=None):
        """The oldest first. Equal reports come as one."""
        return self.drops.drain(limit)

    def forget_idle(self, *, paths_before_ns, qps_before_ns=-1):
        for decoder in (self.paths, self.samples):
            decoder.forget_idle(paths_before_ns=paths_before_ns, qps_before_ns=qps_before_ns)

    def exporters(self):
        return self.sources.statuses()

    def unlisted(self):
        """When each of the latest sources to be refused last sent."""
        return self.sources.unlisted()

    @property
    def queue_pair_count(self):
        return self.paths.queue_pair_count + self.samples.queue_pair_count

    @property
    def counts(self):
        """None of them ever falls. The exports lost are those `missed` less those that came `late`."""
        return {
            "datagrams": self.datagrams, "reports": self.ifa_reports + self.flow_samples + self.dropped_packets,
            "ifa_reports": self.ifa_reports, "flow_samples": self.flow_samples,
            "dropped_packets": self.dropped_packets, "not_allowed": self.not_allowed,
        } | self.sources.counts()

    @property
    def skipped(self):
        """Datagrams, sets and reports that were left out, by reason."""
        own = Counter(dict(zip(SKIP_NAMES, self.skips)))
        return dict(own + Counter(self.paths.skipped) + Counter(self.samples.skipped))

    @property
    def notes(self):
        own = Counter(unmapped_port=self.switches.unmapped_ports)
        return dict(own + Counter(self.paths.notes) + Counter(self.samples.notes))
