"""A topology file's fabric in plain lists, which are far quicker than arrays to read an item at a time."""

from functools import cached_property
from itertools import pairwise

from hopsteer_controller.cabling.cables import End
from hopsteer_topology import Fabric
from hopsteer_topology.fabric import UNKNOWN_ID_BASE

Nodes = frozenset[int]


class Layout:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.nic_count = fabric.nic_count
        self.sources: list[int] = fabric.link_sources.tolist()
        self.targets: list[int] = fabric.link_targets.tolist()
        self.tiers: list[int] = fabric.tiers.tolist()
        self.gbps: list[float] = fabric.link_gbps.tolist()
        # The nodes of the switches whose IDs the file states, and of the others.
        self.stated: dict[int | str, int] = {
            switch_id: node
            for node, switch_id in enumerate(fabric.switch_ids.tolist(), self.nic_count)
            if switch_id < UNKNOWN_ID_BASE and fabric.is_cabled
        }
        self.unstated = frozenset(range(self.nic_count, fabric.node_count)).difference(self.stated.values())
        firsts = pairwise(fabric.first_nics.tolist())
        self.nics_of = {
            host: frozenset(range(*span)) for host, span in zip(fabric.hosts, firsts, strict=True)
        }

    @cached_property
    def links_from(self) -> list[list[int]]:
        links: list[list[int]] = [[] for _ in range(self.fabric.node_count)]
        for link, source in enumerate(self.sources):
            links[source].append(link)
        return links

    def link_at(self, end: End) -> int | None:
        """By the IDs that the file states."""
        is_stated = end.device in self.stated and end.port is not None
        return self.fabric.link_at(int(end.device), end.port or 0) if is_stated else None

    def is_up(self, link: int) -> bool:
        if not self.fabric.is_cabled:
            return link % 2 == 0
        return self.tiers[self.targets[link]] > self.tiers[self.sources[link]]

    def neighbours(self, nodes: Nodes) -> Nodes:
        """In a hierarchy, only their parents."""
        links = (link for node in nodes for link in self.links_from[node])
        return frozenset(self.targets[link] for link in links if self.fabric.is_cabled or self.is_up(link))
