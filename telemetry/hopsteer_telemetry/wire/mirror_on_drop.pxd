# The mirror-on-drop report of Broadcom's Tomahawk 5 and 6: IPFIX with no template, as FBOSS reads it.

from libc.stdint cimport uint32_t

from hopsteer_telemetry.wire.cursor cimport *

cdef enum:
    TOMAHAWK5_SET = 0x1234
    TOMAHAWK6_SET = 0x1239
    DROP_FIXED_BYTES = 24

cdef struct MirroredDrop:
    uint32_t seconds, nanoseconds, switch_id, egress_port, ingress_port, code, user_value


cdef inline Cursor take_mirrored_drop(Cursor* body, MirroredDrop* drop) noexcept nogil:
    """Returns the dropped frame."""
    drop.seconds = take32(body)
    drop.nanoseconds = take32(body)
    drop.switch_id = take32(body)
    drop.egress_port = take16(body)
    drop.ingress_port = take16(body)
    drop.code = take16(body)
    drop.user_value = take16(body)
    if take16(body) & 0xFF != 0xFF and body.fault == NO_FAULT:  # the length always has the long prefix
        body.fault = OVERRUN
    cdef uint32_t length = take16(body)
    return take_part(body, length)


cdef inline bint is_mirror_on_drop(uint32_t set_id, Cursor body) noexcept nogil:
    """The set's ID is a setting, so one report that fills the set is known by its shape."""
    cdef MirroredDrop drop
    cdef bint may_be_ifa = body.captured and body.at[0] >> 4 == 2
    cdef bint has_its_id = set_id == TOMAHAWK5_SET or set_id == TOMAHAWK6_SET
    take_mirrored_drop(&body, &drop)
    if has_its_id:
        return body.fault == NO_FAULT or not may_be_ifa
    return set_id >= 256 and body.fault == NO_FAULT and body.left < 4 and not may_be_ifa
