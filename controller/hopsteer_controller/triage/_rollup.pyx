# cython: boundscheck=False, wraparound=False
"""A shard's columns as bytes, and their merging into the leader's.

The first byte is the version. Then comes a record for each link: the FIELDS below as zigzag varints, and two
texts with their lengths first, the link's `toward` and its NIC's address. Totals are since the last export.
"""

from libc.math cimport NAN
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint64_t

from hopsteer_controller.triage._columns cimport LinkColumns, add_to_mean, add_to_total, raise_to
from hopsteer_controller.triage._records cimport *
from hopsteer_controller.triage._wire cimport Reader, take_counted, take_varint, unzigzag

from hopsteer_proto.rows import MalformedReportError
from hopsteer_runtime.addresses import is_canonical_ip
from hopsteer_telemetry import Link

cdef enum:
    SWITCH_ID, EGRESS_PORT, PLACE, FAR_SWITCH_ID, FAR_PORT, CROSSED_MS_AGO, IS_SWAMPED, QUEUE_PAIRS, RATE_BPS
    SAMPLES, QUEUED_SAMPLES, SENT, LOST
    MEAN_QUEUE_BYTES, MAX_QUEUE_BYTES, MEAN_DELAY_NS, MAX_DELAY_NS, THROUGHPUT_BPS, SPEED_BPS, BEST_BPS, FIELDS
cdef enum:
    VERSION = 1
    MOST_LINKS = 65_536
    MOST_SHARDS = 1024
    # A path of 64 hops with no IDs is named by all its ports.
    MOST_TEXT_BYTES = 1024

cdef int64_t ID = (1LL << 56) - 1, PORT = (1LL << 32) - 1, LARGE = 1LL << 50, OLDEST_MS = 3_600_000
cdef int64_t[FIELDS] LOWEST = [-1, -1, 0, -1, -1, 0, 0, 0, 0, 0, 0, -LARGE, -LARGE, -1, -1, -1, -1, -1, -1, -1]
cdef int64_t[FIELDS] HIGHEST = [
    ID, PORT, DOWN, ID, PORT, OLDEST_MS, 1, 1 << 20, LARGE, LARGE, LARGE, LARGE, LARGE,
    LARGE, LARGE, LARGE, LARGE, LARGE, LARGE, LARGE,
]


cdef inline int64_t whole(double value) noexcept:
    return <int64_t>(min(value, <double>LARGE) + 0.5) if value >= 0 else -1


cdef inline double figure(int64_t value) noexcept:
    return <double>NAN if value < 0 else <double>value


cdef inline int put_varint(uint8_t* out, uint64_t value) noexcept:
    cdef int count = 0
    while value >= 0x80:
        out[count], value = value & 0x7F | 0x80, value >> 7
        count += 1
    out[count] = value
    return count + 1


def export(LinkColumns columns not None, int64_t now_ns, int32_t start_row, int32_t most_links):
    cdef bytearray data = bytearray([VERSION])
    cdef uint8_t[10 * FIELDS] record
    cdef int64_t[FIELDS] values
    cdef int64_t value
    cdef int32_t row, room = max(1, min(most_links, MOST_LINKS))
    cdef int field, size
    cdef LinkRow* link
    for row in range(max(start_row, 0), columns.count):
        link = columns.rows + row
        if not link.is_unexported:
            continue
        if not room:
            return bytes(data), row
        values = [
            link.switch_id, link.egress_port, link.place, link.far_switch_id, link.far_port,
            (now_ns - link.crossed_ns) // 1_000_000, link.swamped_ns != 0, link.queue_pairs, link.rate_bps,
            link.samples, link.queued_samples, link.sent, link.lost,
            whole(link.mean_queue_bytes), whole(link.max_queue_bytes), whole(link.mean_delay_ns),
            whole(link.max_delay_ns), whole(link.throughput_bps), whole(link.speed_bps), whole(link.best_bps),
        ]
        size = 0
        for field in range(FIELDS):
            value = max(LOWEST[field], min(values[field], HIGHEST[field]))
            size += put_varint(record + size, (<uint64_t>value << 1) ^ <uint64_t>(value >> 63))
        data += record[:size]
        for text in ((<tuple>columns.links[row])[2], columns.addresses[link.address] if link.address >= 0 else None):
            encoded = text.encode() if text else b""
            data += record[:put_varint(record, len(encoded))] + encoded if encoded else b"\0"
        link.samples = link.queued_samples = link.sent = link.lost = link.swamped_ns = 0
        link.is_unexported = False
        room -= 1
    return bytes(data), 0


def merge(LinkColumns columns not None, str shard not None, const unsigned char[::1] data not None, int64_t now_ns):
    """Returns how many links it had. Nothing is merged unless all of it is sound."""
    if not data.shape[0] or data[0] != VERSION:
        raise MalformedReportError(f"a roll-up is not of version {VERSION}; is the shard of a later release?")
    cdef Reader whole_message = Reader(&data[0] + 1, data.shape[0] - 1, False), reader = whole_message
    cdef int64_t[FIELDS] values
    cdef Py_ssize_t count = 0
    while reader.left:
        read_record(&reader, values, columns)
        count += 1
        if count > MOST_LINKS:
            raise MalformedReportError(f"a roll-up may have {MOST_LINKS:,} links at most")
    if shard not in columns.shard_numbers and len(columns.shard_numbers) >= MOST_SHARDS:
        raise MalformedReportError(f"roll-ups have come from {MOST_SHARDS:,} other shards already")
    cdef int32_t number = columns.shard_numbers.setdefault(shard, len(columns.shard_numbers))
    reader = whole_message
    while reader.left:
        merge_record(columns, number, values, read_record(&reader, values, columns), now_ns)
    return count


