"""The jobs and the switches: QPs on the agents' actuator sockets, and stamped frames on their interfaces."""

import socket
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.soak import network
from benchmarks.soak.fabric import Fabric, Flow, address_of
from hopsteer_agent.actuator.client import ActuatorClient
from hopsteer_agent.defaults import ACTUATOR_SOCKET_NAME
from hopsteer_telemetry import PROBE_QP, QpKey
from hopsteer_telemetry.wire import ifa, roce
from hopsteer_telemetry.wire.frame import ROCE_PORT, encode_ethernet

TICK_S = 0.04

_PAYLOAD = bytes(64)


class _Qp:
    """Its socket proves to the agent whose it is, and sends nothing."""

    def __init__(self, flow: Flow, counts: Counter[str]) -> None:
        self._flow, self._counts = flow, counts
        self.socket = self._open(flow.port)

    def _open(self, udp_sport: int) -> socket.socket:
        sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((self._flow.qp.src, udp_sport))
        sock.connect((self._flow.qp.dst, ROCE_PORT))
        return sock

    def set_port(self, udp_sport: int) -> None:
        old, self.socket = self.socket, self._open(udp_sport)
        old.close()
        self._flow.port = udp_sport
        self._counts["moves"] += 1


class Traffic:
    def __init__(self, fabric: Fabric, folder: Path) -> None:
        self.counts: Counter[str] = Counter()
        self._fabric = fabric
        self._hosts = {address_of(host): host for host in range(fabric.hosts)}
        self._cables = [network.plug_in(f"nic{host}") for host in range(fabric.hosts)]
        self._probe_sinks = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in self._hosts]
        for sock, address in zip(self._probe_sinks, self._hosts, strict=True):
            sock.bind((address, ROCE_PORT))
            sock.setblocking(False)
        self._sockets = [folder / f"host{host}" / ACTUATOR_SOCKET_NAME for host in range(fabric.hosts)]
        # A job has its own connection to each agent, so that connections come and go too.
        self._clients: dict[tuple[str, int], ActuatorClient] = {}
        self._queue_pairs: dict[Flow, _Qp] = {}

    def tick(self) -> None:
        self._churn()
        for client in self._clients.values():
            client.poll()
        for flow in self._fabric.flows:
            flow.psn += 1
            transport = roce.encode_bth(roce.Opcode.SEND_ONLY, flow.qp.dest_qp, flow.psn) + _PAYLOAD
            self._deliver(flow.qp, flow.port, transport)
        for address, sock in zip(self._hosts, self._probe_sinks, strict=True):
            with suppress(BlockingIOError):
                while True:
                    payload, (src, port) = sock.recvfrom(256)
                    self._deliver(QpKey(src, address, PROBE_QP), port, payload[:-4])  # less the ICRC

    def _churn(self) -> None:
        ended, begun = self._fabric.advance(time.monotonic_ns())
        for flow in ended:
            # Those of a job that has ended go with its connection, as when a process exits.
            if any(other.job == flow.job and other.source == flow.source for other in self._fabric.flows):
                self._clients[flow.job, flow.source].remove(flow.qp)
            elif client := self._clients.pop((flow.job, flow.source), None):
                client.close()
            self._queue_pairs.pop(flow).socket.close()
        for flow in begun:
            client = self._clients.setdefault(
                (flow.job, flow.source), ActuatorClient(self._sockets[flow.source])
            )
            self._queue_pairs[flow] = _Qp(flow, self.counts)
            client.add(self._queue_pairs[flow], dest_qp=flow.qp.dest_qp, job=flow.job)

    def _deliver(self, qp: QpKey, port: int, transport: bytes) -> None:
        target = self._hosts[qp.dst]
        if hops := self._fabric.carry(self._hosts[qp.src], target, port):
            self._cables[target].send(encode_ethernet(ifa.encode_packet(qp, port, transport, hops)))
            self.counts["packets"] += 1
