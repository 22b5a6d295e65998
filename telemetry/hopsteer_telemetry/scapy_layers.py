"""scapy layers for IFA 2.0 and HPCC, for crafting and inspecting packets by hand.

They follow the drafts' field tables and share no code with the decoder, so each checks the other.
Fields hold raw wire values. scapy is optional and GPL-2.0: install the `scapy` extra to use them.

    IP() / IFA() / UDP(dport=4791) / IFAMetadata(hops=[IFAHop(device_id=7)]) / BTH()
    IP() / UDP(dport=4791) / HPCC(hops=[HPCCHop(queue_length=100)]) / BTH()
"""

from scapy.contrib.roce import BTH
from scapy.fields import (
    BitEnumField,
    BitField,
    BitFieldLenField,
    ByteField,
    FieldLenField,
    FlagsField,
    IntField,
    PacketListField,
    ShortField,
    XByteField,
)
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.packet import Packet, bind_layers, bind_top_down, split_bottom_up

IFA_PROTOCOL = 253
ROCE_PORT = 4791


class _Record(Packet):
    def extract_padding(self, s: bytes) -> tuple[bytes, bytes]:
        return b"", s


class IFAHop(_Record):
    name = "IFA hop, name space 1"
    fields_desc = [
        BitField("lns", 1, 4),
        BitField("device_id", 0, 20),
        ByteField("ttl", 64),
        BitEnumField("speed", 4, 4, dict(enumerate(["10G", "25G", "40G", "50G", "100G", "200G", "400G"]))),
        BitField("congestion", 0, 2),
        BitField("queue_id", 0, 6),
        BitField("rx_seconds", 0, 20),
        ShortField("egress_port", 0),
        ShortField("ingress_port", 0),
        IntField("rx_nanoseconds", 0),
        IntField("residence_ns", 0),
        IntField("tx_bytes", 0),
        ShortField("reserved", 0),
        ShortField("queue_cells", 0),
        IntField("pool_free_cells", 0),
    ]


class IFAMetadata(Packet):
    """The metadata header and the stack, newest hop first."""

    name = "IFA metadata"
    fields_desc = [
        XByteField("request_vector", 0xFF),
        XByteField("action_vector", 0),
        ByteField("hop_limit", 0xFF),
        FieldLenField("current_length", None, length_of="hops", fmt="B", adjust=lambda _, size: size // 4),
        PacketListField("hops", [], IFAHop, length_from=lambda packet: 4 * packet.current_length),
    ]


class IFA(Packet):
    name = "IFA"
    fields_desc = [
        BitField("version", 2, 4),
        BitField("gns", 0xF, 4),
        ByteField("next_header", 17),
        FlagsField("flags", 0x04, 8, ["C", "TA", "I", "TS", "MF"]),
        ByteField("max_length", 0xFF),
    ]

    def post_build(self, pkt: bytes, pay: bytes) -> bytes:
        # On the wire, the UDP length leaves out the metadata that switches inserted.
        udp = self.payload
        if isinstance(udp, UDP) and udp.len is None and isinstance(udp.payload, IFAMetadata):
            pay = pay[:4] + (len(pay) - len(udp.payload.self_build())).to_bytes(2) + pay[6:]
        return pkt + pay

    def do_dissect_payload(self, s: bytes) -> None:
        # scapy's UDP would trust that short length, and take the metadata for a BTH.
        if self.next_header != 17 or self.flags.TS or len(s) < 12:
            super().do_dissect_payload(s)
            return
        self.add_payload(UDP(s[:8]) / IFAMetadata(s[8:]))


class HPCCHop(_Record):
    name = "HPCC hop"
    fields_desc = [
        BitEnumField("speed", 2, 4, dict(enumerate(["25G", "50G", "100G", "200G", "400G"]))),
        BitField("timestamp", 0, 24),
        BitField("tx_bytes", 0, 20),
        BitField("queue_length", 0, 16),
    ]


class HPCC(Packet):
    """The header and its records, first hop first."""

    name = "HPCC"
    fields_desc = [
        BitFieldLenField("n_hop", None, 4, count_of="hops"),
        BitField("path_id", 0, 12),
        ShortField("padding", 0),
        PacketListField("hops", [], HPCCHop, count_from=lambda packet: packet.n_hop),
    ]


def dissect_hpcc() -> None:
    """Makes scapy read port 4791 as HPCC. The header has no marker, so this is not the default."""
    split_bottom_up(UDP, BTH, dport=ROCE_PORT)
    bind_layers(UDP, HPCC, dport=ROCE_PORT)


bind_layers(IP, IFA, proto=IFA_PROTOCOL)
bind_layers(IPv6, IFA, nh=IFA_PROTOCOL)
bind_layers(IFA, UDP, next_header=17)
bind_layers(IFAMetadata, BTH)
bind_layers(HPCC, BTH)
bind_top_down(UDP, IFAMetadata, dport=ROCE_PORT)
bind_top_down(UDP, HPCC, dport=ROCE_PORT)
