"""Makes a fabric of the wires that telemetry has crossed."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from sys import intern
from typing import NamedTuple

import numpy as np

from hopsteer_controller.cabling.cables import End
from hopsteer_controller.cabling.wires import Wire
from hopsteer_proto.nic_links import nic_end, nic_link
from hopsteer_telemetry import Link
from hopsteer_topology import Fabric
from hopsteer_topology.domains import Domains
from hopsteer_topology.fabric import UNKNOWN_ID_BASE, Ints

_PORT_BITS = 32


@dataclass(frozen=True, eq=False)
class Indexes:
    """The learned fabric's number for each of telemetry's links. `unstated` are those that its IDs miss."""

    fabric: Fabric
    unstated: dict[Link, int]

    def get(self, link: Link) -> int | None:
        if link in self.unstated:
            return self.unstated[link]
        fabric, (switch_id, port, _) = self.fabric, link
        if switch_id is not None:
            return None if port is None or switch_id >= UNKNOWN_ID_BASE else fabric.link_at(switch_id, port)
        if (end := nic_end(link)) is None or (nic := fabric.nic_at(end.address)) is None:
            return None
        index = int(fabric.links_from(nic)[-1])
        leaf_id = fabric.switch_ids[fabric.link_targets[index] - fabric.nic_count]
        return index if end.switch_id in (None, leaf_id) else None

    def of_ports(self, switch_ids: Ints, ports: Ints) -> Ints:
        """Many at once. Where it gives -1, `get` may yet find one."""
        ids, keys, links = self._by_port
        if not len(links):
            return np.full(len(ports), -1)
        switches = ids.searchsorted(switch_ids)
        wanted = switches << _PORT_BITS | ports
        at = keys.searchsorted(wanted)
        is_found = (ids.take(switches, mode="clip") == switch_ids) & (keys.take(at, mode="clip") == wanted)
        return np.where(is_found & (switch_ids < UNKNOWN_ID_BASE), links.take(at, mode="clip"), -1)

    @cached_property
    def _by_port(self) -> tuple[Ints, Ints, Ints]:
        fabric = self.fabric
        ids, ranks = np.unique(fabric.switch_ids, return_inverse=True)
        links = np.flatnonzero(fabric.link_sources >= fabric.nic_count)
        keys = ranks[fabric.link_sources[links] - fabric.nic_count] << _PORT_BITS | fabric.link_ports[links]
        order = np.argsort(keys, kind="stable")
        return ids, keys[order], links[order]


class Learned(NamedTuple):
    fabric: Fabric
    indexes: Indexes


def learn(
    wires: Sequence[Wire], hosts: Collection[str], name_of: Callable[[int], str | None] = lambda _: None
) -> Learned | None:
    """Any of `hosts` that no wire reaches is left uncabled. It gives `None` if that is all of them.

    A NIC of no known host is left out, since a scheduler could do nothing with it. So is a leaf with only
    such NICs, which would pass for a core.
    """
    leaves = {wire.far.device for wire in wires if wire.host}
    if not leaves:
        return None
    unused = {wire.far.device for wire in wires if wire.near.is_nic} - leaves
    wires = [
        wire
        for wire in wires
        if wire.host or not (wire.near.is_nic or wire.near.device in unused or wire.far.device in unused)
    ]
    host_names = sorted({*hosts, *(wire.host for wire in wires if wire.host)}, key=lambda n: (len(n), n))
    nics = _nics_of(host_names, wires)
    switch_ids = sorted({int(end.device) for end in _ends_of(wires) if not end.is_nic})
    nodes: dict[int | str, int] = {address: at for at, nic in enumerate(nics) for address in nic.addresses}
    nodes |= {switch_id: node for node, switch_id in enumerate(switch_ids, len(nics))}
    sources = np.fromiter((nodes[end.device] for end in _ends_of(wires)), np.int64)
    ports = np.fromiter((-1 if end.port is None else end.port for end in _ends_of(wires)), np.int64)
    vague_nodes = _vague_switches(sources, ports, nic_count=len(nics))
    vague = {switch_ids[node - len(nics)] for node in vague_nodes.tolist()}
    fabric = Fabric(
        hosts=host_names,
        nic_hosts=np.array([nic.host for nic in nics], dtype=np.int64),
        nic_names=[intern(f"nic{nic.number}") for nic in nics],
        nic_addresses=[tuple(nic.addresses) for nic in nics],
        switches=[_unused(name_of(each) or f"switch-{each}", hosts) for each in switch_ids],
        switch_ids=np.array(
            [UNKNOWN_ID_BASE + at if each in vague else each for at, each in enumerate(switch_ids)], np.int64
        ),
        link_ports=np.where(np.isin(sources, vague_nodes), np.arange(len(ports)), np.maximum(ports, 0)),
        link_sources=sources,
        link_gbps=np.repeat([(wire.speed_bps or math.nan) / 1e9 for wire in wires], 2),
        link_delays_us=np.ones(len(sources)),
        is_joined_above=True,
    )
    cable_counts = np.bincount(fabric.link_sources).tolist()
    unstated = {
        link: 2 * cable + way
        for cable, wire in enumerate(wires)
        if wire.near.device in vague
        or wire.far.device in vague
        or (wire.host and cable_counts[nodes[wire.near.device]] > 1)
        for link, way in (*wire.links(), *((nic_link(address, None), 0) for address in wire.addresses))
    }
    return Learned(fabric, Indexes(fabric, unstated))


def _ends_of(wires: Iterable[Wire]) -> Iterator[End]:
    return (end for wire in wires for end in wire.ends)


def _vague_switches(sources: Ints, ports: Ints, *, nic_count: int) -> Ints:
    """A fabric has a switch's ID only along with a number, and a different one, for each cable's port."""
    order = np.lexsort((ports, sources))
    sources, ports = sources[order], ports[order]
    is_repeat = (np.diff(sources, prepend=-1) == 0) & (np.diff(ports, prepend=-1) == 0)
    return np.unique(sources[(sources >= nic_count) & (is_repeat | (ports < 0))])


def is_same(one: Fabric, other: Fabric) -> bool:
    return all(
        getattr(one, name) == getattr(other, name) for name in ("hosts", "switches", "nic_addresses")
    ) and all(
        np.array_equal(getattr(one, name), getattr(other, name), equal_nan=True)
        for name in ("nic_hosts", "switch_ids", "link_ports", "link_sources", "link_gbps")
    )


def domains_of(fabric: Fabric, earlier_names: Collection[str]) -> Domains:
    """A domain keeps its name when it is found to have an earlier switch, since the name is a label."""
    domains = Domains(fabric)
    records = iter(domains.records())
    for level in domains.levels:
        for index, record in zip(range(len(level.names)), records, strict=False):
            level.names[index] = next((s for s in record.switches if s in earlier_names), record.name)
    return domains


class _Nic(NamedTuple):
    host: int
    number: int
    addresses: list[str]


def _nics_of(hosts: Sequence[str], wires: Iterable[Wire]) -> list[_Nic]:
    """Wires that share an address are one NIC's ports."""
    by_host: dict[str, list[list[str]]] = {host: [] for host in hosts}
    by_address: dict[str, list[str]] = {}
    for wire in wires:
        if wire.host:
            nic = next((by_address[a] for a in wire.addresses if a in by_address), [])
            if not nic:
                by_host[wire.host].append(nic)
            nic += [address for address in wire.addresses if address not in by_address]
            by_address |= dict.fromkeys(nic, nic)
    return [
        _Nic(host, number, addresses)
        for host, nics in enumerate(by_host.values())
        for number, addresses in enumerate(nics or [[]])
    ]


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "x"
    return name
