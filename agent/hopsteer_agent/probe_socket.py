"""Builds probes and sends them on raw sockets, which can use any source port, even a QP's own."""

import socket
from collections import Counter
from collections.abc import Iterable

from hopsteer_agent.settings import ProbeSettings
from hopsteer_agent.steering.actions import Probe
from hopsteer_telemetry import PROBE_QP, DecoderOptions, QpKey
from hopsteer_telemetry.wire import hpcc, ifa, ioam, roce

# No real datagram QP has this key, so a NIC that is handed a probe discards it.
QUEUE_KEY = int.from_bytes(b"HOPS")


def header_of(probe: Probe, settings: ProbeSettings, telemetry: DecoderOptions) -> str:
    hop_format = settings.format
    if hop_format == "auto":
        # Hosts start IOAM and HPCC themselves, but IFA is started by the first switch.
        hop_format = "hpcc" if telemetry.hpcc else "ioam" if probe.hop_format == "ioam" else "plain"
    return "plain" if hop_format == "ioam" and ":" not in probe.src else hop_format


def encode_probe(probe: Probe, settings: ProbeSettings, telemetry: DecoderOptions) -> bytes:
    qp = QpKey(probe.src, probe.dst, PROBE_QP)
    packet = (
        qp,
        probe.udp_sport,
        roce.encode_datagram(PROBE_QP, probe.psn, queue_key=QUEUE_KEY, src_qp=PROBE_QP),
    )
    traffic_class = settings.dscp << 2
    hop_format = header_of(probe, settings, telemetry)
    if hop_format == "ioam":
        return ioam.encode_packet(
            *packet,
            (),
            room_for_hops=settings.ioam_hops,
            namespace=ioam.DEFAULT_NAMESPACE
            if telemetry.ioam_namespace is None
            else telemetry.ioam_namespace,
            traffic_class=traffic_class,
        )
    if hop_format == "ifa":
        return ifa.encode_packet(*packet, (), protocol=telemetry.ifa_protocol, traffic_class=traffic_class)
    if hop_format == "hpcc":
        return hpcc.encode_packet(*packet, (), traffic_class=traffic_class)
    return roce.encode_packet(*packet, traffic_class=traffic_class)


class ProbeSocket:
    def __init__(self, settings: ProbeSettings, telemetry: DecoderOptions) -> None:
        self.counters: Counter[str] = Counter()
        self._settings = settings
        self._telemetry = telemetry
        self._sockets: dict[int, socket.socket] = {}

    def close(self) -> None:
        for sock in self._sockets.values():
            sock.close()

    def send(self, probes: Iterable[Probe]) -> bool:
        """Returns whether the agent has the right to."""
        is_permitted = True
        for probe in probes:
            family = socket.AF_INET6 if ":" in probe.dst else socket.AF_INET
            try:
                if family not in self._sockets:
                    self._sockets[family] = socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW)
                packet = encode_probe(probe, self._settings, self._telemetry)
                self._sockets[family].sendto(packet, socket.MSG_DONTWAIT, (probe.dst, 0))
                self.counters["sent"] += 1
            except PermissionError:
                self.counters["not_permitted"] += 1
                is_permitted = False
            except OSError:
                self.counters["send_errors"] += 1
        return is_permitted
