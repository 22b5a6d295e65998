"""A fluid leaf-spine for policy tests, with the lab's rates. Agents see only its late summaries."""

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from random import Random

from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_telemetry import PROBE_QP, HopSummary, Link, QpKey, QpSummary

TICK_NS = 10_000_000
PACKET_BYTES = 1200
BUFFER_BYTES = 120_000


def uplink(spine):
    return Link(101, 10 + spine)


@dataclass
class Flow:
    qp: QpKey
    port: int
    mbps: float
    errors: list = field(default_factory=list)
    obeys: bool = True
    answers: bool = True
    requests: int = 0
    moves_ms: list = field(default_factory=list)


class ToyFabric:
    """With `fair_share`, senders back off as under HPCC: no queues, and hops give speed and throughput."""

    def __init__(self, seed=0, *, spines=4, mode="active", host_mbps=100, fair_share=False, **policy):
        self.rng, self.hash_seed, self.spines = Random(seed), seed, spines
        self.host_mbps, self.fair_share = host_mbps, fair_share
        self.flows, self.events, self.probes, self.revoked = [], [], [], []
        self.loss, self.mbps, self.queues = {}, {}, defaultdict(float)
        self.now_ns = 10**12
        self.started_ns = self.now_ns
        self.agents = defaultdict(lambda: Steering(PolicySettings(**policy), mode, Random(self.rng.random())))
        self._in_flight, self._probe_gaps, self._loads = [], defaultdict(int), {}

    def spine_of(self, qp, port):
        return Random(zlib.crc32(f"{self.hash_seed} {qp.src} {qp.dst} {port}".encode())).randrange(
            self.spines
        )

    def add(self, src, dst, *, spine, mbps=16, register=True, port=None, **behaviour):
        qp = QpKey(f"10.0.0.{src}", f"10.0.1.{dst}", len(self.flows))
        while port is None or self.spine_of(qp, port) != spine:
            port = self.rng.randint(49_152, 65_535)
        self.flows.append(Flow(qp, port, mbps, **behaviour))
        if register:
            self.agents[qp.src].register(qp, port, self.now_ns, job="job")
        return self.flows[-1]

    def placement(self):
        return [self.spine_of(flow.qp, flow.port) for flow in self.flows]

    def moves_ms(self):
        return sorted(ms for flow in self.flows for ms in flow.moves_ms)

    def reasons(self, stage):
        return {event.reason for event in self.events if event.stage == stage}

    def entry(self, flow):
        return self.agents[flow.qp.src].table.entries[flow.qp]

    def run(self, seconds):
        for _ in range(round(seconds * 1e9 / TICK_NS)):
            self.now_ns += TICK_NS
            self._carry_traffic()
            arrived = [summary for due_ns, summary in self._in_flight if due_ns <= self.now_ns]
            self._in_flight = [item for item in self._in_flight if item[0] > self.now_ns]
            for summary in arrived:
                self.agents[summary.qp.src].observe(summary, self.now_ns)
            for agent in list(self.agents.values()):
                self._obey(agent, agent.tick(self.now_ns))

    def _path(self, qp, port):
        spine, host = self.spine_of(qp, port), int(qp.dst.rpartition(".")[2])
        return uplink(spine), Link(200 + spine, host), Link(110 + host, 1)

    def _capacity(self, link):
        return self.mbps.get(link, self.host_mbps if 110 <= link.switch_id < 200 else 20)

    def _carry_traffic(self):
        paths = [self._path(flow.qp, flow.port) for flow in self.flows]
        rates, self._loads, overflow = [flow.mbps for flow in self.flows], {}, {}
        for hop in range(3):
            for link in {path[hop] for path in paths}:
                users = [n for n, path in enumerate(paths) if path[hop] == link]
                offered = sum(rates[n] for n in users)
                self._loads[link] = offered
                for n in users:
                    rates[n] *= min(1, self._capacity(link) / offered)
        for link in {*self._loads, *self.queues} if not self.fair_share else ():
            excess = (self._loads.get(link, 0) - self._capacity(link)) * TICK_NS / 8000
            self.queues[link] = max(0, min(BUFFER_BYTES, self.queues[link] + excess))
            overflow[link] = self.queues[link] == BUFFER_BYTES
        for flow, path, rate in zip(self.flows, paths, rates, strict=True):
            sent = round((rate if self.fair_share else flow.mbps) * TICK_NS / 8000 / PACKET_BYTES)
            dropped = round(sent * (1 - rate / flow.mbps)) if any(overflow.get(link) for link in path) else 0
            dropped += sum(self._is_lost(path) for _ in range(sent - dropped))
            if dropped < sent:
                self._deliver(flow.qp, flow.port, path, sent - dropped, dropped)

    def _is_lost(self, path):
        return any(self.rng.random() < self.loss[link] for link in path if link in self.loss)

    def _deliver(self, qp, port, path, packets, lost):
        hops = []
        for link in path:
            queue, capacity = round(self.queues.get(link, 0)), self._capacity(link)
            rates = (
                (capacity * 10**6, min(capacity, self._loads.get(link, 0)) * 10**6) if self.fair_share else ()
            )
            hops.append(HopSummary(link.switch_id, 1, link.egress_port, queue, queue, None, None, *rates))
        counts = {"packets": packets, "requests": packets, "samples": packets, "lost": lost, "gaps": lost}
        counts |= {"request_bytes": packets * PACKET_BYTES, "psn_advance": packets + lost}
        summary = QpSummary(qp, port, self.now_ns - TICK_NS, self.now_ns, hops=tuple(hops), **counts)
        queued_ns = sum(self.queues.get(link, 0) * 8000 / self._capacity(link) for link in path)
        self._in_flight.append((self.now_ns + queued_ns + 2 * TICK_NS, summary))

    def _obey(self, agent, actions):
        self.events += actions.events
        self.probes += actions.probes
        self.revoked += actions.revoked
        for probe in actions.probes:
            qp = QpKey(probe.src, probe.dst, PROBE_QP)
            path = self._path(qp, probe.udp_sport)
            if self._is_lost(path):
                self._probe_gaps[qp, probe.udp_sport] += 1
            else:
                self._deliver(qp, probe.udp_sport, path, 1, self._probe_gaps.pop((qp, probe.udp_sport), 0))
        for request in actions.set_ports:
            flow = self.flows[request.qp.dest_qp]
            flow.requests += 1
            error = flow.errors.pop(0) if flow.errors else None
            if flow.obeys and flow.answers and error is None:
                flow.port = request.udp_sport
                flow.moves_ms.append((self.now_ns - self.started_ns) // 10**6)
            if flow.answers:
                agent.acknowledge(request.qp, request.move_id, error, self.now_ns)
