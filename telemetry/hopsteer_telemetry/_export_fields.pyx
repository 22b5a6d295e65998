"""The raw fields of a datagram, as the decoder's own parsers read them. It is for checking a switch's bytes."""

from libc.stdint cimport uint32_t

from hopsteer_telemetry.wire.cursor cimport *
from hopsteer_telemetry.wire.ipfix cimport IpfixHeader, take_ipfix_header, take_set
from hopsteer_telemetry.wire.mirror_on_drop cimport *
from hopsteer_telemetry.wire.packet cimport ABSENT
from hopsteer_telemetry.wire.sflow cimport *

from hopsteer_telemetry.wire.frame import unpack_address


cdef inline bytes bytes_of(Cursor cursor):
    return (<const char*>cursor.at)[:cursor.captured]


cdef int check(Fault fault) except -1:
    if fault != NO_FAULT:
        raise ValueError("a length in the datagram runs past what holds it")
    return 0


def sflow_fields(bytes datagram not None):
    cdef Cursor cursor = cursor_over(datagram, len(datagram), len(datagram)), body
    cdef SflowHeader header
    cdef SflowSample sample
    cdef Cursor agent = take_sflow_header(&cursor, &header)
    cdef uint32_t _, tag
    check(cursor.fault)
    samples = []
    for _ in range(header.sample_count):
        tag = take32(&cursor)
        body = take_opaque(&cursor)
        check(cursor.fault)
        samples.append({"type": tag, "length": body.left})
        if tells_of_a_packet(tag):
            check(read_sflow_sample(tag, body, &sample))
            figures = {name: value for name, value in (<dict>sample.figures).items() if value != ABSENT}
            samples[-1] |= figures | {"frame": bytes_of(sample.frame)}
    return <dict>header | {"agent": unpack_address(bytes_of(agent)) if agent.left else None, "samples": samples}


def ipfix_fields(bytes datagram not None):
    cdef Cursor cursor = cursor_over(datagram, len(datagram), len(datagram)), body, frame
    cdef IpfixHeader header
    cdef MirroredDrop drop
    cdef Cursor rest = take_ipfix_header(&cursor, &header)
    cdef uint32_t set_id
    check(rest.fault)
    length, sets = 16 + rest.left, []
    while rest.left:
        body = take_set(&rest, &set_id)
        check(rest.fault)
        sets.append({"id": set_id, "length": 4 + body.left})
        if is_mirror_on_drop(set_id, body):
            frame = take_mirrored_drop(&body, &drop)
            check(body.fault)
            sets[-1] |= <dict>drop | {"frame": bytes_of(frame)}
    return <dict>header | {"length": length, "sets": sets}
