"""Ties telemetry's links to those of a file that lacks IDs or addresses."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from hopsteer_controller.cabling.cables import End
from hopsteer_controller.cabling.election import Switch
from hopsteer_controller.cabling.layout import Nodes
from hopsteer_controller.cabling.matching import Matching
from hopsteer_controller.cabling.ties import Ties
from hopsteer_controller.cabling.wires import Wire
from hopsteer_controller.link_names import LinkNames
from hopsteer_proto.nic_links import nic_end, nic_link
from hopsteer_proto.records import NamedLink


def tie(names: LinkNames, matching: Matching, wires: Sequence[Wire], hosts: Mapping[str, str]) -> Ties:
    """`hosts` has each known address's."""
    tying = _Tying(names, matching)
    alike: defaultdict[object, list[Wire]] = defaultdict(list)
    for wire in wires:
        key = wire[:3] if matching.has_a_port(wire) else (*matching.nodes_of(wire), wire.is_upward)
        alike[key].append(wire)
    for group in alike.values():
        tying.add(group)
    for address, host in hosts.items():
        tying.ties.addresses_of_hosts.setdefault(host, []).append(address)
    return tying.ties


class _Tying:
    def __init__(self, names: LinkNames, matching: Matching) -> None:
        self._names, self._matching, self._layout = names, matching, matching.layout
        self._is_cabled, name_of = names.fabric.is_cabled, names.fabric.device_name
        self.ties = Ties(switch_names={int(switch): name_of(node) for switch, node in matching.sure.items()})
        self._stand_ins = _stand_ins(matching.candidates)
        # The file's switch that each is, or in a hierarchy is a part of.
        self._devices = dict(self.ties.switch_names)
        self._labels = {switch: f"switch {switch}" for switch in matching.switches}
        if not self._is_cabled:
            lone = {
                int(switch): min(nodes) for switch, nodes in matching.candidates.items() if len(nodes) == 1
            }
            self._devices, uses = (
                {switch: name_of(node) for switch, node in lone.items()},
                Counter(lone.values()),
            )
            tiers = self._layout.tiers
            self._labels |= {s: name_of(node) for s, node in lone.items() if uses[node] == tiers[node] == 1}
        for switch, name in self.ties.switch_names.items():
            self._labels[switch] = name

    def add(self, wires: Sequence[Wire]) -> None:
        """The evidence cannot tell these wires apart."""
        first, sure = wires[0], self._matching.sure
        options = self._matching.options(first)
        is_exact = len(options) == len(wires) == 1 and all(
            end.is_nic or end.device in sure for end in first.ends
        )
        near = self._matching.nodes_of(first)[0]
        places = options or (self._ways_up(near) if near and first.is_upward else [])
        covered = places if not self._is_cabled else options if len(wires) >= len(options) else []
        for wire, index in zip(wires, self._deal(wires, places), strict=True):
            for way in self._note(wire, index, is_exact=is_exact):
                self.ties.covered.update(link ^ way for link in covered if wire is first)

    def _ways_up(self, nodes: Nodes) -> list[int]:
        layout = self._layout
        return [link for node in sorted(nodes) for link in layout.links_from[node] if layout.is_up(link)]

    def _deal(self, wires: Sequence[Wire], links: list[int]) -> Sequence[int | None]:
        """Gives each wire a link of its own while they last, so that faults add up as they really do."""
        if len(links) < 2:
            return [links[0] if links else None] * len(wires)
        layout = self._layout
        free: defaultdict[tuple[int | None, int | None], list[int]] = defaultdict(list)
        for link in reversed(links):
            source = layout.sources[link]
            free[None if source < layout.nic_count else source, layout.targets[link]].append(link)
        wanted = [free[self._stand_ins.get(w.near.device), self._stand_ins.get(w.far.device)] for w in wires]
        dealt = [some.pop() if some else None for some in wanted]
        spare = [link for some in free.values() for link in some]
        return [link if link is not None else spare.pop() if spare else links[0] for link in dealt]

    def _note(self, wire: Wire, index: int | None, *, is_exact: bool) -> set[int]:
        """Returns the ways that the file does not state by itself."""
        ties, ways = self.ties, set()
        devices = [wire.host if end.is_nic else self._devices.get(int(end.device)) for end in wire.ends]
        for link, way in dict(wire.links()).items():
            if self._names.stated_index_of(link) is not None:
                continue
            ways.add(way)
            source, target = (wire.far, wire.near) if way else (wire.near, wire.far)
            nic = None if way else nic_end(link)
            if index is not None:
                ties.rough[link] = index ^ way
                if nic:
                    ties.rough.setdefault(nic_link(nic.address, None), index)
            if index is not None and is_exact:
                ties.exact[link], ties.link_names[link] = index ^ way, self._names.name_at(index ^ way)
                ties.seen_as.setdefault(index ^ way, link)
                # A finding names a NIC's link by the address alone.
                if nic and len(self._layout.links_from[self._layout.sources[index]]) == 1:
                    ties.exact[nic_link(nic.address, None)] = index
            else:
                port = nic.address if nic else "" if source.port is None else f"ID {source.port}"
                ties.link_names[link] = NamedLink(self._label(source, wire), self._label(target, wire), port)
            for device in {*devices}:
                if device:
                    ties.links_of_devices.setdefault(device, []).append(link)
        return ways

    def _label(self, end: End, wire: Wire) -> str:
        return wire.host or str(end.device) if end.is_nic else self._labels[end.device]


def _stand_ins(candidates: Mapping[Switch, Nodes]) -> dict[Switch, int]:
    """One candidate for each switch, and another for each of its twins. They are never shown."""
    free: dict[Nodes, list[int]] = {}
    stand_ins = {}
    for switch in sorted(candidates):
        if nodes := candidates[switch]:
            left = free[nodes] = free.get(nodes) or sorted(nodes, reverse=True)
            stand_ins[switch] = left.pop()
    return stand_ins
