"""The fabric between the guest's NICs: a leaf with four uplinks, which can queue or lose packets.

As real switches do, it delivers packets bare. Copies with IFA's hop records go to the guest's third NIC.
"""

import heapq
import itertools
import select
import socket
import threading
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple

from hopsteer_telemetry import QpKey
from hopsteer_telemetry.wire import ifa, roce
from hopsteer_telemetry.wire.stamp import HopStamp

UPLINKS = 4
QUEUE_BYTES = 100_000
_MIRROR_HEADER = bytes.fromhex("020000000002 020000000003 0800")
_IP_AT, _UDP_AT, _BTH_AT = 14, 34, 42


class Packet(NamedTuple):
    qp: QpKey
    udp_sport: int
    opcode: int
    psn: int


def read_packet(frame: bytes) -> Packet | None:
    if frame[12:14] != b"\x08\x00" or frame[23] != 17 or int.from_bytes(frame[36:38]) != 4791:
        return None
    qp = QpKey(socket.inet_ntoa(frame[26:30]), socket.inet_ntoa(frame[30:34]), int.from_bytes(frame[47:50]))
    return Packet(
        qp, int.from_bytes(frame[_UDP_AT : _UDP_AT + 2]), frame[_BTH_AT], int.from_bytes(frame[51:54])
    )


def uplink_of(udp_sport: int) -> int:
    return Random(zlib.crc32(udp_sport.to_bytes(2))).randrange(UPLINKS)


class Switch(threading.Thread):
    """Faults apply on the way from the first NIC to the second."""

    def __init__(self, ports: Sequence[socket.socket]) -> None:
        super().__init__(daemon=True)
        self._ports = ports
        self._is_stopping = False
        self._waiting: list[tuple[float, int, int, bytes]] = []
        self._order = itertools.count()
        self._rng = Random(1)
        self.heal()

    def heal(self) -> None:
        # By uplink: how long its queue holds a packet, and the share that it drops.
        self.queues_s: dict[int, float] = {}
        self.losses: dict[int, float] = {}
        self.mirrors, self.corrupts = True, False

    def stop(self) -> None:
        self._is_stopping = True
        self.join()

    def run(self) -> None:
        while not self._is_stopping:
            wait_s = max(0.0, self._waiting[0][0] - time.monotonic()) if self._waiting else 0.1
            for port in select.select(self._ports, [], [], wait_s)[0]:
                frame, index = port.recv(65_536), self._ports.index(port)
                if index < 2:
                    self._forward(frame, 1 - index)
            while self._waiting and self._waiting[0][0] <= time.monotonic():
                *_, index, frame = heapq.heappop(self._waiting)
                with suppress(ConnectionError):  # the guest has gone
                    self._ports[index].send(frame)

    def _forward(self, frame: bytes, to: int) -> None:
        if (packet := read_packet(frame)) is None:
            return self._send(to, frame, 0)
        uplink = uplink_of(packet.udp_sport)
        if to and self._rng.random() < self.losses.get(uplink, 0):
            return None
        if to and self.corrupts and packet.opcode == roce.Opcode.SEND_MIDDLE:
            frame = frame[:-5] + bytes([frame[-5] ^ 1]) + frame[-4:]
            frame = frame[:-4] + roce.compute_icrc(frame[_IP_AT:])
        delay_s = self.queues_s.get(uplink, 0) if to else 0
        self._send(to, frame, delay_s)
        if self.mirrors:
            hops = [
                HopStamp(
                    switch_id=102 - to, egress_port=10 + uplink, queue_bytes=QUEUE_BYTES * bool(delay_s)
                ),
                HopStamp(switch_id=200 + uplink, egress_port=to, queue_bytes=0),
                HopStamp(switch_id=101 + to, egress_port=1, queue_bytes=0),
            ]
            copy = ifa.encode_packet(packet.qp, packet.udp_sport, frame[_BTH_AT:-4], hops)
            self._send(2, _MIRROR_HEADER + copy, delay_s)
        return None

    def _send(self, to: int, frame: bytes, delay_s: float) -> None:
        heapq.heappush(self._waiting, (time.monotonic() + delay_s, next(self._order), to, frame))
