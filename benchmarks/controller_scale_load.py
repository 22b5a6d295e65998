"""What the agents of a busy three-tier fabric would report. The figures are scripted, not simulated.

Each host has eight NICs, and each NIC receives eight QPs: two from its leaf, two from its pod and four from
other pods. Encoding 105,000 rows a second would take the controller's cores, so a calm report is spliced from
two parts that were encoded beforehand: the host's own paths, and one of many sets of figures.
"""

from collections.abc import Iterable
from itertools import pairwise
from random import Random
from typing import NamedTuple

import numpy as np

from hopsteer_proto.columns import to_columns
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import HopSummary, Link, QpKey, QpSummary
from hopsteer_topology.fabric import Fabric, Ints
from hopsteer_topology.generators import FatTree

INTERVAL_S = 5
# While a row is in trouble, its agent sends it this often.
URGENT_PER_INTERVAL = 7
ROWS, NICS, POD_HOSTS = 64, 8, 128

_WIDTH = 32
_JOB_PODS = 4
_LINE_BPS = 400_000_000_000
_PACKET_BYTES = 4096
_FIGURE_SETS = 256
_LOSS_RATIO = 0.001
_HOSTS_PER_COLLISION = 1024
_PATH_COLUMNS = (
    *("addresses", "src", "dst", "dest_qp", "udp_sport"),
    *("hop_switch_id", "hop_ingress_port", "hop_egress_port"),
)


class Trouble(NamedTuple):
    """Links by their index in the fabric."""

    lossy: int
    collided: tuple[int, ...]


