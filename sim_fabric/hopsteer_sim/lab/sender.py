"""A stand-in for a training job: paced, RoCEv2-framed UDP, steerable through the real actuator protocol.

It does not retransmit or slow down, and sends no valid ICRC. The lab runs one per sending host. It
says "ready", reads its timetable from standard input, and prints what it sent.
"""

import json
import socket
import struct
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from hopsteer_agent.actuator.client import ActuatorClient
from hopsteer_runtime.units import MS_NS
from hopsteer_sim.lab.layout import FRAME_BYTES, PAYLOAD_BYTES
from hopsteer_telemetry.wire.frame import ROCE_PORT
from hopsteer_telemetry.wire.ioam import encode_hop_by_hop
from hopsteer_telemetry.wire.roce import Opcode, encode_bth

# Each packet names the slot in which it was sent, so that what arrives can be set against what left.
SLOT_NS = 20 * MS_NS
SLOT_FIELD = struct.Struct("!I")

_SO_SNDBUFFORCE = 32
# After a stall the sender skips ahead, as a paced NIC would, and does not burst to catch up.
_LONGEST_BURST_NS = 8 * MS_NS
_PADDING = bytes(PAYLOAD_BYTES - SLOT_FIELD.size + 4)


class UdpQp:
    def __init__(self, src: str, dst: str, dest_qp: int, udp_sport: int, mbps: int) -> None:
        self.dest_qp = dest_qp
        self.interval_ns = FRAME_BYTES * 8000 // mbps
        self.due_ns = 0
        self.moves: list[tuple[int, int]] = []
        self._src, self._dst = src, dst
        self._psn = 0
        self.socket = self._open(udp_sport)

    def _open(self, udp_sport: int) -> socket.socket:
        sock = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        try:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # QPs may share a port, as on a NIC
            sock.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, 1 << 22)  # queued packets stay charged to it
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_HOPOPTS, encode_hop_by_hop(room_for_hops=4))
            sock.bind((self._src, udp_sport))
            sock.connect((self._dst, ROCE_PORT))
        except OSError:
            sock.close()
            raise
        return sock

    def set_port(self, udp_sport: int) -> None:
        old, self.socket = self.socket, self._open(udp_sport)
        old.close()
        self.moves.append((time.monotonic_ns(), udp_sport))

    def send(self, slot: int) -> None:
        with suppress(OSError):  # it was offered all the same, so it counts as lost
            self.socket.send(
                encode_bth(Opcode.SEND_ONLY, self.dest_qp, self._psn) + SLOT_FIELD.pack(slot) + _PADDING
            )
        self._psn += 1


def _run(queue_pairs: list[UdpQp], client: ActuatorClient, timetable: dict[str, int]) -> Counter[int]:
    sent: Counter[int] = Counter()
    time.sleep(max(0, timetable["start_ns"] - time.monotonic_ns()) / 1e9)
    while (now_ns := time.monotonic_ns()) < timetable["end_ns"]:
        if now_ns >= timetable["register_ns"]:
            client.poll()
        slot = (now_ns - timetable["start_ns"]) // SLOT_NS
        for qp in queue_pairs:
            qp.due_ns = max(qp.due_ns, now_ns - _LONGEST_BURST_NS)
        while due := [qp for qp in queue_pairs if qp.due_ns <= now_ns]:
            for qp in due:
                qp.send(slot)
                qp.due_ns += qp.interval_ns
            sent[slot] += len(due)
        time.sleep(0.001)
    return sent


def main(plan: dict[str, Any]) -> None:
    queue_pairs = [UdpQp(*flow) for flow in plan["flows"]]
    client = ActuatorClient(Path(plan["actuator"]))
    for qp in queue_pairs:
        client.add(qp, dest_qp=qp.dest_qp, job="lab")
    print("ready", flush=True)
    sent = _run(queue_pairs, client, json.loads(input()))
    moves = [(time_ns, qp.dest_qp, port) for qp in queue_pairs for time_ns, port in qp.moves]
    print(json.dumps({"sent": list(sent.items()), "moves": moves}), flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
