"""A real collector process, and a switch that exports to it."""

import re
import socket
from collections import Counter

from hopsteer_agent.status import read_collector_status
from hopsteer_runtime.addresses import parse_ip_endpoint
from hopsteer_telemetry import HopStamp
from hopsteer_telemetry.wire import frame, ipfix, roce, sflow
from tests.support.daemons import Daemon, eventually

READY = "taking exports on"
TABLE = '[collector]\nexporters = "127.0.0.1"\nlisten = "127.0.0.1:0"\n'


def port_of(daemon):
    return parse_ip_endpoint(eventually(lambda: re.search(rf"{READY} (\S+)", daemon.log))[1])


class Collector(Daemon):
    """`collector` and `feedback` are more lines for those tables."""

    def __init__(self, folder, *flags, collector="", feedback=""):
        folder.mkdir(exist_ok=True)
        relay = f'[feedback]\nlisten = "127.0.0.1:0"\n{feedback}'
        (folder / "c.toml").write_text(
            f'name = "{folder.name}"\nstate_dir = "."\n{relay}\n{TABLE}{collector}'
        )
        super().__init__(folder, READY, "collector", "--config", folder / "c.toml", *flags)

    def status(self):
        return read_collector_status(self.folder, in_agent=False)

    def counts(self):
        return self.status()["counters"]["exports"]


def roce_frame(qp, udp_sport, psn):
    if qp.dest_qp == 0xFFFFFE:
        transport = roce.encode_datagram(qp.dest_qp, psn, queue_key=1, src_qp=qp.dest_qp)
    else:
        transport = roce.encode_bth(roce.Opcode.WRITE_MIDDLE, qp.dest_qp, psn) + bytes(64)
    return frame.encode_ethernet(roce.encode_packet(qp, udp_sport, transport))


class Switch:
    """Leaf 102, which ends paths from leaf 101."""

    def __init__(self, to, address="127.0.0.1"):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((address, 0))
        self.to, self.records, self.datagrams, self._psns = to, 0, 0, Counter()

    def export(self, qp, udp_sport, *, uplink=11, queue_bytes=0, count=1, is_lost=False):
        hops = [
            HopStamp(switch_id=101, ingress_port=1, egress_port=uplink, queue_bytes=queue_bytes, delay_ns=0),
            HopStamp(switch_id=102, ingress_port=uplink, egress_port=1, queue_bytes=0, delay_ns=0),
        ]
        first = self._psns[qp, udp_sport]
        records = [ipfix.encode_ifa_record(roce_frame(qp, udp_sport, first + n), hops) for n in range(count)]
        if not is_lost:
            self.socket.sendto(ipfix.encode_ifa_message(records, sequence=self.records), self.to)
        self.records += count
        self._psns[qp, udp_sport] += count

    def _send_sflow(self, samples):
        self.datagrams += 1
        self.socket.sendto(sflow.encode_datagram("192.0.2.11", samples, sequence=self.datagrams), self.to)

    def discard(self, qp, udp_sport, *, reason=269, uplink=11, count=1):
        dropped = roce_frame(qp, udp_sport, 0)
        self._send_sflow(
            [sflow.encode_discard(dropped, reason=reason, ingress_port=1, egress_port=uplink)] * count
        )

    def sample(self, qp, udp_sport, *, uplink, queue_bytes):
        hop = HopStamp(ingress_port=1, egress_port=uplink, queue_bytes=queue_bytes)
        self._send_sflow([sflow.encode_flow_sample(roce_frame(qp, udp_sport, 0), hop)])

    def close(self):
        self.socket.close()