class Load:
    """QP number `host * ROWS + row` is the one that `host` receives in that row of its reports."""

    def __init__(self, hosts: int, *, seed: int = 1) -> None:
        pods = -(-hosts // POD_HOSTS)
        self.hosts = hosts
        self.fabric: Fabric = FatTree(
            pods=pods,
            leaves_per_pod=_WIDTH,
            spines_per_pod=_WIDTH,
            hosts_per_leaf=_WIDTH,
            nics_per_host=NICS,
            link_gbps=_LINE_BPS / 1e9,
            rail_optimised=True,
        ).build()
        self._rng, draws = Random(seed), np.random.default_rng(seed)
        self._addresses = [addresses[0] for addresses in self.fabric.nic_addresses]
        self._targets = np.arange(pods * POD_HOSTS * ROWS) // (ROWS // NICS)
        self._sources = self._choose_senders(pods)
        self._sent = np.argsort(self._sources, kind="stable").reshape(-1, ROWS)
        self._ports = draws.integers(49_152, 65_536, len(self._targets))
        self._links = self._route(draws)
        self._crossing = np.bincount(
            self._links[: hosts * ROWS].ravel() + 1, minlength=self.fabric.link_count + 1
        )[1:]
        self.trouble = self._choose_trouble()
        is_hit = np.isin(self._links[: hosts * ROWS], [self.trouble.lossy, *self.trouble.collided]).any(
            axis=1
        )
        self._hit = set(np.flatnonzero(is_hit).tolist())
        self.troubled_hosts = {qp // ROWS for qp in self._hit}
        self._paths = [self._encode_paths(host) for host in range(hosts)]
        self._figures: dict[bytes, list[bytes]] = {}
        self._shapes = [(self._rows_of(host) >= 0).sum(axis=1).tobytes() for host in range(hosts)]
        for host, shape in enumerate(self._shapes):
            if shape not in self._figures:
                self._figures[shape] = [self._encode_figures(host) for _ in range(min(hosts, _FIGURE_SETS))]

    def addresses(self, host: int) -> list[str]:
        return self._addresses[host * NICS : (host + 1) * NICS]

    def link(self, index: int) -> Link:
        switch = self.fabric.link_sources[index] - self.fabric.nic_count
        return Link(int(self.fabric.switch_ids[switch]), int(self.fabric.link_ports[index]))

    def calm_columns(self, host: int) -> bytes:
        """A serialized `SummaryColumns`. Protobuf reads two messages in a row as one."""
        return self._paths[host] + self._rng.choice(self._figures[self._shapes[host]])

    def troubled_columns(self, host: int, *, is_routine: bool) -> bytes:
        """A routine report has every row, and an urgent one only those in trouble."""
        qps = [qp for qp in range(host * ROWS, (host + 1) * ROWS) if is_routine or qp in self._hit]
        return self._encode(qps, self.trouble).SerializeToString()

    def census(self, host: int) -> pb.Census:
        census = pb.Census(nics=[{"address": nic, "packets_per_s": 2.5e6} for nic in self.addresses(host)])
        job = f"job{host // (POD_HOSTS * _JOB_PODS)}"
        for qp, links in zip(self._sent[host].tolist(), self._links[self._sent[host]].tolist(), strict=True):
            item = census.queue_pairs.add(
                job=job, udp_sport=int(self._ports[qp]), rate_bps=1e10, seen_ago_ns=10**8
            )
            item.queue_pair.src, item.queue_pair.dst, item.queue_pair.dest_qp = self._key(qp)
            for switch_id, port, _ in (self.link(link) for link in links[1:] if link >= 0):
                item.path.add(switch_id=switch_id, egress_port=port)
        return census

    def _choose_senders(self, pods: int) -> Ints:
        """Each row shifts the hosts of a leaf, a pod or a job round, so every NIC also sends eight QPs."""
        host, rail = divmod(self._targets, NICS)
        turn = np.arange(len(host)) % (ROWS // NICS)
        job_first = host // (POD_HOSTS * _JOB_PODS) * POD_HOSTS * _JOB_PODS
        job_hosts = np.minimum(pods * POD_HOSTS - job_first, POD_HOSTS * _JOB_PODS)
        far = POD_HOSTS * (1 + turn % np.maximum(job_hosts // POD_HOSTS - 1, 1)) + _WIDTH * (1 + turn % 3)
        first = np.select([turn < 2, turn < 4], [host - host % _WIDTH, host - host % POD_HOSTS], job_first)
        size = np.select([turn < 2, turn < 4], [_WIDTH, POD_HOSTS], job_hosts)
        shift = np.select([turn < 2, turn < 4], [1 + turn, _WIDTH * (turn - 1)], far)
        senders: Ints = (first + (host - first + shift) % size) * NICS + rail
        return senders

    def _route(self, draws: np.random.Generator) -> Ints:
        """Each QP's links from NIC to NIC, as ECMP would draw them, and then -1."""
        fabric, (links, starts) = self.fabric, self.fabric.links_by_source
        targets, tiers = fabric.link_targets, fabric.tiers
        is_up = tiers[targets] > tiers[fabric.link_sources]
        uplinks = links[is_up[links]]
        first_uplinks = np.searchsorted(fabric.link_sources[uplinks], np.arange(fabric.node_count))
        # The same turn upwards from both ends meets at one switch, and the way down is the reverse.
        ups, downs = [links[starts[self._sources]]], [links[starts[self._targets]]]
        for _ in range(2):
            turn = draws.integers(_WIDTH, size=len(self._targets))
            is_apart = (ups[-1] >= 0) & (targets[ups[-1]] != targets[downs[-1]])
            for side in (ups, downs):
                at = np.where(is_apart, first_uplinks[targets[side[-1]]] + turn, 0)
                side.append(np.where(is_apart, uplinks[at], -1))
        path = np.column_stack([*ups, *(np.where(down >= 0, down ^ 1, -1) for down in reversed(downs))])
        return np.take_along_axis(path, np.argsort(path < 0, axis=1, kind="stable"), axis=1)

    def _choose_trouble(self) -> Trouble:
        """The busiest uplinks, each of another leaf, since a collision needs rivals and loss witnesses."""
        fabric = self.fabric
        is_uplink = (fabric.tiers[fabric.link_sources] == 1) & (fabric.tiers[fabric.link_targets] == 2)
        busiest = np.argsort(-self._crossing * is_uplink, kind="stable")[:4096].tolist()
        by_leaf = {int(fabric.link_sources[link]): link for link in reversed(busiest)}
        lossy, *others = sorted(by_leaf.values(), key=busiest.index)
        return Trouble(lossy, tuple(others[: -(-self.hosts // _HOSTS_PER_COLLISION)]))

    def _rows_of(self, host: int) -> Ints:
        """The links that switches feed."""
        return self._links[host * ROWS : (host + 1) * ROWS, 1:]

    def _key(self, qp: int) -> QpKey:
        return QpKey(self._addresses[self._sources[qp]], self._addresses[self._targets[qp]], 256 + qp % ROWS)

    def _encode_paths(self, host: int) -> bytes:
        fabric, rows = self.fabric, slice(host * ROWS, (host + 1) * ROWS)
        nics, indexes = np.unique([self._sources[rows], self._targets[rows]], return_inverse=True)
        src, dst = indexes.reshape(2, ROWS).tolist()
        is_hop = self._rows_of(host) >= 0
        out, into = self._rows_of(host)[is_hop], self._links[rows, :-1][is_hop]
        return pb.SummaryColumns(
            addresses=[self._addresses[nic] for nic in nics.tolist()],
            src=src,
            dst=dst,
            dest_qp=range(256, 256 + ROWS),
            udp_sport=self._ports[rows].tolist(),
            hop_switch_id=fabric.switch_ids[fabric.link_sources[out] - fabric.nic_count].tolist(),
            hop_ingress_port=fabric.link_ports[into ^ 1].tolist(),
            hop_egress_port=fabric.link_ports[out].tolist(),
        ).SerializeToString()

    def _encode_figures(self, host: int) -> bytes:
        columns = self._encode(range(host * ROWS, (host + 1) * ROWS), None)
        for name in _PATH_COLUMNS:
            columns.ClearField(name)  # type: ignore[arg-type]
        return columns.SerializeToString()

    def _encode(self, qps: Iterable[int], trouble: Trouble | None) -> pb.SummaryColumns:
        return to_columns([self._summary(qp, trouble or Trouble(-1, ())) for qp in qps], sealed_ns=0)

    def _summary(self, qp: int, trouble: Trouble) -> QpSummary:
        is_hit = bool(trouble.collided) and qp in self._hit
        span_ns = INTERVAL_S * SECOND_NS // (URGENT_PER_INTERVAL if is_hit else 1)
        links = [link for link in self._links[qp].tolist() if link >= 0]
        rivals = max((int(self._crossing[link]) for link in links if link in trouble.collided), default=0)
        rate_bps = _LINE_BPS / rivals if rivals else self._rng.uniform(5e9, 15e9)
        sent = round(rate_bps * span_ns / 8e9 / _PACKET_BYTES)
        lost = round(sent * _LOSS_RATIO * self._rng.uniform(0.8, 1.2)) if trouble.lossy in links else 0
        samples, hops = max(1, sent // 512), []
        for into, out in pairwise(links):
            is_queued = out in trouble.collided
            mean = self._rng.randrange(300_000, 400_000) if is_queued else self._rng.randrange(3000)
            deepest = mean + self._rng.randrange(8192)
            switch_id, port, _ = self.link(out)
            delays_ns = [600 + size * 8 * SECOND_NS // _LINE_BPS for size in (deepest, mean)]
            ingress_port = int(self.fabric.link_ports[into ^ 1])
            hop = HopSummary(switch_id, ingress_port, port, deepest, mean, *delays_ns, _LINE_BPS)
            hops.append(hop._replace(queued_samples=samples * is_queued))
        return QpSummary(
            self._key(qp),
            int(self._ports[qp]),
            first_ns=-span_ns,
            packets=sent - lost,
            requests=sent - lost,
            request_bytes=(sent - lost) * _PACKET_BYTES,
            psn_advance=sent,
            lost=lost,
            gaps=lost,
            samples=samples,
            hop_format="ifa",
            hops=tuple(hops),
            sending_bps=rate_bps,
        )
