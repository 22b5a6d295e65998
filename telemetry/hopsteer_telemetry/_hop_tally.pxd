# Running figures for each hop of one QP's path.

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t, uint64_t

from hopsteer_telemetry.wire.hpcc cimport HPCC_TX_UNIT_BYTES, read_hpcc_figures
from hopsteer_telemetry.wire.ifa cimport read_ifa_figures, read_ifa_name
from hopsteer_telemetry.wire.ioam cimport ioam_gap_ns, read_ioam_figures, read_ioam_name
from hopsteer_telemetry.wire.packet cimport *

cdef struct Series:
    int64_t count
    int64_t highest
    uint64_t total  # may wrap when clocks are far apart, which cancels when the floor is taken off

# Two cache lines, of which IOAM touches only the first while there is no queue.
cdef struct HopTally:
    Series queue_units
    Series delay_ns
    int64_t least_delay_ns
    int64_t speed_bps
    int64_t last_time_ns
    int64_t last_tx_bytes
    int64_t sent_bytes
    int64_t sent_in_ns
    HopName name
    int64_t queued_samples

cdef enum:
    DEEP_QUEUE = 1
    LONG_DELAY = 2

cdef struct Wraps:
    int64_t time_ns
    int64_t tx_bytes


cdef inline HopName read_hop_name(const Packet* packet, uint32_t index) noexcept nogil:
    if packet.layout.plain_hops != NULL:
        return packet.layout.plain_hops[index].name
    cdef const uint8_t* record = packet.data + packet.layout.record_at[index]
    if packet.layout.hop_format == IOAM:
        return read_ioam_name(&packet.layout.ioam, record)
    return read_ifa_name(record) if packet.layout.hop_format == IFA else HopName(ABSENT, ABSENT, ABSENT)


cdef inline bint delay_must_span_clocks(const Options* options, const Packet* packet) noexcept nogil:
    """Where no switch measures its own delay, the time until the next switch's stamp stands in."""
    cdef const Layout* layout = packet.layout
    cdef uint32_t index
    if layout.hop_format != IOAM:
        return False
    for index in range(layout.hop_count):
        if read_ioam_figures(options, &layout.ioam, packet.data + layout.record_at[index]).delay_ns != ABSENT:
            return False
    return True


cdef inline void clear_figures(HopTally* tally) noexcept nogil:
    tally.queue_units = tally.delay_ns = Series(0, ABSENT, 0)
    tally.least_delay_ns = INT64_MAX
    tally.sent_bytes = tally.sent_in_ns = tally.queued_samples = 0


cdef inline void start_tally(HopTally* tally, HopName name) noexcept nogil:
    tally.name = name
    tally.speed_bps = tally.last_time_ns = tally.last_tx_bytes = ABSENT
    clear_figures(tally)


cdef inline bint add_value(Series* series, int64_t value) noexcept nogil:
    """Returns whether it is the highest yet."""
    if value == ABSENT:
        return False
    series.count += 1
    series.total += value
    if value <= series.highest:
        return False
    series.highest = value
    return True


cdef inline void add_throughput(HopTally* tally, HopFigures hop, Wraps wraps, int64_t since_last_ns) noexcept nogil:
    """Counts the bytes that the link sent between two samples, unless a counter may have gone right round."""
    cdef int64_t span_ns = hop.time_ns - tally.last_time_ns
    cdef int64_t sent_bytes = (hop.tx_bytes - tally.last_tx_bytes) & (wraps.tx_bytes - 1)
    cdef double most_bytes
    if tally.last_time_ns != ABSENT:
        span_ns += wraps.time_ns if span_ns < 0 else 0
        most_bytes = span_ns * (hop.speed_bps * 0.125e-9)
        # A link cannot outrun its speed, so a larger step is a counter reset. The slack is for
        # the packet on the wire and for the counter's coarse unit.
        if (
            max(span_ns, since_last_ns) < wraps.time_ns // 2
            and sent_bytes - 16384 <= most_bytes < wraps.tx_bytes
        ):
            tally.sent_bytes += sent_bytes
            tally.sent_in_ns += span_ns
    tally.last_time_ns, tally.last_tx_bytes = hop.time_ns, hop.tx_bytes


