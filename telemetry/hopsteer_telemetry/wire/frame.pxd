# Walks a frame from its link layer to the BTH, handing each hop format to its own parser.

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

from hopsteer_telemetry.wire.hpcc cimport parse_hpcc
from hopsteer_telemetry.wire.ifa cimport check_ifa_header, parse_ifa_metadata
from hopsteer_telemetry.wire.ioam cimport parse_hop_by_hop
from hopsteer_telemetry.wire.packet cimport *
from hopsteer_telemetry.wire.roce cimport ROCE_PORT, parse_transport

cdef enum:
    ETHERTYPE_IPV4 = 0x0800
    ETHERTYPE_IPV6 = 0x86DD
    ETHERTYPE_MAC_CONTROL = 0x8808
    PROTOCOL_HOP_BY_HOP = 0
    PROTOCOL_IPV4 = 4
    PROTOCOL_UDP = 17
    PROTOCOL_IPV6 = 41
    PROTOCOL_ROUTING = 43
    PROTOCOL_FRAGMENT = 44
    PROTOCOL_AUTHENTICATION = 51
    PROTOCOL_DESTINATION = 60
    MAX_IP_HEADERS = 12  # tunnels and extension headers together


cdef inline Verdict parse_link_layer(Cursor* cursor, uint32_t link_type, uint32_t* ethertype) noexcept nogil:
    cdef uint32_t type_at
    if link_type == 1:  # Ethernet
        type_at, cursor.at = 12, 14
    elif link_type == 113:  # Linux cooked
        type_at, cursor.at = 14, 16
    elif link_type == 276:  # Linux cooked, version 2
        type_at, cursor.at = 0, 20
    elif link_type in (12, 14, 101, 228, 229, 0, 108):  # raw IP, and the BSD loopback's 4 bytes before it
        cursor.at = 4 if link_type in (0, 108) else 0
        if cursor.at >= cursor.captured:
            return CUT_SHORT
        ethertype[0] = ETHERTYPE_IPV6 if cursor.data[cursor.at] >> 4 == 6 else ETHERTYPE_IPV4
        return OK
    else:
        return UNKNOWN_LINK_TYPE
    while cursor.at <= cursor.captured:
        ethertype[0] = be16(cursor.data + type_at)
        if ethertype[0] not in (0x8100, 0x88A8, 0x9100):  # VLAN tags
            return OK
        type_at = cursor.at + 2
        cursor.at += 4
    return CUT_SHORT


cdef inline Verdict parse_mac_control(const Cursor* cursor, Packet* packet) noexcept nogil:
    cdef const uint8_t* frame = cursor.data + cursor.at
    cdef uint32_t priority
    if cursor.at + 4 > cursor.captured:
        return CUT_SHORT
    if be16(frame) == 0x0001:  # whole-link pause; a zero timer resumes
        packet.paused_priorities = 0xFF if be16(frame + 2) else 0
        return PAUSE
    if be16(frame) != 0x0101:
        return NOT_ROCE
    if cursor.at + 20 > cursor.captured:
        return CUT_SHORT
    packet.paused_priorities = 0
    for priority in range(8):
        if be16(frame + 4 + 2 * priority):
            packet.paused_priorities |= frame[3] & (1 << priority)
    return PAUSE


cdef inline Verdict parse_ipv4(Cursor* cursor, Packet* packet, uint32_t* protocol) noexcept nogil:
    cdef const uint8_t* header = cursor.data + cursor.at
    cdef Verdict verdict = need(cursor, 20, BAD_IP)
    if verdict != OK:
        return verdict
    cdef uint32_t header_bytes = 4 * (header[0] & 0x0F)
    packet.ip_bytes = be16(header + 2)
    if header[0] >> 4 != 4 or header_bytes < 20 or packet.ip_bytes < header_bytes:
        return BAD_IP
    if be16(header + 6) & 0x1FFF:
        return FRAGMENT
    packet.ip_version = 4
    packet.congestion_marked = header[1] & 3 == 3
    packet.addresses[0] = packet.addresses[1] = packet.addresses[2] = packet.addresses[3] = 0
    memcpy(&packet.addresses[0], header + 12, 4)
    memcpy(&packet.addresses[2], header + 16, 4)
    protocol[0] = header[9]
    cursor.claimed = cursor.at + packet.ip_bytes
    cursor.at += header_bytes
    return OK


