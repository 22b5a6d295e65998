"""Finds which spine a source port takes, for the lab's own set-up and report. Agents never see this.

It sends real packets, because `ip route get` hashes differently from forwarding under a custom hash policy.
"""

import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from hopsteer_runtime.errors import HopsteerError
from hopsteer_sim.lab.layout import SWITCH_IDS, Host
from hopsteer_sim.lab.namespaces import Namespaces
from hopsteer_telemetry import Decoder, FrameBatch, QpKey
from hopsteer_telemetry.wire import ioam, roce

_ETH_P_IPV6 = 0x86DD
_SURVEY_QP = 2
_ROUNDS = 20  # a lossy link can eat several


def open_tap() -> socket.socket:
    """A socket that sees every IPv6 frame that arrives in the present namespace."""
    return socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ETH_P_IPV6))


def spines_taken(namespaces: Namespaces, src: Host, dst: Host, ports: Sequence[int]) -> list[int]:
    qp = QpKey(src.address, dst.address, _SURVEY_QP)
    spines: dict[int, int] = {}
    with ExitStack() as stack:
        with namespaces.inside(dst.name):
            tap = stack.enter_context(open_tap())
            tap.settimeout(0.01)
        with namespaces.inside(src.name):
            sender = stack.enter_context(socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_RAW))
        transport = roce.encode_datagram(_SURVEY_QP, 0, queue_key=0, src_qp=0)
        for _ in range(_ROUNDS):
            missing = set(ports) - spines.keys()
            if not missing:
                return [spines[port] for port in ports]
            for port in missing:
                sender.sendto(ioam.encode_packet(qp, port, transport, (), room_for_hops=3), (dst.address, 0))
            frames: list[tuple[int, bytes]] = []
            with suppress(TimeoutError):
                while len(frames) < len(missing):
                    frames.append((0, tap.recv(2048)))
            decoder = Decoder()
            decoder.decode(FrameBatch.of(frames))
            for summary in decoder.drain():
                if summary.qp == qp and len(summary.hops) == 3:
                    spines[summary.udp_sport] = (summary.hops[1].switch_id or 0) - SWITCH_IDS["spine0"]
    raise HopsteerError(
        "the lab's switches do not deliver packets stamped with IOAM; does this kernel support it?"
    )
