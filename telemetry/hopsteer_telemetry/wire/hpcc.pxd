# The HPCC header (draft-miao-rtgwg-hpccplus-00, figure 5), between UDP and the BTH.
# The draft gives no units or speed codes; these are the ones in its authors' simulator.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hopsteer_telemetry.wire.packet cimport *

cdef enum:
    HPCC_TX_UNIT_BYTES = 128
    HPCC_QUEUE_UNIT_BYTES = 80


cdef inline void read_hpcc_record(const Parser* parser, uint64_t record, Hop* hop) noexcept nogil:
    cdef uint32_t speed_code = record >> 60
    hop.switch_id = hop.ingress_port = hop.egress_port = hop.speed_bps = hop.delay_ns = ABSENT
    hop.time_ns = record >> 36 & 0xFFFFFF
    hop.tx_bytes = (record >> 16 & 0xFFFFF) * HPCC_TX_UNIT_BYTES * parser.hpcc_multiplier
    hop.queue_bytes = (record & 0xFFFF) * HPCC_QUEUE_UNIT_BYTES * parser.hpcc_multiplier
    if speed_code <= 4:
        hop.speed_bps = (<int64_t>25 * NS_PER_S) << speed_code
        hop.delay_ns = (hop.queue_bytes * 8 // 25) >> speed_code


cdef inline Verdict parse_hpcc(Parser* parser, Cursor* cursor, Packet* packet) noexcept nogil:
    cdef const uint8_t* header = cursor.data + cursor.at
    cdef uint32_t count, index
    cdef Verdict verdict = need(cursor, 4, BAD_HPCC)
    if verdict != OK:
        return verdict
    # The header's padding lies where a BTH has its partition key, which is never zero.
    # So packets that a NIC sends without the header, such as CNPs, still read correctly.
    if be16(header + 2) != 0:
        return OK
    count = header[0] >> 4
    verdict = need(cursor, 4 + 8 * count, BAD_HPCC)
    if verdict != OK:
        return verdict
    for index in range(count):
        read_hpcc_record(parser, be64(header + 4 + 8 * index), &packet.hops[index])
    cursor.at += 4 + 8 * count
    packet.hop_format = HPCC
    packet.hop_count = count
    packet.path_id = be16(header) & 0xFFF
    packet.path_complete = True
    packet.delay_spans_clocks = False
    packet.time_wrap_ns = 1 << 24
    packet.tx_wrap_bytes = (HPCC_TX_UNIT_BYTES * parser.hpcc_multiplier) << 20
    return OK