cdef inline int add_hop(
    const Options* options, HopFormat hop_format, HopTally* tally, HopFigures hop, int64_t since_last_ns
) noexcept nogil:
    cdef int trouble = 0
    cdef Wraps wraps = Wraps((<int64_t>NS_PER_S) << 20, (<int64_t>1) << 32)
    if hop_format == HPCC:
        wraps = Wraps(1 << 24, (HPCC_TX_UNIT_BYTES * options.hpcc_multiplier) << 20)
    add_value(&tally.queue_units, hop.queue_units)
    if hop.queue_units >= options.deep_queue_units[<int>hop_format]:
        tally.queued_samples += 1
        trouble = DEEP_QUEUE
    if add_value(&tally.delay_ns, hop.delay_ns) and hop.delay_ns >= options.urgent_delay_ns:
        trouble |= LONG_DELAY
    if hop.speed_bps != ABSENT:
        tally.speed_bps = hop.speed_bps
        if hop.tx_bytes != ABSENT and hop.time_ns != ABSENT:
            add_throughput(tally, hop, wraps, since_last_ns)
    return trouble


cdef inline int add_ioam_hops(
    const Options* options, const Packet* packet, HopTally* tallies, IoamFields fields, bint delay_spans_clocks
) noexcept nogil:
    cdef const uint8_t* data = packet.data
    cdef const uint32_t* record_at = &packet.layout.record_at[0]
    cdef HopTally* tally = tallies
    cdef HopTally* end = tallies + packet.layout.hop_count
    cdef HopFigures hop
    cdef int64_t gap_ns, last_time_ns = ABSENT
    cdef int trouble = 0
    fields.transit = -1 if delay_spans_clocks else fields.transit
    while tally < end:
        hop = read_ioam_figures(options, &fields, data + record_at[0])
        trouble |= add_hop(options, IOAM, tally, hop, 0)
        gap_ns, last_time_ns = ioam_gap_ns(&fields, last_time_ns, hop.time_ns), hop.time_ns
        if delay_spans_clocks and gap_ns != ABSENT:
            add_value(&tally[-1].delay_ns, gap_ns)
            if gap_ns < tally[-1].least_delay_ns:
                tally[-1].least_delay_ns = gap_ns
        tally += 1
        record_at += 1
    return trouble


cdef inline int add_hops(
    const Options* options, const Packet* packet, HopTally* tallies, bint delay_spans_clocks, int64_t since_last_ns
) noexcept nogil:
    """Returns the kinds of trouble that the packet met. A loop per format compiles tighter."""
    cdef const Layout* layout = packet.layout
    cdef HopFigures hop
    cdef uint32_t index
    cdef int trouble = 0
    if layout.hop_format == IOAM:
        # The same call with the commonest offsets as constants, which lets the compiler drop their tests.
        if layout.ioam.queue == 16 and layout.ioam.fraction == 12:
            return add_ioam_hops(options, packet, tallies, IoamFields(0, 4, 8, 12, -1, 16, -1, -1), True)
        return add_ioam_hops(options, packet, tallies, layout.ioam, delay_spans_clocks)
    if layout.hop_format == IFA:
        for index in range(layout.hop_count):
            hop = read_ifa_figures(options.ifa_queue_words, packet.data + layout.record_at[index])
            trouble |= add_hop(options, IFA, &tallies[index], hop, since_last_ns)
    elif layout.plain_hops != NULL:
        for index in range(layout.hop_count):
            trouble |= add_hop(options, PLAIN_IFA, &tallies[index], layout.plain_hops[index].figures, since_last_ns)
    else:
        for index in range(layout.hop_count):
            hop = read_hpcc_figures(options, packet.data + layout.record_at[index])
            trouble |= add_hop(options, HPCC, &tallies[index], hop, since_last_ns)
    return trouble
