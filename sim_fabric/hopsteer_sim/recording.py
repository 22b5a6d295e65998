"""Hands each host its captured frames, and copies one host's to a pcap file."""

import struct
from typing import BinaryIO

import numpy as np

from hopsteer_runtime.errors import BadInputError
from hopsteer_sim.engines._tap import PCAP_HEADER
from hopsteer_sim.world import World


class Captures:
    def __init__(self, world: World) -> None:
        self.recorded_host: int | None = None
        self._world = world
        self._stream: BinaryIO | None = None

    def choose_host(self, host_name: str) -> None:
        fabric = self._world.fabric
        if host_name not in fabric.host_indexes:
            raise BadInputError(f"--pcap-host: the fabric has no host called {host_name!r:.60}")
        assert self._world.tap is not None
        self._world.tap.listen(np.array(fabric.nodes_named(host_name)))
        self.recorded_host = fabric.host_indexes[host_name]

    def write_to(self, stream: BinaryIO) -> None:
        self._stream = stream
        stream.write(PCAP_HEADER)

    def take(self, host: int) -> bytearray | None:
        assert self._world.tap is not None
        records = self._world.tap.take(host)
        if records and self._stream and host == self.recorded_host:
            self._stream.writelines(_in_time_order(records))
        return records

    def flush(self) -> None:
        if self.recorded_host is not None:
            self.take(self.recorded_host)


def _in_time_order(records: bytearray) -> list[bytearray]:
    """The flow engine makes them flow by flow."""
    each, at = [], 0
    while at < len(records):
        end = at + 16 + struct.unpack_from(">I", records, at + 8)[0]
        each.append(records[at:end])
        at = end
    return sorted(each, key=lambda record: record[:8])
