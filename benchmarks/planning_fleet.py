"""What agents would send about a fully loaded Clos fabric: one line-rate QP out of and into each NIC."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hopsteer_proto.columns import to_columns
from hopsteer_proto.plan_messages import offer_to_message, plan_from_message
from hopsteer_proto.plans import MAX_MAPS_PER_OFFER, MAX_OFFERED_PATHS, Offer, OfferedQp
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import HopSummary, Link, Path, QpKey, QpSummary

REPORT_INTERVAL_NS = 500 * MS_NS

_LINE_BPS = 400e9
_PACKET_BYTES = 4096
_QUEUE_BYTES = 400_000
# A link's number is its switch times this, plus its port.
_PORTS = 256
_ALL = slice(None)

Numbers = NDArray[np.int64]


class Clos(NamedTuple):
    """Non-blocking: each switch below the top has `width` ports down and as many up."""

    tiers: int
    nics: int
    width: int

    def paths(self, src: int, dst: int, rng: np.random.Generator) -> Numbers:
        """In no order, as probes find them. Where there are more than an agent may offer, a random draw."""
        width, leaves = self.width, self.nics // self.width
        src_leaf, (dst_leaf, dst_port) = src // width, divmod(dst, width)
        last = dst_leaf * _PORTS + dst_port
        if src_leaf == dst_leaf:
            return np.array([[last]])
        pod_leaves = leaves if self.tiers == 2 else width
        src_pod, (dst_pod, down) = src_leaf // pod_leaves, divmod(dst_leaf, pod_leaves)
        ways = rng.permutation(width if src_pod == dst_pod else width * width)[:MAX_OFFERED_PATHS]
        core, spine = divmod(ways, width)
        hops = [src_leaf * _PORTS + width + spine]
        if src_pod != dst_pod:
            hops.append((leaves + src_pod * width + spine) * _PORTS + width + core)
            hops.append((2 * leaves + ways) * _PORTS + dst_pod)
        hops.append((leaves + dst_pod * width + spine) * _PORTS + down)
        return np.column_stack([*hops, np.full(len(ways), last)])


class Fleet:
    """Each QP starts on a random path, as under ECMP, and runs at its max-min fair rate."""

    def __init__(self, clos: Clos, *, qps_per_agent: int, seed: int) -> None:
        self._rng = rng = np.random.default_rng(seed)
        peers = rng.permutation(clos.nics).tolist()
        self.qps = [QpKey(_address(src), _address(dst), 1) for src, dst in enumerate(peers)]
        self.choices = [clos.paths(src, dst, rng) for src, dst in enumerate(peers)]
        self.agents = {
            f"host{first // qps_per_agent}": range(first, first + qps_per_agent)
            for first in range(0, clos.nics, qps_per_agent)
        }
        self.taken = [paths[rng.integers(len(paths))].tolist() for paths in self.choices]
        count = max(int(paths.max()) for paths in self.choices) + 1
        self._links = [Link(*divmod(number, _PORTS)) for number in range(count)]
        self._senders = np.argsort(peers).tolist()
        self._indexes = {qp: index for index, qp in enumerate(self.qps)}
        self._epochs = dict.fromkeys(self.agents, 0)
        self._offered: dict[str, list[OfferedQp]] = {}
        self._share_links()

    def rehash(self, share: float) -> None:
        for index in self._rng.choice(len(self.qps), round(share * len(self.qps)), replace=False).tolist():
            self.taken[index] = self._rng.choice(self.choices[index]).tolist()
        self._share_links()

    def first_offers(self, agent: str) -> Iterator[pb.Offer]:
        """Those that bring the path maps."""
        indexes = self.agents[agent]
        for first in range(0, len(indexes), MAX_MAPS_PER_OFFER):
            yield self.offer(agent, indexes[first : first + MAX_MAPS_PER_OFFER])

    def offer(self, agent: str, mapped: Iterable[int] = ()) -> pb.Offer:
        offered = [
            OfferedQp(self.qps[index], "job", self._path(self.taken[index]), self._shares[index] < 1)
            for index in self.agents[agent]
        ]
        is_same, self._offered[agent] = offered == self._offered.get(agent), offered
        maps = {self.qps[i][:2]: list(map(self._path, self.choices[i].tolist())) for i in mapped}
        return offer_to_message(
            Offer(
                sequence=1,
                plan_epoch=self._epochs[agent],
                queue_pairs=None if is_same else offered,
                path_maps=maps,
            )
        )

    def report(self, agent: str, part: slice = _ALL) -> pb.SummaryColumns:
        """As under IFA, no hop gives its speed, so the planner must work that out too."""
        return to_columns([self._summary(self._senders[index]) for index in self.agents[agent][part]])

    def follow(self, plans: dict[str, pb.Plan]) -> int:
        """Returns how many QPs moved."""
        moves = 0
        for agent, message in plans.items():
            self._epochs[agent] = message.epoch
            for qp, path, *_ in plan_from_message(message).assignments:
                numbers = [(link.switch_id or 0) * _PORTS + (link.egress_port or 0) for link in path]
                moves += numbers != self.taken[self._indexes[qp]]
                self.taken[self._indexes[qp]] = numbers
        self._share_links()
        return moves

    def _path(self, numbers: list[int]) -> Path:
        return tuple(map(self._links.__getitem__, numbers))

    def _share_links(self) -> None:
        """Raises all rates together, and stops each at the first link to fill, where it queues."""
        links = np.concatenate(self.taken)
        self.loads: list[int] = np.bincount(links, minlength=len(self._links)).tolist()
        qps = np.repeat(np.arange(len(self.taken)), list(map(len, self.taken)))
        shares, spare = np.zeros(len(self.taken)), np.ones(len(self.loads))
        bottlenecks = np.zeros(len(self.taken), dtype=np.int64)
        while len(links):
            levels = spare[links] / np.bincount(links)[links]
            is_full = levels <= levels.min() * (1 + 1e-9)
            shares[qps[is_full]], bottlenecks[qps[is_full]] = levels.min(), links[is_full]
            is_done = shares[qps] > 0
            np.subtract.at(spare, links[is_done], levels.min())
            links, qps = links[~is_done], qps[~is_done]
        self._shares, self._bottlenecks = shares.tolist(), bottlenecks.tolist()

    def _summary(self, index: int) -> QpSummary:
        rate_bps = _LINE_BPS * self._shares[index]
        queued = self._bottlenecks[index] if self._shares[index] < 1 else None
        packets = round(rate_bps * REPORT_INTERVAL_NS / 8e9 / _PACKET_BYTES)
        queues = [(self._links[link], _QUEUE_BYTES * (link == queued)) for link in self.taken[index]]
        return QpSummary(
            self.qps[index],
            50_000,
            last_ns=REPORT_INTERVAL_NS,
            packets=packets,
            requests=packets,
            request_bytes=packets * _PACKET_BYTES,
            psn_advance=packets,
            lost=0,
            samples=packets // 1000,
            hops=tuple(HopSummary(link.switch_id, 0, link.egress_port, size, size) for link, size in queues),
            sending_bps=rate_bps,
        )


def _address(nic: int) -> str:
    return f"10.0.{nic >> 8}.{nic & 255}"
