"""Says which of a file's cables each wire may be, once the switches are elected."""

from collections.abc import Sequence

from hopsteer_controller.cabling.cables import End
from hopsteer_controller.cabling.election import Election
from hopsteer_controller.cabling.layout import Layout, Nodes
from hopsteer_controller.cabling.wires import Wire


class Matching(Election):
    def __init__(self, layout: Layout, wires: Sequence[Wire]) -> None:
        super().__init__(layout, wires)
        self._between: dict[tuple[Nodes, Nodes], list[int]] = {}

    def has_port(self, end: End) -> bool:
        """Whether it is known which of the file's ports this is, though the file may not cable that."""
        return end in self.numbered or (end.port is not None and end.device in self.layout.stated)

    def has_a_port(self, wire: Wire) -> bool:
        return self.has_port(wire.far) or self.has_port(wire.near)

    def link_at(self, end: End) -> int | None:
        """The file's link out of that port."""
        return self.numbered[end] if end in self.numbered else self.layout.link_at(end)

    def options(self, wire: Wire) -> list[int]:
        """The file's links, out of its near end, that the wire may be."""
        layout, (near, far) = self.layout, self.nodes_of(wire)
        at_ports = {
            None if (link := self.link_at(end)) is None else link ^ way
            for way, end in enumerate(wire.ends)
            if self.has_port(end)
        }
        if not at_ports:
            return self._links_between(near, far) if near and far else []
        link = at_ports.pop()
        if link is None or at_ports:
            return []
        is_near = self._may_be(wire.near, near, layout.sources[link])
        return [link] if is_near and self._may_be(wire.far, far, layout.targets[link]) else []

    def _may_be(self, end: End, nodes: Nodes | None, node: int) -> bool:
        if nodes is not None:
            return node in nodes
        return node < self.layout.nic_count if end.is_nic else node in self.layout.unstated

    def _links_between(self, near: Nodes, far: Nodes) -> list[int]:
        if (near, far) not in self._between:
            links = (link for node in sorted(near) for link in self.layout.links_from[node])
            self._between[near, far] = [link for link in links if self.layout.targets[link] in far]
        return self._between[near, far]
