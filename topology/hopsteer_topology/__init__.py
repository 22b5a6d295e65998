"""The fabric graph, its file format, its generators and its routes."""

from hopsteer_topology.fabric import Fabric, TopologyError
from hopsteer_topology.file_format import format_topology, parse_topology

__all__ = ["Fabric", "TopologyError", "format_topology", "parse_topology"]
