"""Fabrics in tiers: leaves, spines and cores."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from hopsteer_topology.fabric import Fabric, Ints, TopologyError
from hopsteer_topology.generators.shape import Cabling, Count, Gbps, Shape

_Ratio = Annotated[float, Field(ge=1, le=1024)]
_CORE_PORTS = 128


class _Leaves(Shape):
    hosts_per_leaf: Count
    rail_optimised: bool = False

    def _cable_hosts(self, pods: int, leaves_per_pod: int, key: str) -> tuple[Cabling, Ints]:
        rails = self.nics_per_host if self.rail_optimised else 1
        if leaves_per_pod % rails:
            raise TopologyError(
                f"{key} is {leaves_per_pod}, but with rail_optimised each group of hosts needs"
                f" a leaf for each of its {rails} NICs; use a multiple of {rails}"
            )
        cabling = Cabling(self, pods * leaves_per_pod // rails, self.hosts_per_leaf)
        leaves = cabling.add_switches("leaf", pods, leaves_per_pod)
        cabling.join(cabling.nics, leaves.reshape(-1, 1, rails))
        return cabling, leaves


class LeafSpine(_Leaves):
    kind: Literal["leaf-spine"] = "leaf-spine"
    leaves: Count
    spines: Count

    def build(self) -> Fabric:
        cabling, leaves = self._cable_hosts(1, self.leaves, "leaves")
        cabling.join(leaves.reshape(-1, 1), cabling.add_switches("spine", self.spines))
        return cabling.finish()


class FatTree(_Leaves):
    kind: Literal["fat-tree"] = "fat-tree"
    pods: Count
    leaves_per_pod: Count
    spines_per_pod: Count
    oversubscription: _Ratio = 1

    def build(self) -> Fabric:
        cabling, leaves = self._cable_hosts(self.pods, self.leaves_per_pod, "leaves_per_pod")
        spines = cabling.add_switches("spine", self.pods, self.spines_per_pod)
        cabling.join(leaves[:, :, None], spines[:, None, :])
        cores = cabling.add_switches(
            "core", self.spines_per_pod, _uplinks(self.leaves_per_pod, self.oversubscription)
        )
        cabling.join(spines[:, :, None], cores)
        return cabling.finish()


class StarMesh(Shape):
    """After Tencent's: a block has a leaf per rail, a pod's spines join one rail, and cores join them all."""

    kind: Literal["star-mesh"] = "star-mesh"
    pods: Count = 1
    blocks_per_pod: int = Field(ge=1, le=64)
    gpus_per_block: Count = 1024
    oversubscription: _Ratio = 1
    nics_per_host: int = Field(default=8, ge=1, le=64)
    link_gbps: Gbps = 400

    def build(self) -> Fabric:
        rails = self.nics_per_host
        hosts, left_over = divmod(self.gpus_per_block, rails)
        if left_over:
            raise TopologyError(
                f"gpus_per_block is {self.gpus_per_block}, which is no multiple of {rails} NICs"
            )
        cabling = Cabling(self, self.pods, self.blocks_per_pod, hosts)
        leaves = cabling.add_switches("leaf", self.pods, self.blocks_per_pod, rails)
        spines = cabling.add_switches("spine", self.pods, rails, hosts)
        cabling.join(cabling.nics, leaves[:, :, None, :])
        cabling.join(leaves[..., None], spines[:, None])
        _add_cores(cabling, spines.reshape(-1, hosts), _uplinks(self.blocks_per_pod, self.oversubscription))
        return cabling.finish()


class DualPlane(Shape):
    """After Alibaba's HPN: each NIC has a port on a leaf in each of two planes, which never meet."""

    kind: Literal["dual-plane"] = "dual-plane"
    pods: Count = 1
    segments_per_pod: Count = 15
    hosts_per_segment: Count = 128
    spines_per_plane: Count = 60
    oversubscription: _Ratio = 15
    nics_per_host: int = Field(default=8, ge=1, le=64)
    link_gbps: Gbps = 200
    uplink_gbps: Gbps | None = 400

    def build(self) -> Fabric:
        cabling = Cabling(self, self.pods, self.segments_per_pod, self.hosts_per_segment)
        leaves = cabling.add_switches("leaf", self.pods, self.segments_per_pod, self.nics_per_host, 2)
        spines = cabling.add_switches("spine", self.pods, 2, self.spines_per_plane)
        cabling.join(cabling.nics[..., None], leaves[:, :, None])
        cabling.join(leaves[..., None], spines[:, None, None])
        if self.pods > 1:
            uplinks = _uplinks(self.segments_per_pod * self.nics_per_host, self.oversubscription)
            _add_cores(cabling, spines.reshape(self.pods, -1), uplinks)
        return cabling.finish()


def _uplinks(downlinks: int, oversubscription: float) -> int:
    uplinks = round(downlinks / oversubscription)
    if not uplinks or abs(uplinks * oversubscription / downlinks - 1) > 0.01:
        raise TopologyError(
            f"oversubscription is {oversubscription:g}, which leaves a spine with {downlinks} links down"
            f" and {downlinks / oversubscription:.3g} up; that must be a whole number"
        )
    return uplinks


def _add_cores(cabling: Cabling, spines: Ints, uplinks: int) -> None:
    """Each column of `spines` gets as few cores as have the ports, with parallel cables to each."""
    groups, columns = spines.shape
    fewest = min(uplinks, -(-groups * uplinks // _CORE_PORTS))
    count = next(count for count in range(fewest, uplinks + 1) if uplinks % count == 0)
    cores = cabling.add_switches("core", columns, count)
    cabling.join(spines[:, :, None], np.repeat(cores, uplinks // count, axis=1))
