# Walks a frame from its link layer to the BTH, handing each hop format to its own parser.

from libc.stdint cimport UINT32_MAX, uint8_t, uint32_t
from libc.string cimport memset

from hopsteer_telemetry.wire.hpcc cimport walk_hpcc
from hopsteer_telemetry.wire.ifa cimport walk_ifa_header, walk_ifa_metadata
from hopsteer_telemetry.wire.ioam cimport walk_hop_by_hop
from hopsteer_telemetry.wire.packet cimport *
from hopsteer_telemetry.wire.roce cimport BTH_BYTES, ROCE_PORT, walk_bth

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


cdef inline Verdict walk_link_layer(Walk* walk, uint32_t link_type, uint32_t* ethertype) noexcept nogil:
    cdef uint32_t type_at
    if link_type == 1:  # Ethernet
        type_at, walk.at = 12, 14
    elif link_type == 113:  # Linux cooked
        type_at, walk.at = 14, 16
    elif link_type == 276:  # Linux cooked, version 2
        type_at, walk.at = 0, 20
    elif link_type in (12, 14, 101, 228, 229, 0, 108):  # raw IP, and the BSD loopback's 4 bytes before it
        walk.at = 4 if link_type in (0, 108) else 0
        if walk.at >= walk.captured:
            return CUT_SHORT
        ethertype[0] = ETHERTYPE_IPV6 if walk.data[walk.at] >> 4 == 6 else ETHERTYPE_IPV4
        return OK
    else:
        return UNKNOWN_LINK_TYPE
    while walk.at <= walk.captured:
        pin(walk, type_at, 2, 0xFF)
        ethertype[0] = be16(walk.data + type_at)
        if ethertype[0] not in (0x8100, 0x88A8, 0x9100):  # VLAN tags
            return OK
        type_at = walk.at + 2
        walk.at += 4
    return CUT_SHORT


cdef inline Verdict walk_mac_control(Walk* walk) noexcept nogil:
    cdef const uint8_t* frame = walk.data + walk.at
    cdef uint32_t priority
    if walk.at + 4 > walk.captured:
        return CUT_SHORT
    if be16(frame) == 0x0001:  # whole-link pause; a zero timer resumes
        walk.paused_priorities = 0xFF if be16(frame + 2) else 0
        return PAUSE
    if be16(frame) != 0x0101:
        return NOT_ROCE
    if walk.at + 20 > walk.captured:
        return CUT_SHORT
    for priority in range(8):
        if be16(frame + 4 + 2 * priority):
            walk.paused_priorities |= frame[3] & (1 << priority)
    return PAUSE


cdef inline Verdict walk_ip(Walk* walk, uint32_t* protocol) noexcept nogil:
    cdef const uint8_t* header = walk.data + walk.at
    cdef uint32_t version = 6 if protocol[0] == PROTOCOL_IPV6 else 4, header_bytes = 40
    cdef Verdict verdict = need(walk, 40 if version == 6 else 20, BAD_IP)
    if verdict != OK:
        return verdict
    if header[0] >> 4 != version:
        return BAD_IP
    if walk.layout.ip_version:  # a tunnel: only the innermost length is checked on every read
        pin_ip_length(walk)
    walk.layout.ip_version, walk.layout.ip_at = version, walk.at
    walk.claimed = walk.at + read_ip_bytes(version, header)
    pin(walk, walk.at, 1, 0xF0 if version == 6 else 0xFF)
    if version == 6:
        protocol[0] = header[6]
        pin(walk, walk.at + 6, 1, 0xFF)
        pin(walk, walk.at + 8, 32, 0xFF)
    else:
        protocol[0], header_bytes = header[9], 4 * (header[0] & 0x0F)
        if header_bytes < 20 or walk.at + header_bytes > walk.claimed:
            return BAD_IP
        if be16(header + 6) & 0x1FFF:
            return FRAGMENT
        pin(walk, walk.at + 6, 2, 0xFF)
        pin(walk, walk.at + 9, 1, 0xFF)
        pin(walk, walk.at + 12, 8, 0xFF)
    walk.at += header_bytes
    return OK


cdef inline Verdict walk_extension(const Options* options, Walk* walk, uint32_t* protocol) noexcept nogil:
    cdef const uint8_t* header = walk.data + walk.at
    cdef uint32_t length = 8
    cdef Verdict verdict = need(walk, 8, BAD_IP)
    if verdict != OK:
        return verdict
    pin(walk, walk.at, 4 if protocol[0] == PROTOCOL_FRAGMENT else 2, 0xFF)
    if protocol[0] == PROTOCOL_FRAGMENT:
        if be16(header + 2) >> 3:
            return FRAGMENT
    else:
        length += header[1] * (4 if protocol[0] == PROTOCOL_AUTHENTICATION else 8)
    verdict = need(walk, length, BAD_IP)
    if verdict == OK and protocol[0] == PROTOCOL_HOP_BY_HOP:
        verdict = walk_hop_by_hop(options, walk, walk.at + length)
    protocol[0] = header[0]
    walk.at += length
    return verdict


