# The HPCC header (draft-miao-rtgwg-hpccplus-00, figure 5), between UDP and the BTH.
# The draft gives no units or speed codes; these are the ones in its authors' simulator.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from hopsteer_telemetry.wire.packet cimport *

cdef enum:
    HPCC_TX_UNIT_BYTES = 128
    HPCC_QUEUE_UNIT_BYTES = 80


cdef inline int64_t read_hpcc_path_id(const Packet* packet) noexcept nogil:
    return be16(packet.data + packet.layout.record_at[0] - 4) & 0xFFF


cdef inline HopFigures read_hpcc_figures(const Options* options, const uint8_t* data) noexcept nogil:
    cdef uint64_t record = be64(data)
    cdef uint32_t speed_code = record >> 60
    cdef HopFigures hop = HopFigures(record & 0xFFFF, ABSENT, ABSENT, record >> 36 & 0xFFFFFF, ABSENT)
    hop.tx_bytes = (record >> 16 & 0xFFFFF) * HPCC_TX_UNIT_BYTES * options.hpcc_multiplier
    if speed_code <= 4:
        hop.speed_bps = (<int64_t>25 * NS_PER_S) << speed_code
        hop.delay_ns = (<uint64_t>hop.queue_units * options.queue_unit_bytes[<int>HPCC] * 8 // 25) >> speed_code
    return hop


cdef inline Verdict walk_hpcc(const Options* options, Walk* walk) noexcept nogil:
    cdef const uint8_t* header = walk.data + walk.at
    cdef uint32_t count, index
    cdef Verdict verdict = need(walk, 4, BAD_HPCC if options.hpcc else BAD_BTH)
    if verdict != OK:
        return verdict
    # The header's padding lies where a BTH has its partition key, which is never zero.
    # So packets that a NIC sends without the header, such as CNPs, still read correctly.
    pin(walk, walk.at + 2, 2, 0xFF)
    if be16(header + 2) != 0:
        return OK
    if not options.hpcc:
        note(walk, LOOKS_LIKE_HPCC)
        return OK
    count = header[0] >> 4
    verdict = need(walk, 4 + 8 * count, BAD_HPCC)
    if verdict != OK:
        return verdict
    pin(walk, walk.at, 2, 0xFF)
    for index in range(count):
        walk.layout.record_at[index] = walk.at + 4 + 8 * index
    walk.layout.hop_format, walk.layout.hop_count, walk.layout.path_complete = HPCC, count, True
    walk.at += 4 + 8 * count
    return OK
