"""The soak's own network namespace, in which a process can be cut off by dropping its packets.

Everything talks over the namespace's loopback, so nothing needs TLS and nothing can reach another machine.
"""

import ctypes
import os
import socket
from collections.abc import Iterable

from hopsteer_runtime.errors import HopsteerError
from hopsteer_sim.lab.namespaces import run_tool

_CLONE_NEWNET = 0x40000000
# The destination of every frame that the encoders make.
_NIC_MAC = "02:00:00:00:00:02"


def enter_namespace() -> None:
    """Call it before starting a thread. The namespace has no name, so it ends with its last process."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise HopsteerError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    run_tool("ip", "link", "set", "lo", "up")
    rules = [
        "add table ip soak",
        "add chain ip soak owners { type filter hook output priority 0; }",
        "add chain ip soak cuts { type filter hook input priority 0; }",
    ]
    run_tool("nft", "-f", "-", script=rules)


def plug_in(nic: str) -> socket.socket:
    """Makes an interface for an agent to capture on. Frames sent on the socket arrive there."""
    script = [
        f"link add {nic} address {_NIC_MAC} type veth peer name to-{nic}",
        f"link set {nic} up",
        f"link set to-{nic} up",
    ]
    run_tool("ip", "-batch", "-", script=script)
    sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    sock.bind((f"to-{nic}", 0))
    return sock


def mark_connections(group: int) -> None:
    """Connections all come from 127.0.0.1, so only its group says whose each is."""
    run_tool("nft", f"add rule ip soak owners ct state new meta skgid {group} ct mark set {group}")


def cut(ends: Iterable[tuple[int, str]]) -> None:
    """Silently drops all TCP, both ways, of the processes with these groups and listening addresses.

    Feedback and probes are UDP, and go on: they cross the fabric, and not the management network.
    """
    rules = ["flush chain ip soak cuts"]
    for group, address in ends:
        matches = f"ct mark {group}", f"ip daddr {address}", f"ip saddr {address}"
        rules += [f"add rule ip soak cuts ip protocol tcp {match} drop" for match in matches]
    run_tool("nft", "-f", "-", script=rules)
