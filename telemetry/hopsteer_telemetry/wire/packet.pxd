# One parsed packet, and the pieces that every format's parser shares.
#
# The readers below do not check bounds. A parser calls `need` for a range before it reads from it.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cdef extern from "<stdint.h>":
    const int64_t ABSENT "INT64_MIN"

cdef enum:
    MAX_HOPS = 64  # an IOAM option holds at most 63 records, IFA 31 and HPCC 15
    NS_PER_S = 1000000000

# `_decoder.pyx` holds the names of both enums, in the same order.
cdef enum Verdict:
    OK
    PAUSE
    NOT_ROCE
    UNKNOWN_LINK_TYPE
    CUT_SHORT
    FRAGMENT
    BAD_IP
    BAD_UDP
    BAD_BTH
    BAD_IFA
    UNSUPPORTED_IFA
    BAD_IOAM
    BAD_HPCC
    TABLE_FULL
    VERDICT_COUNT

cdef enum Note:
    IFA_CLONE
    IFA_UNKNOWN_NAMESPACE
    IFA_TAIL_CUT
    PATH_INCOMPLETE
    LOOKS_LIKE_HPCC
    PATHS_SHED
    NOTE_COUNT

cdef enum HopFormat:
    NO_FORMAT
    IFA
    IOAM
    HPCC

cdef struct Hop:
    int64_t switch_id
    int64_t ingress_port
    int64_t egress_port
    int64_t queue_bytes
    int64_t delay_ns
    int64_t speed_bps
    int64_t time_ns
    int64_t tx_bytes

cdef struct Cursor:
    const uint8_t* data
    uint32_t at
    uint32_t captured  # bytes that may be read
    uint32_t claimed  # where the IP header says that the packet ends

cdef struct Packet:
    uint64_t addresses[4]  # source, then destination, as they lie in memory
    uint32_t ip_version
    uint32_t ip_bytes
    bint congestion_marked
    uint32_t udp_sport
    uint32_t opcode
    uint32_t dest_qp
    uint32_t psn
    uint32_t transport_bytes  # from the BTH to the ICRC, both included
    int64_t read_bytes  # a read request's length; ABSENT if the frame was cut before it
    int64_t syndrome
    uint32_t paused_priorities
    HopFormat hop_format
    int64_t path_id
    bint path_complete
    bint delay_spans_clocks  # the delay is the difference between two switches' timestamps
    int64_t time_wrap_ns
    int64_t tx_wrap_bytes
    uint32_t hop_count
    Hop hops[MAX_HOPS]

# Byte offsets within an IOAM node record, or -1. They depend only on the trace type.
cdef struct IoamLayout:
    int64_t trace_type
    int size, node, ports, seconds, fraction, transit, queue, wide_node, wide_ports

cdef struct Parser:
    uint32_t ifa_protocol
    int64_t ifa_cell_bytes
    bint ifa_queue_words
    int64_t ioam_namespace
    int64_t ioam_queue_unit_bytes
    uint64_t ioam_ticks_per_s
    uint64_t ioam_tick_ns_q32  # nanoseconds per tick, times 2^32
    IoamLayout ioam_layout
    bint hpcc
    int64_t hpcc_multiplier
    uint64_t notes[<int>NOTE_COUNT]


cdef inline uint32_t be16(const uint8_t* p) noexcept nogil:
    return <uint32_t>p[0] << 8 | p[1]


cdef inline uint32_t be32(const uint8_t* p) noexcept nogil:
    return <uint32_t>p[0] << 24 | <uint32_t>p[1] << 16 | <uint32_t>p[2] << 8 | p[3]


cdef inline uint64_t be64(const uint8_t* p) noexcept nogil:
    return <uint64_t>be32(p) << 32 | be32(p + 4)


cdef inline int64_t unless_all_ones(uint64_t value, int bits) noexcept nogil:
    # In IFA and IOAM, a switch fills a field that it cannot supply with ones.
    return ABSENT if value == ((<uint64_t>1) << bits) - 1 else <int64_t>value


cdef inline int64_t scaled(int64_t value, int64_t unit) noexcept nogil:
    return ABSENT if value == ABSENT else value * unit


cdef inline Verdict need(const Cursor* cursor, uint32_t count, Verdict malformed) noexcept nogil:
    # Running past the IP length is the sender's fault; running past the capture is the snap length's.
    if cursor.at + count > cursor.claimed:
        return malformed
    return CUT_SHORT if cursor.at + count > cursor.captured else OK
