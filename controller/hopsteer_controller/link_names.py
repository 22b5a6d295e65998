"""The names that a topology file gives to telemetry's IDs and addresses."""

from dataclasses import replace
from pathlib import Path

from hopsteer_proto.records import Finding, NamedLink
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.textfile import read_text
from hopsteer_telemetry import Link
from hopsteer_topology import Fabric, TopologyError, parse_topology
from hopsteer_topology.file_format import MAX_FILE_BYTES


def read_topology(path: Path) -> Fabric:
    try:
        return parse_topology(read_text(path, max_bytes=MAX_FILE_BYTES))
    except TopologyError as error:
        raise BadInputError(f"{path}: {error}") from None


class LinkNames:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric

    def of(self, suspect: Link | str) -> NamedLink | None:
        """An address stands for the link out of its NIC."""
        link = self._find(suspect)
        return (
            None if link is None else NamedLink(*self._fabric.link_ends(link), self._fabric.port_name(link))
        )

    def speed_bps(self, seen: Link) -> float | None:
        link = self._find(seen)
        return None if link is None else float(self._fabric.link_gbps[link]) * 1e9

    def _find(self, suspect: Link | str) -> int | None:
        if isinstance(suspect, str):
            nic = self._fabric.nic_at(suspect)
            links = [] if nic is None else self._fabric.links_from(nic).tolist()
            return links[0] if len(links) == 1 else None
        if suspect.switch_id is None or suspect.egress_port is None:
            return None
        return self._fabric.link_at(suspect.switch_id, suspect.egress_port)

    def added_to(self, finding: Finding) -> Finding:
        return replace(finding, link_names=(*map(self.of, finding.links), *map(self.of, finding.host_links)))
