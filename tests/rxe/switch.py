"""The fabric between the guest's NICs: a leaf with four uplinks, of which some may lose packets.

As real switches do, it delivers packets bare. Copies with IFA's hop records go to the guest's third NIC.
"""

import select
import socket
import threading
import zlib
from collections.abc import Sequence

UPLINKS = 4


class Switch(threading.Thread):
    def __init__(self, ports: Sequence[socket.socket]) -> None:
        super().__init__(daemon=True)
        self._ports = ports
        self._is_stopping = False

    def stop(self) -> None:
        self._is_stopping = True
        self.join()

    def run(self) -> None:
        while not self._is_stopping:
            for port in select.select(self._ports, [], [], 0.1)[0]:
                frame, index = port.recv(65_536), self._ports.index(port)
                if index < 2:
                    self._ports[1 - index].send(frame)
