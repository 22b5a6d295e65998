"""Adds up equal drop reports until they are drained."""

cimport cython
from libc.stdint cimport int64_t, uint8_t

from hopsteer_telemetry.wire.packet cimport *

from itertools import islice

from hopsteer_telemetry import drop_reasons
from hopsteer_telemetry.export_records import DropKind, DropReport
from hopsteer_telemetry.records import QpKey
from hopsteer_telemetry.wire.frame import unpack_address

cdef enum:
    MAX_WAITING = 65536


cdef inline object optional(int64_t value):
    return None if value == ABSENT else value


cdef str printable(bytes text):
    return "".join([letter if letter.isprintable() else "?" for letter in text.decode("utf-8", "replace")])


cdef object report_of(tuple name, list tally):
    cdef Stream stream
    cdef Switch switch
    stream, switch, chip, code, switch_id, ingress_port, egress_port, queue, detail, other_traffic, flow = name
    format = "sflow" if stream.format == "sflow" else "mirror_on_drop"  # even in a message that began with IFA
    reason = drop_reasons.of_sflow(code) if format == "sflow" else drop_reasons.of_mirror_on_drop(code, chip)
    qp = udp_sport = None
    if flow is not None:
        addresses, dest_qp, udp_sport = flow
        half = len(addresses) // 2
        qp = QpKey(unpack_address(addresses[:half]), unpack_address(addresses[half:]), dest_qp)
    return DropReport(
        stream.agent, format, reason.name, DropKind(switch.drop_kinds.get(reason.name, reason.kind)), *tally,
        switch_id, ingress_port, egress_port, queue, qp, udp_sport, code, printable(detail) or reason.detail,
        other_traffic,
    )


@cython.final
cdef class DropTable:
    def __cinit__(self):
        self.tallies = {}

    cdef bint add(
        self, Stream stream, Switch switch, str chip, const Drop* drop, bytes detail, int64_t at_ns
    ) except -1:
        """Returns whether there was room."""
        cdef const Layout* layout = &drop.walk.layout
        cdef const uint8_t* data = drop.walk.data
        cdef const char* ip = <const char*>data + layout.ip_at
        cdef bytes addresses
        cdef object name, flow = None  # as in `_qp_table.pyx`, these must not be left to inference
        if drop.verdict == OK:
            addresses = ip[8:40] if layout.ip_version == 6 else ip[12:20]
            flow = (addresses, be32(data + layout.bth_at + 4) & 0xFFFFFF, be16(data + layout.udp_at))
        name = (
            stream, switch, chip, drop.code, optional(drop.place.switch_id), optional(drop.place.ingress_port),
            optional(drop.place.egress_port), optional(drop.queue), detail, drop.verdict in (NOT_ROCE, PAUSE), flow,
        )
        cdef list tally = self.tallies.get(name)
        if tally is not None:
            tally[0], tally[1], tally[2] = min(tally[0], at_ns), max(tally[1], at_ns), tally[2] + 1
        elif len(self.tallies) < MAX_WAITING:
            self.tallies[name] = [at_ns, at_ns, 1]
        else:
            return False
        return True

    def drain(self, limit):
        return [report_of(name, self.tallies.pop(name)) for name in list(islice(self.tallies, limit))]
