"""The agent and the jobs in the guest, and what QEMU captured of their packets."""

import json
import re
import shlex
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from hopsteer_agent.verbs_shim.launch import shim_environment
from hopsteer_telemetry import QpKey
from tests.rxe.guest import ADDRESSES, Guest
from tests.rxe.switch import Packet, read_packet

# The guest is some twenty times slower than a real host.
_SETTINGS = f"""
mode = "active"
addresses = {list(ADDRESSES)}
tick_ms = 100
run_dir = "/run/hopsteer"
state_dir = "/exchange/state"
seed = 1
capture.interfaces = "eth2"
policy.patience_ms = 300
policy.probes_per_s = 40
host.counters_every_ms = 2000
host.discover_every_ms = 10_000
"""
SHIM = " ".join(f"{name}={shlex.quote(value)}" for name, value in shim_environment({}).items())


class Agent:
    def __init__(self, guest: Guest, name: str) -> None:
        self._guest, self.name = guest, name

    def status(self) -> dict:
        return json.loads(self._guest.run("/exchange/status"))

    def row(self, qp: QpKey) -> dict:
        rows = self.status()["queue_pairs"]
        return next((row for row in rows if (row["src"], row["dst"], row["dest_qp"]) == qp), {})

    def moves(self, qp: QpKey, stage: str) -> list[dict]:
        lines = map(json.loads, self._guest.read("state/moves.jsonl").split("\n")[:-1])
        return [m for m in lines if (m["src"], m["dst"], m["dest_qp"]) == qp and m["stage"] == stage]

    def wait_for(self, find, *logs: str):
        return self._guest.wait_for(find, f"{self.name}.log", *logs)


@contextmanager
def running_agent(guest: Guest, name: str, settings: str = "") -> Iterator[Agent]:
    (guest.exchange / f"{name}.toml").write_text(_SETTINGS + settings)
    guest.start(name, f"hopsteer agent --config /exchange/{name}.toml")
    agent = Agent(guest, name)
    agent.wait_for(lambda: "jobs register" in guest.read(f"{name}.log") or guest.read(f"{name}.status"))
    try:
        yield agent
    finally:
        guest.attempt(f"kill $(cat /exchange/{name}.pid)")
        assert "Traceback" not in guest.finish(name)


@contextmanager
def streaming(guest: Guest, name: str, command: str) -> Iterator[QpKey]:
    """Runs stream.c, which must find every message intact."""
    guest.start(name, f"{command} /exchange/{name}.stop")
    try:
        found = guest.wait_for(
            lambda: re.search(r"sends to QP (\d+)", guest.read(f"{name}.log")), f"{name}.log"
        )
        yield QpKey(*ADDRESSES, int(found[1]))
    finally:
        (guest.exchange / f"{name}.stop").touch()
    assert re.search(r"^[1-9]\d* messages intact$", guest.finish(name), re.MULTILINE)


def on_the_wire(guest: Guest, qp: QpKey) -> list[Packet]:
    capture, at, packets = guest.capture.read_bytes(), 24, []
    while at + 16 <= len(capture):
        start, at = at + 16, at + 16 + struct.unpack_from("I", capture, at + 8)[0]
        if at <= len(capture) and (packet := read_packet(capture[start:at])) and packet.qp == qp:
            packets.append(packet)
    return packets


def ports_on_the_wire(guest: Guest, qp: QpKey, *, least_packets: int = 1) -> list[int]:
    """In the order of their use."""
    runs = groupby(packet.udp_sport for packet in on_the_wire(guest, qp))
    return [port for port, run in runs if len(list(run)) >= least_packets]
