"""The lab's leaf-spine: its devices, addresses, telemetry IDs and rates.

Two senders share leaf0. Their receivers are on different leaves, so that loss on a leaf0 uplink can
be told from loss on a spine's downlink.
"""

from typing import NamedTuple

from hopsteer_telemetry import Link, Path

LEAVES = 3
SPINES = 4
FABRIC_MBPS = 20
HOST_MBPS = 100
BUFFER_BYTES = 120_000
PAYLOAD_BYTES = 1024
# Ethernet, IPv6, a trace with room for four hops, UDP, BTH and ICRC.
FRAME_BYTES = 14 + 40 + 96 + 8 + 12 + PAYLOAD_BYTES + 4


class Host(NamedTuple):
    number: int
    leaf: int

    @property
    def name(self) -> str:
        return f"host{self.number}"

    @property
    def address(self) -> str:
        return f"fd00:{self.leaf + 1}::{self.number + 1}"


HOSTS = (Host(0, leaf=0), Host(1, leaf=0), Host(2, leaf=1), Host(3, leaf=2))
SENDERS, RECEIVERS = HOSTS[:2], HOSTS[2:]

SWITCH_IDS = {f"leaf{n}": 101 + n for n in range(LEAVES)} | {f"spine{n}": 201 + n for n in range(SPINES)}
# A switch's port is known by the device at its far end, and each interface is named after that device.
PORT_IDS = (
    {host.name: 1 + host.number for host in HOSTS}
    | {f"spine{n}": 11 + n for n in range(SPINES)}
    | {f"leaf{n}": 1 + n for n in range(LEAVES)}
)
CABLES = [(f"leaf{host.leaf}", host.name) for host in HOSTS] + [
    (f"spine{spine}", f"leaf{leaf}") for spine in range(SPINES) for leaf in range(LEAVES)
]


def uplink(spine: int) -> Link:
    """The link from the senders' leaf to a spine."""
    return Link(SWITCH_IDS["leaf0"], PORT_IDS[f"spine{spine}"])


def spine_of(path: Path) -> int:
    """Of a path from the senders' leaf."""
    return [uplink(spine) for spine in range(SPINES)].index(path[0])