cdef inline Verdict walk_udp(const Options* options, Walk* walk, uint32_t protocol) noexcept nogil:
    walk.has_ifa_protocol = protocol == options.ifa_protocol
    if walk.has_ifa_protocol and options.ifa_is_stripped:
        protocol = PROTOCOL_UDP
    cdef const uint8_t* ifa_header = walk.data + walk.at if protocol == options.ifa_protocol else NULL
    cdef Verdict verdict = OK if ifa_header == NULL else walk_ifa_header(walk, &protocol)
    if verdict == OK:
        verdict = need(walk, 8, BAD_UDP) if protocol == PROTOCOL_UDP else NOT_ROCE
    if verdict != OK:
        return verdict
    if be16(walk.data + walk.at + 2) != ROCE_PORT:
        walk.is_other_udp = ifa_header == NULL
        return NOT_ROCE
    pin(walk, walk.at, 4, 0xFF)
    walk.layout.udp_at = walk.at
    walk.at += 8
    verdict = walk_hpcc(options, walk) if ifa_header == NULL else walk_ifa_metadata(walk, ifa_header)
    if walk.layout.hop_count and not walk.layout.path_complete:
        note(walk, PATH_INCOMPLETE)
    return walk_bth(walk) if verdict == OK else verdict


cdef inline Verdict walk_frame(
    const Options* options, const uint8_t* data, uint32_t captured, uint32_t link_type, Walk* walk
) noexcept nogil:
    cdef uint32_t ethertype = 0, protocol
    cdef int _
    walk.data, walk.captured, walk.claimed = data, captured, UINT32_MAX
    walk.pin_count = walk.paused_priorities = 0
    walk.has_ifa_protocol = walk.is_other_udp = False
    memset(&walk.layout, 0, sizeof(Layout))
    walk.layout.link_type, walk.layout.max_captured = link_type, UINT32_MAX
    cdef Verdict verdict = walk_link_layer(walk, link_type, &ethertype)
    if verdict != OK:
        return verdict
    if ethertype == ETHERTYPE_MAC_CONTROL:
        return walk_mac_control(walk)
    if ethertype != ETHERTYPE_IPV4 and ethertype != ETHERTYPE_IPV6:
        return NOT_ROCE
    protocol = PROTOCOL_IPV4 if ethertype == ETHERTYPE_IPV4 else PROTOCOL_IPV6
    for _ in range(MAX_IP_HEADERS):
        if protocol in (PROTOCOL_IPV4, PROTOCOL_IPV6):
            verdict = walk_ip(walk, &protocol)
        elif protocol in (
            PROTOCOL_HOP_BY_HOP, PROTOCOL_ROUTING, PROTOCOL_FRAGMENT, PROTOCOL_AUTHENTICATION, PROTOCOL_DESTINATION
        ):
            verdict = walk_extension(options, walk, &protocol)
        else:
            return walk_udp(options, walk, protocol)
        if verdict != OK:
            return verdict
    return BAD_IP


cdef inline uint32_t read_ip_bytes(uint32_t version, const uint8_t* header) noexcept nogil:
    return 40 + be16(header + 4) if version == 6 else be16(header + 2)


cdef inline Verdict read_packet(
    const Layout* layout, const uint8_t* data, uint32_t captured, Packet* packet
) noexcept nogil:
    """Reads a frame whose length the layout allows."""
    cdef const uint8_t* ip = data + layout.ip_at
    cdef uint32_t ip_bytes = read_ip_bytes(layout.ip_version, ip)
    cdef uint32_t outside_transport = layout.bth_at - layout.ip_at + layout.trailer_bytes
    if ip_bytes < outside_transport + BTH_BYTES:
        return BAD_BTH
    if be16(data + layout.udp_at + 4) < 8:  # nothing more can be asked of it: IFA leaves the UDP length stale
        return BAD_UDP
    packet[0] = Packet(
        data, layout, captured, ip_bytes, ip_bytes - outside_transport,
        (ip[1] >> 4 if layout.ip_version == 6 else ip[1]) & 3 == 3,
        data[layout.bth_at], be32(data + layout.bth_at + 8) & 0xFFFFFF,
    )
    return OK
