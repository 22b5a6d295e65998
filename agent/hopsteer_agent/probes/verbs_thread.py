"""Keeps verbs calls off the event loop: they wait for firmware, and for the kernel to find a neighbour."""

import logging
import queue
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hopsteer_agent.host.devices import read_ports
from hopsteer_agent.probes.datagram_qps import DatagramQps, UnreachableError
from hopsteer_agent.probes.verbs import VerbsError, load_library
from hopsteer_agent.settings import ProbeSettings
from hopsteer_agent.steering.actions import Probe
from hopsteer_agent.steering.prober import FIRST_PORT
from hopsteer_runtime.bounded import LruTable
from hopsteer_telemetry.wire.roce import PSN_MODULUS

log = logging.getLogger(__name__)

MAX_REMEMBERED_PORTS = 65_536
# Most ports are probed only once. Receivers forget one after 30 s, and answer well before that.
PORT_REMEMBERED_S = 60
_MAX_WAITING = 256
_RETRY_AFTER_S = 30
_CLOSE_WITHIN_S = 2
# A receiver takes a longer jump for a new run, and not for loss.
_LONGEST_SKIP = 256


def labelled_port(udp_sport: int) -> int:
    """A label gives only the dynamic range, so errands' ports are folded into it."""
    return udp_sport | FIRST_PORT


class _Switch(NamedTuple):
    address: str
    is_on: bool


@dataclass(slots=True)
class _Run:
    asked: Probe
    next_psn: int
    asked_s: float = 0


class VerbsThread:
    def __init__(self, settings: ProbeSettings, sysfs: Path) -> None:
        # Every key exists from the start, so that another thread may copy it.
        self.counters = Counter(dict.fromkeys(("sent_by_verbs", "verbs_errors", "unreachable", "shed"), 0))
        # For each address that has been tried: why it cannot send, or `None`.
        self.faults: dict[str, str | None] = {}
        self._settings, self._sysfs = settings, sysfs
        self._tasks: queue.SimpleQueue[Probe | _Switch | None] = queue.SimpleQueue()
        self._asked_s: dict[str, float] = {}
        self._senders: dict[str, DatagramQps] = {}
        self._runs: LruTable[tuple[str, str, int], _Run] = LruTable(MAX_REMEMBERED_PORTS)
        self._unreachable_s: LruTable[tuple[str, str], float] = LruTable(MAX_REMEMBERED_PORTS)
        self._thread = threading.Thread(target=self._work, name="verbs probes", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._tasks.put(None)
        self._thread.join(_CLOSE_WITHIN_S)

    def is_ready(self, address: str) -> bool:
        """If it is not, the device is opened in the background."""
        if self.faults.get(address, "untried") is None:
            return True
        now_s = time.monotonic()
        if now_s >= self._asked_s.get(address, -_RETRY_AFTER_S) + _RETRY_AFTER_S:
            self._asked_s[address] = now_s
            self._tasks.put(_Switch(address, is_on=True))
        return False

    def release(self, address: str) -> None:
        self._tasks.put(_Switch(address, is_on=False))

    def send(self, probe: Probe) -> None:
        if self._tasks.qsize() < _MAX_WAITING:
            self._tasks.put(probe)
        else:
            self.counters["shed"] += 1

    def _work(self) -> None:
        while (task := self._tasks.get()) is not None:
            if isinstance(task, Probe):
                self._send(task)
            elif task.is_on:
                self._open(task.address)
            elif sender := self._senders.pop(task.address, None):
                sender.close()
        for sender in self._senders.values():
            sender.close()

    def _open(self, address: str) -> None:
        if address in self._senders:
            return
        found = [
            (port, gid) for port in read_ports(self._sysfs) if (gid := port.gid_of(address)) and port.is_roce
        ]
        if not found:
            self.faults[address] = "it is not an address of a RoCEv2 port"
            return
        try:
            library = load_library(self._settings.verbs_library)
            self._senders[address] = DatagramQps(library, *found[0], traffic_class=self._settings.dscp << 2)
            self.faults[address] = None
        except VerbsError as error:
            self._fail(address, error)

    def _fail(self, address: str, error: VerbsError) -> None:
        self.counters["verbs_errors"] += 1
        if self.faults.get(address) != str(error):
            log.warning("cannot probe by verbs from %s: %s", address, error)
        self.faults[address] = str(error)
        if sender := self._senders.pop(address, None):
            sender.close()

    def _send(self, probe: Probe) -> None:
        pair, port = (probe.src, probe.dst), labelled_port(probe.udp_sport)
        if (sender := self._senders.get(probe.src)) is None:
            return
        if time.monotonic() < self._unreachable_s.get(pair, 0):
            self.counters["unreachable"] += 1
            return
        # The wire's PSNs count only the probes that left, so that one shed here is not loss over there.
        run = self._runs.touch((*pair, port), lambda _: _Run(probe, probe.psn))
        if (
            probe.udp_sport == run.asked.udp_sport
            and (probe.psn - run.asked.psn) % PSN_MODULUS > _LONGEST_SKIP
        ):
            run.next_psn = probe.psn
        run.asked, run.asked_s = probe, time.monotonic()
        self._runs.drop_while(lambda old: run.asked_s - old.asked_s > PORT_REMEMBERED_S)
        try:
            sender.send(probe.dst, port, run.next_psn)
        except UnreachableError:
            # Each attempt can take the kernel a second, during which no other peer is probed.
            self.counters["unreachable"] += 1
            self._unreachable_s.pop(pair, None)
            self._unreachable_s.touch(pair, lambda _: time.monotonic() + _RETRY_AFTER_S)
        except VerbsError as error:
            self._fail(probe.src, error)
        else:
            self.counters["sent_by_verbs"] += 1
            run.next_psn = (run.next_psn + 1) % PSN_MODULUS
