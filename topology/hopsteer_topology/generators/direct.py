"""Fabrics with no top tier: Dragonfly, Dragonfly+ and torus."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from hopsteer_topology.fabric import MAX_CABLES, Fabric, Ints, TopologyError
from hopsteer_topology.generators.shape import Cabling, Count, Shape

# More than any switch has ports for, and few enough to pair off at once.
_Few = Annotated[int, Field(ge=1, le=1024)]


class Dragonfly(Shape):
    kind: Literal["dragonfly"] = "dragonfly"
    groups: _Few
    routers_per_group: _Few
    hosts_per_router: Count
    global_links_per_router: _Few

    def build(self) -> Fabric:
        cabling = Cabling(self, self.groups, self.routers_per_group, self.hosts_per_router)
        routers = cabling.add_switches("router", self.groups, self.routers_per_group)
        cabling.join(cabling.nics, routers[:, :, None, None])
        for first in range(self.routers_per_group - 1):
            cabling.join(routers[:, first, None], routers[:, first + 1 :])
        _join_groups(cabling, routers, self.global_links_per_router, "global_links_per_router")
        return cabling.finish()


class DragonflyPlus(Shape):
    """Each group is a leaf-spine, and its spines hold the global links."""

    kind: Literal["dragonfly-plus"] = "dragonfly-plus"
    groups: _Few
    leaves_per_group: Count
    spines_per_group: _Few
    hosts_per_leaf: Count
    global_links_per_spine: _Few

    def build(self) -> Fabric:
        cabling = Cabling(self, self.groups, self.leaves_per_group, self.hosts_per_leaf)
        leaves = cabling.add_switches("leaf", self.groups, self.leaves_per_group)
        spines = cabling.add_switches("spine", self.groups, self.spines_per_group)
        cabling.join(cabling.nics, leaves[:, :, None, None])
        cabling.join(leaves[:, :, None], spines[:, None, :])
        _join_groups(cabling, spines, self.global_links_per_spine, "global_links_per_spine")
        return cabling.finish()


class Torus(Shape):
    kind: Literal["torus"] = "torus"
    dimensions: list[Count] = Field(min_length=1, max_length=6)
    hosts_per_switch: Count = 1

    def build(self) -> Fabric:
        cabling = Cabling(self, *self.dimensions, self.hosts_per_switch)
        switches = cabling.add_switches("switch", *self.dimensions)
        cabling.join(cabling.nics, switches[..., None, None])
        for axis, size in enumerate(self.dimensions):
            if size > 1:
                cabling.join(switches, np.roll(switches, -1, axis))
        return cabling.finish()


def _join_groups(cabling: Cabling, switches: Ints, links_per_switch: int, key: str) -> None:
    """Every pair of groups gets the same number of cables. Ports left over stay empty."""
    groups, ports = len(switches), switches.shape[1] * links_per_switch
    if groups == 1:
        return
    cables_per_pair = ports // (groups - 1)
    if not cables_per_pair:
        raise TopologyError(f"{key} gives a group {ports} global links, too few to reach {groups - 1} others")
    if groups * ports > 2 * MAX_CABLES:
        raise TopologyError(f"{key} makes {groups * ports // 2:,} cables; the limit is {MAX_CABLES:,}")
    near, far = (side[:, None] for side in np.triu_indices(groups, 1))
    first_ports = np.arange(cables_per_pair) * (groups - 1)
    cabling.join(
        switches[near, (first_ports + far - 1) // links_per_switch],
        switches[far, (first_ports + near) // links_per_switch],
    )
