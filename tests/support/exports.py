"""Small helpers for making switches' exports and reading them back."""

from hopsteer_telemetry import ExportDecoder
from hopsteer_telemetry.wire import ipfix
from hopsteer_telemetry.wire.frame import PROTOCOL_UDP, encode_ethernet, encode_ip, encode_udp
from tests.support.packets import PORT, QP4, plain, send, via_spine

SWITCH = "192.0.2.1"


def packet(psn=0, qp=QP4, *, port=PORT, ttl=64):
    frame = bytearray(plain(send(psn, qp, 1024), qp, port))
    frame[21 if ":" in qp.src else 22] = ttl
    return bytes(frame)


def ifa_message(sequence, count=1, *, hops=None, **options):
    records = [ipfix.encode_ifa_record(packet(sequence + n), hops or via_spine(1)) for n in range(count)]
    return ipfix.encode_ifa_message(records, sequence=sequence, **options)


def decoded(*datagrams, source=SWITCH, **options):
    decoder = ExportDecoder(**options)
    for datagram in datagrams:
        decoder.decode(bytes(datagram), source, 10**9)
    return decoder


def framed(datagram, *, source=SWITCH, port=6343):
    udp = encode_udp(source, "192.0.2.100", 40_000, datagram, udp_dport=port)
    return encode_ethernet(encode_ip(source, "192.0.2.100", PROTOCOL_UDP, udp))