cdef tuple read_record(Reader* reader, int64_t* values, LinkColumns columns):
    """Gives its texts, or None if both are empty."""
    cdef int field
    for field in range(FIELDS):
        values[field] = unzigzag(take_varint(reader))
        if not LOWEST[field] <= values[field] <= HIGHEST[field]:
            raise MalformedReportError(f"field {field} of a roll-up is outside {LOWEST[field]} to {HIGHEST[field]}")
    toward, address = read_text(reader), read_text(reader)
    if (toward is None) != (values[SWITCH_ID] >= 0 and values[EGRESS_PORT] >= 0):
        raise MalformedReportError("a roll-up has a link with no name, or with two")
    if address is not None and address not in columns.address_numbers and not is_canonical_ip(address):
        raise MalformedReportError("a roll-up has an address that is not an IP address in its usual form")
    if values[PLACE] == TO_HOST and address is None:
        raise MalformedReportError("a roll-up has a link to a host with no address")
    return None if toward is None and address is None else (toward, address)


cdef str read_text(Reader* reader):
    cdef Reader part = take_counted(reader)
    if part.is_broken:
        raise MalformedReportError("a roll-up is cut short")
    if not part.left:
        return None
    text = (<const char*>part.at)[:min(part.left, MOST_TEXT_BYTES)].decode("ascii", "replace")
    if part.left > MOST_TEXT_BYTES or not (text.isascii() and text.isprintable()):
        raise MalformedReportError(f"a roll-up has a text that is not {MOST_TEXT_BYTES} printable characters or fewer")
    return text


cdef int merge_record(LinkColumns columns, int32_t shard, int64_t* values, tuple texts, int64_t now_ns) except -1:
    cdef int32_t row, address = -1
    if texts is None or texts[0] is None:
        row = columns.row_at(values[SWITCH_ID], values[EGRESS_PORT], True)
    else:
        row = columns.row_for(Link(*[None if values[at] < 0 else values[at] for at in range(2)], texts[0]))
    if row < 0:
        return 0
    cdef LinkRow* link = columns.rows + row
    cdef int64_t crossed_ns = now_ns - values[CROSSED_MS_AGO] * 1_000_000
    add_to_total(&link.sent, values[SENT])
    add_to_total(&link.lost, values[LOST])
    weigh(columns, shard, row, values, now_ns)
    if not values[SAMPLES]:
        return 0
    # A link's name says whether a NIC feeds it, and the order of links rests on that.
    if columns.hear(row, crossed_ns) and (values[PLACE] == FROM_NIC) == (link.place == FROM_NIC):
        if texts is not None and texts[1] is not None:
            address = columns.number_for(texts[1])
        columns.set_place(row, values[PLACE], values[FAR_SWITCH_ID], values[FAR_PORT], address)
    add_to_total(&link.samples, values[SAMPLES])
    add_to_total(&link.queued_samples, values[QUEUED_SAMPLES])
    add_to_mean(&link.mean_queue_bytes, &link.queue_weight, values[MEAN_QUEUE_BYTES], values[SAMPLES])
    add_to_mean(&link.mean_delay_ns, &link.delay_weight, values[MEAN_DELAY_NS], values[SAMPLES])
    raise_to(&link.max_queue_bytes, values[MAX_QUEUE_BYTES])
    raise_to(&link.max_delay_ns, values[MAX_DELAY_NS])
    raise_to(&link.best_bps, values[BEST_BPS])
    if crossed_ns >= link.crossed_ns or not link.speed_bps >= 0:
        link.speed_bps = figure(values[SPEED_BPS])
    if crossed_ns >= link.crossed_ns or not link.throughput_bps >= 0:
        link.throughput_bps = figure(values[THROUGHPUT_BPS])
    link.crossed_ns = max(link.crossed_ns, crossed_ns)
    if values[IS_SWAMPED]:
        link.swamped_ns = now_ns
    return 0


cdef void weigh(LinkColumns columns, int32_t shard, int32_t row, int64_t* values, int64_t now_ns) noexcept:
    """A shard's QPs on a link count as one flow, so they lapse if it falls silent."""
    cdef Flow* flow = columns.flow_table.find(-1 - shard, row, 0)
    if flow == NULL:
        flow = columns.flow_table.add(-1 - shard, row, 0)
    if flow != NULL:
        columns.flow_table.weigh(flow, -1)
        flow.is_rollup, flow.length, flow.rows[0], flow.last_ns = True, 1, row, now_ns
        flow.queue_pairs, flow.rate_bps = values[QUEUE_PAIRS], values[RATE_BPS]
        columns.flow_table.weigh(flow, 1)
