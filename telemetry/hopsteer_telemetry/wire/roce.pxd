# The RoCEv2 transport headers, as Linux defines them in rxe_hdr.h and ib_pack.h.

from libc.stdint cimport uint8_t, uint32_t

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
    return opcode & 0xE0 in (SERVICE_RC, SERVICE_UC, SERVICE_XRC)


cdef inline bint is_response(uint32_t opcode) noexcept nogil:
    """Responses carry the peer's PSNs, so they stay out of this direction's sequence."""
    return is_connected(opcode) and READ_RESPONSE_FIRST <= opcode & 0x1F <= ATOMIC_ACKNOWLEDGE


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


cdef inline Verdict parse_transport(Cursor* cursor, Packet* packet) noexcept nogil:
    cdef const uint8_t* bth = cursor.data + cursor.at
    cdef uint32_t reth_at
    cdef Verdict verdict = need(cursor, BTH_BYTES, BAD_BTH)
    if verdict != OK:
        return verdict
    if bth[1] & 0x0F:  # the only transport version is 0
        return BAD_BTH
    packet.opcode = bth[0]
    packet.dest_qp = be32(bth + 4) & 0xFFFFFF
    packet.psn = be32(bth + 8) & 0xFFFFFF
    packet.transport_bytes = cursor.claimed - cursor.at
    packet.read_bytes = 0
    packet.syndrome = ABSENT
    if packet.opcode & 0x1F == READ_REQUEST:
        reth_at = request_header_bytes(packet.opcode)
        packet.read_bytes = ABSENT
        if need(cursor, reth_at + RETH_BYTES, BAD_BTH) == OK:
            packet.read_bytes = be32(bth + reth_at + 12)
    elif packet.opcode & 0x1F == ACKNOWLEDGE and need(cursor, BTH_BYTES + 1, BAD_BTH) == OK:
        packet.syndrome = bth[BTH_BYTES]
    return OK
