cimport cython
from libc.stdint cimport int64_t, uint32_t

from hopsteer_telemetry._devices cimport Switch
from hopsteer_telemetry._exporters cimport Stream
from hopsteer_telemetry.wire.packet cimport HopName, Verdict, Walk

cdef struct Drop:
    HopName place
    int64_t queue
    uint32_t code
    Verdict verdict  # of the walk through the dropped packet
    const Walk* walk


@cython.final
cdef class DropTable:
    cdef dict tallies

    cdef bint add(self, Stream stream, Switch switch, str chip, const Drop* drop, bytes detail, int64_t at_ns) except -1
