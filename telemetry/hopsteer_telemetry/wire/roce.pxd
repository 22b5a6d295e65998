# The RoCEv2 transport headers, as Linux defines them in rxe_hdr.h and ib_pack.h.

from libc.stdint cimport int64_t, uint8_t, uint32_t

from hopsteer_telemetry.wire.packet cimport *

cdef enum:
    ROCE_PORT = 4791
    BTH_BYTES = 12
    ICRC_BYTES = 4
    RETH_BYTES = 16
    # The opcode's top three bits name the service, and the rest the operation.
    SERVICE_RC = 0x00
    SERVICE_UC = 0x20
    SERVICE_UD = 0x60
    SERVICE_CNP = 0x80
    SERVICE_XRC = 0xA0
    SEND_FIRST = 0x00
    SEND_MIDDLE = 0x01
    WRITE_FIRST = 0x06
    WRITE_MIDDLE = 0x07
    READ_REQUEST = 0x0C
    READ_RESPONSE_FIRST = 0x0D
    ACKNOWLEDGE = 0x11
    ATOMIC_ACKNOWLEDGE = 0x12


cdef inline bint is_connected(uint32_t opcode) noexcept nogil:
    return (1 << (SERVICE_RC >> 5) | 1 << (SERVICE_UC >> 5) | 1 << (SERVICE_XRC >> 5)) >> (opcode >> 5) & 1


cdef inline bint is_response(uint32_t opcode) noexcept nogil:
    """Responses carry the peer's PSNs, so they stay out of this direction's sequence."""
    return is_connected(opcode) and READ_RESPONSE_FIRST <= opcode & 0x1F <= ATOMIC_ACKNOWLEDGE


cdef inline bint is_request(uint32_t opcode) noexcept nogil:
    return is_connected(opcode) and not is_response(opcode)


cdef inline uint32_t request_header_bytes(uint32_t opcode) noexcept nogil:
    return BTH_BYTES + (4 if opcode & 0xE0 == SERVICE_XRC else 0)


cdef inline uint32_t revealed_mtu_bytes(const Packet* packet) noexcept nogil:
    """A message's first and middle packets are always full, so they show the path MTU. Otherwise 0."""
    cdef uint32_t operation = packet.opcode & 0x1F
    cdef uint32_t payload_bytes = packet.transport_bytes - request_header_bytes(packet.opcode) - ICRC_BYTES
    if operation == WRITE_FIRST:
        payload_bytes -= RETH_BYTES
    elif operation not in (SEND_FIRST, SEND_MIDDLE, WRITE_MIDDLE):
        return 0
    return payload_bytes if payload_bytes in (256, 512, 1024, 2048, 4096) else 0


cdef inline const uint8_t* transport_field(const Packet* packet, uint32_t at, uint32_t count) noexcept nogil:
    """The bytes at this offset from the BTH, or NULL if the packet or the capture ends first."""
    if at + count > packet.transport_bytes or packet.layout.bth_at + at + count > packet.captured:
        return NULL
    return packet.data + packet.layout.bth_at + at


cdef inline int64_t read_request_bytes(const Packet* packet) noexcept nogil:
    """0 for anything but a read request, and ABSENT for one that was cut before its length."""
    if packet.opcode & 0x1F != READ_REQUEST:
        return 0
    cdef const uint8_t* length = transport_field(packet, request_header_bytes(packet.opcode) + 12, 4)
    return ABSENT if length == NULL else <int64_t>be32(length)


cdef inline int64_t read_syndrome(const Packet* packet) noexcept nogil:
    cdef const uint8_t* syndrome = transport_field(packet, BTH_BYTES, 1)
    return ABSENT if syndrome == NULL else <int64_t>syndrome[0]


cdef inline uint32_t read_dest_qp(const Packet* packet) noexcept nogil:
    return be32(packet.data + packet.layout.bth_at + 4) & 0xFFFFFF


cdef inline Verdict walk_bth(Walk* walk) noexcept nogil:
    cdef Verdict verdict = need(walk, BTH_BYTES, BAD_BTH)
    if verdict != OK:
        return verdict
    if walk.data[walk.at + 1] & 0x0F:  # the only transport version is 0
        return BAD_BTH
    pin(walk, walk.at + 1, 1, 0x0F)
    pin(walk, walk.at + 5, 3, 0xFF)
    walk.layout.bth_at = walk.at
    walk.layout.min_captured = max(walk.layout.min_captured, walk.at + BTH_BYTES)
    return OK
