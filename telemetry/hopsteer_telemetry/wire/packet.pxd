# The pieces that every format's parser shares.
#
# Parsing has two halves. The walk finds where a frame's headers and hop records lie, and pins every
# byte that decided this or that names the QP or its path. The read takes the figures that change from
# packet to packet. A frame whose pinned bytes were seen before needs only the read.
#
# The readers below do not check bounds. The walk calls `need` for a range before anything reads from it.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cdef extern from "<stdint.h>":
    const int64_t ABSENT "INT64_MIN"

cdef enum:
    MAX_HOPS = 64  # an IOAM option holds at most 63 records, IFA 31 and HPCC 15
    MAX_PINS = 96
    NS_PER_S = 1000000000

# `_decoder.pyx` holds the names of both enums, in the same order.
cdef enum Verdict:
    OK
    PAUSE
    EXPORT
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
    # These two come as `PlainHop`s, whose queues are in bytes.
    PLAIN_IFA
    SFLOW
    FORMAT_COUNT

cdef struct HopName:
    int64_t switch_id
    int64_t ingress_port
    int64_t egress_port

cdef struct HopFigures:
    int64_t queue_units  # cells, or whatever else the format counts in
    int64_t delay_ns
    int64_t speed_bps
    int64_t time_ns
    int64_t tx_bytes

# A hop that has been read already, with its device's settings applied.
cdef struct PlainHop:
    HopName name
    HopFigures figures

# Byte offsets within an IOAM node record, or -1.
cdef struct IoamFields:
    int node, ports, seconds, fraction, transit, queue, wide_node, wide_ports

cdef struct Layout:
    uint32_t link_type
    uint32_t min_captured, max_captured  # the frame lengths for which this layout holds
    uint32_t ip_version, ip_at, udp_at, bth_at
    uint32_t trailer_bytes  # between the ICRC and the end of the IP packet
    uint32_t notes  # a bit for each Note
    HopFormat hop_format
    uint32_t hop_count
    bint path_complete
    IoamFields ioam
    uint32_t record_at[MAX_HOPS]  # first hop first
    const PlainHop* plain_hops
    int64_t vantage  # where on its path a packet was sampled; 0 at the end

cdef struct Pin:
    uint32_t at
    uint32_t count
    uint8_t mask

cdef struct Walk:
    const uint8_t* data
    uint32_t at
    uint32_t captured  # bytes that may be read
    uint32_t claimed  # where the IP header says that the packet ends
    uint32_t paused_priorities
    bint has_ifa_protocol
    bint is_other_udp  # `at` is then its UDP header
    uint32_t pin_count  # past MAX_PINS, pins were lost
    Layout layout
    Pin pins[MAX_PINS]

cdef struct Packet:
    const uint8_t* data
    const Layout* layout
    uint32_t captured
    uint32_t ip_bytes
    uint32_t transport_bytes  # from the BTH to the ICRC, both included
    bint congestion_marked
    uint32_t opcode
    uint32_t psn

cdef struct Options:
    uint32_t ifa_protocol
    bint ifa_is_stripped  # its protocol number stands for UDP
    bint ifa_queue_words
    int64_t ioam_namespace
    uint64_t ioam_ticks_per_s
    uint64_t ioam_tick_ns_q32  # nanoseconds per tick, times 2^32
    bint hpcc
    int64_t hpcc_multiplier
    int64_t queue_unit_bytes[<int>FORMAT_COUNT]
    int64_t deep_queue_units[<int>FORMAT_COUNT]
    int64_t urgent_delay_ns


cdef inline uint32_t be16(const uint8_t* p) noexcept nogil:
    return <uint32_t>p[0] << 8 | p[1]


cdef inline uint32_t be32(const uint8_t* p) noexcept nogil:
    return <uint32_t>p[0] << 24 | <uint32_t>p[1] << 16 | <uint32_t>p[2] << 8 | p[3]


cdef inline uint64_t be64(const uint8_t* p) noexcept nogil:
    return <uint64_t>be32(p) << 32 | be32(p + 4)


cdef inline int64_t unless_all_ones(uint64_t value, int bits) noexcept nogil:
    # In IFA and IOAM, a switch fills a field that it cannot supply with ones.
    return ABSENT if value == ((<uint64_t>1) << bits) - 1 else <int64_t>value


cdef inline Verdict need(const Walk* walk, uint32_t count, Verdict malformed) noexcept nogil:
    # Running past the IP length is the sender's fault; running past the capture is the snap length's.
    if walk.at + count > walk.claimed:
        return malformed
    return CUT_SHORT if walk.at + count > walk.captured else OK


cdef inline void pin(Walk* walk, uint32_t at, uint32_t count, uint8_t mask) noexcept nogil:
    """Says that these bits of each of these bytes matter."""
    if walk.pin_count < MAX_PINS:
        walk.pins[walk.pin_count] = Pin(at, count, mask)
    walk.pin_count += 1


cdef inline void pin_ip_length(Walk* walk) noexcept nogil:
    pin(walk, walk.layout.ip_at + (4 if walk.layout.ip_version == 6 else 2), 2, 0xFF)


cdef inline void note(Walk* walk, Note kind) noexcept nogil:
    walk.layout.notes |= 1 << kind
