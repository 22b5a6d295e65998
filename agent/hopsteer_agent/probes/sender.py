"""Chooses how each address sends its probes, and checks by their answers that they went as asked."""

import logging
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from hopsteer_agent.probe_socket import ProbeSocket, header_of
from hopsteer_agent.probes.verbs_thread import (
    MAX_REMEMBERED_PORTS,
    PORT_REMEMBERED_S,
    VerbsThread,
    labelled_port,
)
from hopsteer_agent.settings import AgentSettings
from hopsteer_agent.steering.actions import Probe
from hopsteer_agent.steering.foresight import Blindness
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import QpSummary

log = logging.getLogger(__name__)

_STRAYS_IN_A_ROW = 8
# Receivers may still hold answers to the agent that ran here before this one.
_OLD_ANSWERS_FOR_NS = 5 * SECOND_NS


class _Asked(NamedTuple):
    udp_sport: int
    by_verbs: bool
    time_s: float


class ProbeSender:
    def __init__(self, settings: AgentSettings, now_ns: int) -> None:
        self._settings = settings
        self._started_ns = now_ns
        self._raw = ProbeSocket(settings.probes, settings.telemetry)
        self._verbs = VerbsThread(settings.probes, settings.host.sysfs)
        # By address: the way that its last probe went, if it went at all.
        self._backends: dict[str, str | None] = {}
        # By the port on the wire.
        self._asked: LruTable[tuple[str, str, int], _Asked] = LruTable(MAX_REMEMBERED_PORTS)
        # For each address that has sent by verbs: answers in a row from ports that no probe asked for.
        self._strays: dict[str, int] = {}
        self._ignoring_labels: set[str] = set()
        self._counters: Counter[str] = Counter()

    def close(self) -> None:
        self._raw.close()
        self._verbs.close()

    @property
    def counters(self) -> Counter[str]:
        by_verbs = self._verbs.counters
        return self._raw.counters + by_verbs + self._counters + Counter(sent=by_verbs["sent_by_verbs"])

    @property
    def obstacles(self) -> dict[str, Blindness]:
        return {
            address: Blindness.LABEL_IGNORED if address in self._ignoring_labels else Blindness.NOT_SENT
            for address, backend in self._backends.items()
            if backend is None and not self._has_recovered(address)
        }

    def describe(self) -> dict[str, dict[str, str | None]]:
        return {
            address: {"backend": way, "note": self._note(address)} for address, way in self._backends.items()
        }

    def send(self, probes: Iterable[Probe]) -> None:
        backend, now_s = self._settings.probes.backend, time.monotonic()
        self._asked.drop_while(lambda asked: now_s - asked.time_s > PORT_REMEMBERED_S)
        for probe in probes:
            by_verbs = self._suits_verbs(probe) and self._verbs.is_ready(probe.src)
            port = labelled_port(probe.udp_sport) if by_verbs else probe.udp_sport
            if by_verbs:
                self._verbs.send(probe)
                self._backends[probe.src] = "verbs"
                self._strays.setdefault(probe.src, 0)
            elif backend != "verbs" and self._raw.send([probe]):
                self._backends[probe.src] = "raw"
            else:
                self._counters["not_sent"] += backend == "verbs"
                is_opening = self._suits_verbs(probe) and probe.src not in self._verbs.faults
                if not is_opening:
                    self._backends[probe.src] = None
                continue
            key = (probe.src, probe.dst, port)
            self._asked.touch(key, lambda _: _Asked(0, by_verbs=False, time_s=0))
            self._asked[key] = _Asked(probe.udp_sport, by_verbs, now_s)

    def as_asked(self, summary: QpSummary, now_ns: int) -> QpSummary | None:
        """Takes any summary of this host's packets. `None` stands for an answer that must teach nothing."""
        address = summary.qp.src
        if not summary.is_probe or address not in self._strays:
            return summary
        if asked := self._asked.get((address, summary.qp.dst, summary.udp_sport)):
            self._strays[address] *= not asked.by_verbs
            return summary._replace(udp_sport=asked.udp_sport)
        self._counters["from_unasked_ports"] += summary.packets
        self._strays[address] += now_ns - self._started_ns >= _OLD_ANSWERS_FOR_NS
        if self._strays[address] >= _STRAYS_IN_A_ROW and address not in self._ignoring_labels:
            log.warning("probes from %s arrive from other ports than their flow labels ask for", address)
            self._ignoring_labels.add(address)
            self._verbs.release(address)
        return None

    def _has_recovered(self, address: str) -> bool:
        return address in self._verbs.faults.keys() - self._ignoring_labels and self._verbs.is_ready(address)

    def _suits_verbs(self, probe: Probe) -> bool:
        probes = self._settings.probes
        if probes.backend == "raw" or probe.src in self._ignoring_labels:
            return False
        # A NIC writes no telemetry header.
        return probes.backend == "verbs" or header_of(probe, probes, self._settings.telemetry) == "plain"

    def _note(self, address: str) -> str | None:
        fault = (
            Blindness.LABEL_IGNORED if address in self._ignoring_labels else self._verbs.faults.get(address)
        )
        notes = [f"no verbs: {fault}"] if fault else []
        if self._backends[address] is None and self._settings.probes.backend != "verbs":
            notes.append("no raw socket: it needs CAP_NET_RAW")
        return "; ".join(notes) or None
