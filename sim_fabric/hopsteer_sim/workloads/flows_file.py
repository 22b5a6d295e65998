"""Flows listed in a CSV file."""

from pathlib import Path

import numpy as np

from hopsteer_runtime.csvfile import Row, read_rows
from hopsteer_runtime.errors import BadInputError
from hopsteer_sim.engines._engine import MAX_QUEUE_PAIRS
from hopsteer_sim.scenario.workloads import DAY_MS, MAX_BYTES
from hopsteer_sim.workloads.patterns import Pattern
from hopsteer_topology import Fabric
from hopsteer_topology.collectives import Transfers

_SPINES = ("spine", "ack_spine")


def read_flows(path: Path, fabric: Fabric) -> Pattern:
    flows: list[tuple[int, int, int, int]] = []
    pins = {}
    for row in read_rows(path, required=("src", "dst", "bytes"), optional=("start", *_SPINES)):
        src, dst = _nic(row, "src", fabric), _nic(row, "dst", fabric)
        if src == dst:
            raise row.error("src and dst are the same")
        if len(flows) == MAX_QUEUE_PAIRS:
            raise row.error(f"the limit is {MAX_QUEUE_PAIRS:,} flows")
        spine, ack_spine = (_spine(row, column, fabric) for column in _SPINES)
        if spine is not None or ack_spine is not None:
            pins[len(flows)] = (spine, ack_spine, row.place)
        start_ns = round(1000 * row.number("start", 0, 1000 * DAY_MS))
        flows.append((src, dst, row.whole_number("bytes", 1, MAX_BYTES), start_ns))
    if not flows:
        raise BadInputError(f"{path}: it lists no flows")
    *transfers, offsets_ns = np.array(flows, dtype=np.int64).T
    return Pattern(Transfers(*transfers), offsets_ns, pins=pins)


def _nic(row: Row, column: str, fabric: Fabric) -> int:
    """A host's number or name means its first NIC."""
    text = row.cells[column]
    if (nodes := fabric.nodes_named(text)) and nodes[0] < fabric.nic_count and not text.isdecimal():
        return nodes[0]
    if text[0].isalpha():
        raise row.error(f"{column} is {text!r:.60}, and the fabric has no such host")
    return int(fabric.first_nics[row.whole_number(column, 0, len(fabric.hosts) - 1)])


def _spine(row: Row, column: str, fabric: Fabric) -> int | None:
    text = row.cells.get(column, "")
    if text in ("", "-1", "-"):
        return None
    name = text if text[0].isalpha() else f"spine{row.whole_number(column, 0, 1 << 20)}"
    nodes = fabric.nodes_named(name)
    if not nodes or nodes[0] < fabric.nic_count:
        raise row.error(f"{column} is {text!r:.60}, and the fabric has no switch called {name:.60}")
    return nodes[0]
