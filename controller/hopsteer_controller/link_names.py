"""The names that a topology file gives to telemetry's IDs and addresses.

A file may lack the IDs. Such a link is *on paper*: it goes by the names of its ends, which mean the same
after any edit, until `ties` say which of telemetry's links it is. The diagnosis reasons only from what the
file *states*, so that neither a hierarchy nor a mistaken tie can make a finding.
"""

import math
import re
from array import array
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hopsteer_controller.cabling.ties import Ties
from hopsteer_proto.nic_links import nic_end, nic_link
from hopsteer_proto.records import NamedLink
from hopsteer_telemetry import Link
from hopsteer_topology import Fabric
from hopsteer_topology.fabric import UNKNOWN_ID_BASE


def switch_id_in(name: str) -> int | None:
    """A switch that no file names goes by its ID, as "switch 5", or as "switch-5" in a learned graph."""
    match = re.fullmatch(r"switch[ -](\d{1,19})", name, re.IGNORECASE | re.ASCII)
    return int(match[1]) if match else None


def read_topology(path: Path) -> Fabric:
    # A simulation of a generated fabric needs none of the readers.
    from hopsteer_controller.topology_files import load_topology

    return load_topology(path).fabric


class LinkNames:
    """`ties` is replaced, and never changed, as more is learned."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.ties = Ties()

    @cached_property
    def has_ids(self) -> bool:
        """Whether the file says what telemetry calls each of its switches and ports."""
        return self.fabric.is_cabled and bool((self.fabric.switch_ids < UNKNOWN_ID_BASE).all())

    @cached_property
    def is_whole(self) -> bool:
        """Whether it has each NIC's address too, so that nothing is left to tie."""
        return self.has_ids and all(self.fabric.nic_addresses)

    def of(self, suspect: Link | str) -> NamedLink | None:
        """An address stands for the link out of its NIC."""
        link = nic_link(suspect, None) if isinstance(suspect, str) else suspect
        index = self.index_of(link)
        return self.ties.link_names.get(link) if index is None else self.name_at(index)

    def partial_name(self, link: Link) -> str | None:
        """For a switch's link that is not tied to one cable, but has an end that the file names."""
        named = self.ties.link_names.get(link)
        if named is None or link.switch_id is None or link in self.ties.exact:
            return None
        is_named = any(self.fabric.nodes_named(end) for end in (named.source, named.target))
        return f"{named} ({link})" if is_named else None

    def name_at(self, index: int) -> NamedLink:
        (sources, targets, _), devices = self._link_columns, self._device_names
        return NamedLink(devices[sources[index]], devices[targets[index]], self.port_name(index))

    def source_at(self, index: int) -> int:
        return self._link_columns[0][index]

    def port_name(self, index: int) -> str:
        """It is empty where the file gives none."""
        fabric, (sources, _, ports) = self.fabric, self._link_columns
        switch = sources[index] - fabric.nic_count
        if not fabric.is_cabled:
            return ""
        if switch < 0:
            return fabric.nic_names[sources[index]]
        return fabric.port_names.get(
            (switch, ports[index]), str(ports[index]) if self._is_stated[index] else ""
        )

    def speed_bps(self, link: Link) -> float | None:
        index = self.stated_index_of(link)
        gbps = math.nan if index is None else float(self.fabric.link_gbps[index])
        return None if math.isnan(gbps) else gbps * 1e9

    def index_of(self, link: Link) -> int | None:
        """The fabric's number for a link."""
        index = self.stated_index_of(link)
        return self.ties.exact.get(link) if index is None else index

    def rough_index_of(self, link: Link) -> int | None:
        """Where the cable is in doubt, it is one that joins the same domains in the same direction."""
        index = self.stated_index_of(link)
        return self.ties.rough.get(link) if index is None else index

    def stated_index_of(self, link: Link) -> int | None:
        """By the file's word alone."""
        fabric = self.fabric
        if link.switch_id is not None and link.egress_port is not None:
            is_stated = fabric.is_cabled and link.switch_id < UNKNOWN_ID_BASE
            return fabric.link_at(link.switch_id, link.egress_port) if is_stated else None
        if (end := nic_end(link)) is None or not fabric.is_cabled:
            return self._paper_indexes.get(link)
        nic = fabric.nic_at(end.address)
        nics = fabric.nodes_named(end.address) if nic is None else [nic]
        indexes = [index for nic in nics for index in fabric.links_from(nic).tolist()]
        if end.switch_id is not None:
            indexes = [
                index for index in indexes if self._switch_ids[fabric.link_targets[index]] == end.switch_id
            ]
        return indexes[0] if len(indexes) == 1 else None

    def link_at(self, index: int) -> Link:
        """The reverse of `index_of`."""
        return self.ties.seen_as.get(index) or self.written_link_at(index)

    def written_link_at(self, index: int) -> Link:
        """The reverse of `stated_index_of`. A NIC goes by its first address, or else as HOST/NIC."""
        if paper := self._papers.get(index):
            return paper
        fabric, (sources, targets, ports) = self.fabric, self._link_columns
        if (source := sources[index]) >= fabric.nic_count:
            return Link(self._switch_ids[source], ports[index])
        name = f"{self._device_names[source]}/{fabric.nic_names[source]}"
        return nic_link(next(iter(fabric.nic_addresses[source]), name), self._switch_ids[targets[index]])

    def is_on_paper(self, link: Link) -> bool:
        return link in self._paper_indexes

    def is_untied(self, link: Link) -> bool:
        """Whether it is on paper still."""
        return self.is_on_paper(link) and self._paper_indexes[link] not in self.ties.seen_as

    def all_links(self) -> list[Link]:
        return [self.written_link_at(index) for index in range(self.fabric.link_count)]

    def reverse_of(self, link: Link) -> Link | None:
        index = self.stated_index_of(link)
        return None if index is None or not self._is_stated[index ^ 1] else self.written_link_at(index ^ 1)

    def links_from_nic(self, address: str) -> list[Link]:
        """It gives none unless the file states them all."""
        nic = self.fabric.nic_at(address)
        if nic is None or not self._is_stated[links := self.fabric.links_from(nic)].all():
            return []
        return [
            nic_link(address, self._switch_ids[node]) for node in self.fabric.link_targets[links].tolist()
        ]

    def parallel_to(self, link: Link) -> list[Link]:
        """The stated links up out of its switch, or down into the next. A link within a tier has none."""
        index, fabric, tiers = self.stated_index_of(link), self.fabric, self.fabric.tiers
        if index is None or tiers[fabric.link_sources[index]] == tiers[fabric.link_targets[index]]:
            return []
        way_back = int(tiers[fabric.link_sources[index]] > tiers[fabric.link_targets[index]])
        lower = int(fabric.link_sources[index ^ way_back])
        out = fabric.links_from(lower)
        parallel = out[tiers[fabric.link_targets[out]] > tiers[lower]] ^ way_back
        return list(map(self.written_link_at, parallel[self._is_stated[parallel]].tolist()))

    def switch_name(self, switch_id: int) -> str | None:
        node = self.fabric.switch_with_id(switch_id) if switch_id < UNKNOWN_ID_BASE else None
        return self.ties.switch_names.get(switch_id) if node is None else self.fabric.device_name(node)

    def host_at(self, address: str) -> str | None:
        """By the file's word alone, since an agent's right to an address rests on it."""
        nic = self.fabric.nic_at(address)
        return None if nic is None else self.fabric.device_name(nic)

    @cached_property
    def _switch_ids(self) -> list[int | None]:
        return [*[None] * self.fabric.nic_count, *self.fabric.switch_ids.tolist()]

    @cached_property
    def _device_names(self) -> list[str]:
        return [*(self.fabric.hosts[host] for host in self.fabric.nic_hosts.tolist()), *self.fabric.switches]

    @cached_property
    def _link_columns(self) -> "tuple[array[int], ...]":
        """Sources, targets and ports. One item of a numpy array takes five times as long to read."""
        columns = (self.fabric.link_sources, self.fabric.link_targets, self.fabric.link_ports)
        return tuple(array("q", column.astype(np.int64).tobytes()) for column in columns)

    @cached_property
    def _is_stated(self) -> NDArray[np.bool_]:
        """A link is named by the switch that feeds it, or if a NIC does, by the one that it leads to."""
        fabric = self.fabric
        has_id = np.concatenate([np.zeros(fabric.nic_count, np.bool_), fabric.switch_ids < UNKNOWN_ID_BASE])
        namers = np.where(fabric.link_sources < fabric.nic_count, fabric.link_targets, fabric.link_sources)
        return np.asarray(has_id[namers] & fabric.is_cabled)

    @cached_property
    def _papers(self) -> dict[int, Link]:
        def end(index: int) -> str:
            device, port = self.fabric.device_name(self.fabric.link_sources[index]), self.port_name(index)
            return f"{device}:{port}" if port else device

        indexes = np.flatnonzero(~self._is_stated).tolist()
        texts = [f"{end(index)} -> {end(index ^ 1)}" for index in indexes]
        uses, ordinals, papers = Counter(texts), Counter[str](), {}
        for index, text in zip(indexes, texts, strict=True):
            ordinals[text] += 1
            papers[index] = Link(None, None, f"{text} (cable {ordinals[text]})" if uses[text] > 1 else text)
        return papers

    @cached_property
    def _paper_indexes(self) -> dict[Link, int]:
        return {link: index for index, link in self._papers.items()}