cdef inline Verdict parse_ipv6(Cursor* cursor, Packet* packet, uint32_t* protocol) noexcept nogil:
    cdef const uint8_t* header = cursor.data + cursor.at
    cdef Verdict verdict = need(cursor, 40, BAD_IP)
    if verdict != OK:
        return verdict
    if header[0] >> 4 != 6:
        return BAD_IP
    packet.ip_version = 6
    packet.ip_bytes = 40 + be16(header + 4)
    packet.congestion_marked = header[1] & 0x30 == 0x30
    memcpy(packet.addresses, header + 8, 32)
    protocol[0] = header[6]
    cursor.claimed = cursor.at + packet.ip_bytes
    cursor.at += 40
    return OK


cdef inline Verdict parse_extension(
    Parser* parser, Cursor* cursor, Packet* packet, uint32_t* protocol
) noexcept nogil:
    cdef const uint8_t* header = cursor.data + cursor.at
    cdef uint32_t length = 8
    cdef Verdict verdict = need(cursor, 8, BAD_IP)
    if verdict != OK:
        return verdict
    if protocol[0] == PROTOCOL_FRAGMENT:
        if be16(header + 2) >> 3:
            return FRAGMENT
    else:
        length += header[1] * (4 if protocol[0] == PROTOCOL_AUTHENTICATION else 8)
    verdict = need(cursor, length, BAD_IP)
    if verdict == OK and protocol[0] == PROTOCOL_HOP_BY_HOP:
        verdict = parse_hop_by_hop(parser, header, length, packet)
    protocol[0] = header[0]
    cursor.at += length
    return verdict


cdef inline Verdict parse_udp(Parser* parser, Cursor* cursor, Packet* packet, uint32_t protocol) noexcept nogil:
    cdef const uint8_t* ifa_header = NULL
    cdef const uint8_t* udp
    cdef Verdict verdict
    if protocol == parser.ifa_protocol:
        ifa_header = cursor.data + cursor.at
        verdict = need(cursor, 4, BAD_IFA)
        if verdict == OK:
            verdict = check_ifa_header(ifa_header)
        if verdict != OK:
            return verdict
        protocol = ifa_header[1]
        cursor.at += 4
    if protocol != PROTOCOL_UDP:
        return NOT_ROCE
    verdict = need(cursor, 8, BAD_UDP)
    if verdict != OK:
        return verdict
    udp = cursor.data + cursor.at
    if be16(udp + 2) != ROCE_PORT:
        return NOT_ROCE
    if be16(udp + 4) < 8:  # nothing more can be asked of it: IFA leaves the UDP length stale
        return BAD_UDP
    packet.udp_sport = be16(udp)
    cursor.at += 8
    if ifa_header != NULL:
        verdict = parse_ifa_metadata(parser, cursor, ifa_header, packet)
    elif parser.hpcc:
        verdict = parse_hpcc(parser, cursor, packet)
    elif cursor.at + 4 <= cursor.captured and be16(udp + 10) == 0:
        parser.notes[<int>LOOKS_LIKE_HPCC] += 1
    return parse_transport(cursor, packet) if verdict == OK else verdict


cdef inline Verdict parse_frame(
    Parser* parser, const uint8_t* data, uint32_t captured, uint32_t link_type, Packet* packet
) noexcept nogil:
    cdef Cursor cursor = Cursor(data, 0, captured, <uint32_t>-1)
    cdef uint32_t ethertype = 0, protocol
    cdef int _
    cdef Verdict verdict = parse_link_layer(&cursor, link_type, &ethertype)
    if verdict != OK:
        return verdict
    if ethertype == ETHERTYPE_MAC_CONTROL:
        return parse_mac_control(&cursor, packet)
    if ethertype != ETHERTYPE_IPV4 and ethertype != ETHERTYPE_IPV6:
        return NOT_ROCE
    protocol = PROTOCOL_IPV4 if ethertype == ETHERTYPE_IPV4 else PROTOCOL_IPV6
    packet.hop_count = 0
    packet.path_id = ABSENT
    packet.delay_spans_clocks = False
    for _ in range(MAX_IP_HEADERS):
        if protocol == PROTOCOL_IPV6:
            verdict = parse_ipv6(&cursor, packet, &protocol)
        elif protocol == PROTOCOL_IPV4:
            verdict = parse_ipv4(&cursor, packet, &protocol)
        elif protocol in (
            PROTOCOL_HOP_BY_HOP, PROTOCOL_ROUTING, PROTOCOL_FRAGMENT, PROTOCOL_AUTHENTICATION, PROTOCOL_DESTINATION
        ):
            verdict = parse_extension(parser, &cursor, packet, &protocol)
        else:
            return parse_udp(parser, &cursor, packet, protocol)
        if verdict != OK:
            return verdict
    return BAD_IP
