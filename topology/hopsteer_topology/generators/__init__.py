"""Fabrics made from a few counts. A new kind is a `Shape` and a member of `AnyShape`."""

from hopsteer_topology.generators.clos import DualPlane, FatTree, LeafSpine, StarMesh
from hopsteer_topology.generators.direct import Dragonfly, DragonflyPlus, Torus

AnyShape = LeafSpine | FatTree | StarMesh | DualPlane | Dragonfly | DragonflyPlus | Torus

__all__ = ["AnyShape", "Dragonfly", "DragonflyPlus", "DualPlane", "FatTree", "LeafSpine", "StarMesh", "Torus"]
