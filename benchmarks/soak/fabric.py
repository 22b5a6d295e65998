"""A small leaf-spine on which jobs come and go. It does no I/O, and no figure of steering comes from it."""

import zlib
from collections import Counter
from dataclasses import dataclass
from itertools import count
from random import Random

from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link, QpKey
from hopsteer_telemetry.wire.stamp import HopStamp

SPINES = 8
# They have no agent and no traffic, so isolating them or their links disturbs no other check.
SPARE_HOSTS = tuple(f"spare{n}" for n in range(8))

_LOSS = 0.3
_QUEUE_BYTES = 60_000
_JOBS = 2
_JOB_S, _QP_S = (4, 20), (2, 15)


def address_of(host: int) -> str:
    return f"127.1.0.{host + 1}"


@dataclass(eq=False)
class Flow:
    qp: QpKey
    source: int
    target: int
    port: int
    job: str
    ends_ns: int
    job_ends_ns: int
    psn: int = 0
    # A check is watching it, so it outlives its time.
    is_held: bool = False


class Fabric:
    """Each host has a leaf to itself. No job's name or QP's number is ever used twice."""

    def __init__(self, hosts: int, rng: Random) -> None:
        self.hosts = hosts
        self.flows: list[Flow] = []
        self.lossy: Link | None = None
        self.jammed: Link | None = None
        self.started: Counter[str] = Counter()
        self._rng, self._draws = rng, Random(rng.random())
        self._numbers = count(256)
        self._jobs_end_ns = [0] * _JOBS
        self._users: Counter[Link] = Counter()

    def advance(self, now_ns: int) -> tuple[list[Flow], list[Flow]]:
        """Returns the flows that have ended, and those that have begun."""
        ended = [flow for flow in self.flows if flow.ends_ns <= now_ns and not flow.is_held]
        begun = [
            self._begin(old.source, old.target, old.job, old.job_ends_ns, now_ns)
            for old in ended
            if old.job_ends_ns > now_ns
        ]
        for place, ends_ns in enumerate(self._jobs_end_ns):
            if ends_ns <= now_ns:
                self._jobs_end_ns[place] = ends_ns = now_ns + self._rng.randint(*_JOB_S) * SECOND_NS
                self.started["jobs"] += 1
                job, ring = f"job{self.started['jobs']}", self._rng.sample(range(self.hosts), self.hosts)
                begun += [self._begin(ring[n - 1], host, job, ends_ns, now_ns) for n, host in enumerate(ring)]
        self.flows = [flow for flow in self.flows if flow not in ended] + begun
        self._users = Counter(map(self.uplink_of, self.flows))
        return ended, begun

    def _begin(self, source: int, target: int, job: str, job_ends_ns: int, now_ns: int) -> Flow:
        self.started["queue_pairs"] += 1
        qp = QpKey(address_of(source), address_of(target), next(self._numbers))
        ends_ns = min(job_ends_ns, now_ns + self._rng.randint(*_QP_S) * SECOND_NS)
        return Flow(qp, source, target, self._rng.randint(49_152, 65_535), job, ends_ns, job_ends_ns)

    def uplink_of(self, flow: Flow) -> Link:
        return self.path(flow.source, flow.target, flow.port)[0]

    def path(self, source: int, target: int, port: int) -> tuple[Link, Link, Link]:
        spine = zlib.crc32(b"%d %d %d" % (source, target, port)) % 251 % SPINES
        return Link(100 + source, 11 + spine), Link(200 + spine, 1 + target), Link(100 + target, 1)

    def carry(self, source: int, target: int, port: int) -> list[HopStamp] | None:
        """The stamps that a packet arrives with, if it does. QPs that share an uplink queue there."""
        path = self.path(source, target, port)
        if self.lossy in path and self._draws.random() < _LOSS:
            return None
        queues = [_QUEUE_BYTES * (self._users[link] > 1 or link == self.jammed) for link in path]
        return [
            HopStamp(link.switch_id, None, link.egress_port, queue_bytes)
            for link, queue_bytes in zip(path, queues, strict=True)
        ]

    def topology(self) -> dict[str, object]:
        leaves, spines = range(self.hosts + 1), range(SPINES)
        hosts = [{"name": f"host{n}", "nics": {"nic": [address_of(n)]}} for n in range(self.hosts)]
        hosts += [{"name": name, "nics": {"nic": [f"127.2.0.{n + 1}"]}} for n, name in enumerate(SPARE_HOSTS)]
        cables = [([f"host{n}", "nic"], [f"leaf{n}", 1]) for n in range(self.hosts)]
        cables += [([name, "nic"], [f"leaf{self.hosts}", 1 + n]) for n, name in enumerate(SPARE_HOSTS)]
        cables += [([f"leaf{n}", 11 + s], [f"spine{s}", 1 + n]) for n in leaves for s in spines]
        return {
            "format": "hopsteer-topology",
            "version": 1,
            "switches": [{"name": f"leaf{n}", "id": 100 + n} for n in leaves]
            + [{"name": f"spine{n}", "id": 200 + n} for n in spines],
            "hosts": hosts,
            "cables": [{"a": a, "b": b, "gbps": 100} for a, b in cables],
        }
