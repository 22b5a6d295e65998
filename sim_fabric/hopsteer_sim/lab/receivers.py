"""The receiving sockets, which count what arrives, and an optional tap that records it."""

import socket
import struct
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

from hopsteer_sim.lab.layout import RECEIVERS
from hopsteer_sim.lab.namespaces import Namespaces
from hopsteer_sim.lab.sender import SLOT_FIELD
from hopsteer_sim.lab.survey import open_tap
from hopsteer_telemetry import PcapWriter
from hopsteer_telemetry.wire.frame import ROCE_PORT
from hopsteer_telemetry.wire.roce import Opcode

_SO_RCVBUFFORCE, _SO_TIMESTAMPNS = 33, 35
_BTH_BYTES = 12


class Receivers:
    def __init__(self, namespaces: Namespaces, resources: ExitStack, recorder: PcapWriter | None) -> None:
        self.received: Counter[int] = Counter()
        self._recorder = recorder
        self._sinks: list[socket.socket] = []
        self._taps: list[socket.socket] = []
        for host in RECEIVERS:
            with namespaces.inside(host.name):
                self._sinks.append(resources.enter_context(socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)))
                self._sinks[-1].bind((host.address, ROCE_PORT))
                if recorder:
                    tap = open_tap()
                    tap.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
                    self._taps.append(resources.enter_context(tap))
        for sock in self._sinks + self._taps:
            sock.setblocking(False)
            sock.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 24)

    def count_until(self, end_ns: int) -> None:
        while True:
            for packet, _ in _waiting(self._sinks):
                if packet[0] == Opcode.SEND_ONLY:  # probes arrive here too
                    self.received[SLOT_FIELD.unpack_from(packet, _BTH_BYTES)[0]] += 1
            if self._recorder:
                for frame, stamp in sorted(
                    _waiting(self._taps), key=lambda item: struct.unpack("qq", item[1])
                ):
                    seconds, nanoseconds = struct.unpack("qq", stamp)
                    self._recorder.write(seconds * 10**9 + nanoseconds, frame)
            if time.monotonic_ns() >= end_ns:
                return
            time.sleep(0.01)


def _waiting(sockets: list[socket.socket]) -> Iterator[tuple[bytes, bytes]]:
    for sock in sockets:
        while True:
            try:
                data, ancillary, _, _ = sock.recvmsg(2048, 64)
            except BlockingIOError:
                break
            yield data, ancillary[0][2] if ancillary else b""
