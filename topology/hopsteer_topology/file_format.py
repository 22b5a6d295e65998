"""Hopsteer's own topology file. docs/topology.md describes it."""

import json
import socket
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from hopsteer_topology.fabric import Fabric, TopologyError

FORMAT = "hopsteer-topology"
VERSION = 1
MAX_FILE_BYTES = 512 * 1024 * 1024

_Key = TypeVar("_Key")
_DEFAULT_DELAY_US = 1.0


def format_topology(fabric: Fabric) -> Iterator[str]:
    """The file's lines. Each device and cable has its own, so that changes make short diffs."""
    yield f'{{"format": "{FORMAT}", "version": {VERSION},\n'
    yield from _list_lines("switches", _switch_entries(fabric), ",")
    yield from _list_lines("hosts", _host_entries(fabric), ",")
    yield from _list_lines("cables", _cable_entries(fabric), "}")


def _list_lines(key: str, entries: Iterable[object], ending: str) -> Iterator[str]:
    yield f' "{key}": ['
    for index, entry in enumerate(entries):
        yield f"{',' if index else ''}\n  {json.dumps(entry)}"
    yield f"\n ]{ending}\n"


def _switch_entries(fabric: Fabric) -> Iterator[object]:
    ports: dict[int, dict[str, int]] = {}
    for (switch, port), name in fabric.port_names.items():
        ports.setdefault(switch, {})[name] = port
    for switch, (name, switch_id) in enumerate(zip(fabric.switches, fabric.switch_ids.tolist(), strict=True)):
        yield {"name": name, "id": switch_id} | ({"ports": ports[switch]} if switch in ports else {})


def _host_entries(fabric: Fabric) -> Iterator[object]:
    for name in fabric.hosts:
        nics = {fabric.nic_names[nic]: fabric.nic_addresses[nic] for nic in fabric.nodes_named(name)}
        yield {"name": name, "nics": nics}


def _cable_entries(fabric: Fabric) -> Iterator[object]:
    ends = [
        (fabric.device_name(node), fabric.nic_names[node] if node < fabric.nic_count else port)
        for node, port in zip(fabric.link_sources.tolist(), fabric.link_ports.tolist(), strict=True)
    ]
    figures = zip(fabric.link_gbps[::2].tolist(), fabric.link_delays_us[::2].tolist(), strict=True)
    for cable, (gbps, delay_us) in enumerate(figures):
        entry = {"a": ends[2 * cable], "b": ends[2 * cable + 1], "gbps": int(gbps) if gbps % 1 == 0 else gbps}
        yield entry if delay_us == _DEFAULT_DELAY_US else entry | {"delay_us": delay_us}


def parse_topology(text: str) -> Fabric:
    # Building the schema takes longer than a small simulation, which never needs it.
    from hopsteer_topology.file_schema import check_document

    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise TopologyError(f"line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise TopologyError("nested too deeply to be a topology file") from None
    except ValueError as error:
        raise TopologyError(str(error).partition(";")[0]) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise TopologyError(f'not a Hopsteer topology file, which has "format": "{FORMAT}"')
    if document.get("version") != VERSION:
        raise TopologyError(f"version is {document.get('version')!r:.20}; this release reads {VERSION}")
    return _Reader(check_document(document)).fabric()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        seen: dict[str, int] = {}
        for key, _ in pairs:
            _claim(seen, key, 0, "the key")
    return table


def _claim(taken: dict[_Key, int], key: _Key, value: int, place: str) -> None:
    if key in taken:
        raise TopologyError(f"{place} {key!r:.80} is given twice")
    taken[key] = value


def _canonical(address: str, place: str) -> str:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.inet_ntop(family, socket.inet_pton(family, address.strip()))
    except (OSError, ValueError):
        raise TopologyError(f"{place}: {address!r:.60} is not an IP address") from None


class _Reader:
    def __init__(self, document: Any) -> None:
        self._document = document
        self._names: dict[str, int] = {}
        self._nics: dict[tuple[str, object], int] = {}
        self._switches: dict[str, int] = {}
        self._cabled_ports: dict[tuple[str, int], int] = {}

    def fabric(self) -> Fabric:
        nic_hosts, nic_addresses = self._read_hosts()
        port_names = self._read_switches()
        cables = self._document["cables"]
        ends = [end for index, cable in enumerate(cables) for end in self._read_cable(cable, index)]
        sources, ports = np.array(ends, dtype=np.int64).reshape(-1, 2).T
        return Fabric(
            hosts=[host["name"] for host in self._document["hosts"]],
            nic_hosts=np.array(nic_hosts, dtype=np.int64),
            nic_names=[str(name) for _, name in self._nics],
            nic_addresses=nic_addresses,
            switches=list(self._switches),
            switch_ids=np.array([switch["id"] for switch in self._document["switches"]], dtype=np.int64),
            link_ports=ports.copy(),
            link_sources=sources.copy(),
            link_gbps=np.repeat([float(cable["gbps"]) for cable in cables], 2),
            link_delays_us=np.repeat(
                [float(cable.get("delay_us", _DEFAULT_DELAY_US)) for cable in cables], 2
            ),
            port_names=port_names,
        )

    def _read_hosts(self) -> tuple[list[int], list[tuple[str, ...]]]:
        nic_hosts: list[int] = []
        nic_addresses: list[tuple[str, ...]] = []
        taken: dict[str, int] = {}
        for index, host in enumerate(self._document["hosts"]):
            _claim(self._names, host["name"], index, f"hosts[{index}]: the name")
            for name, addresses in host["nics"].items():
                self._nics[host["name"], name] = len(nic_hosts)
                nic_hosts.append(index)
                nic_addresses.append(tuple(_canonical(text, f"hosts[{index}]") for text in addresses))
                for address in nic_addresses[-1]:
                    _claim(taken, address, index, f"hosts[{index}]: the address")
        return nic_hosts, nic_addresses

    def _read_switches(self) -> dict[tuple[int, int], str]:
        port_names = {}
        ids: dict[int, int] = {}
        for index, switch in enumerate(self._document["switches"]):
            _claim(self._names, switch["name"], index, f"switches[{index}]: the name")
            _claim(ids, switch["id"], index, f"switches[{index}]: the id")
            self._switches[switch["name"]] = index
            port_ids: dict[int, int] = {}
            for name, port in switch.get("ports", {}).items():
                _claim(port_ids, port, index, f"switches[{index}]: the port ID")
                port_names[index, port] = name
        return port_names

    def _read_cable(self, cable: Any, index: int) -> list[tuple[int, int]]:
        ends = [self._read_end(cable[side], f"cables[{index}].{side}") for side in "ab"]
        if ends[0][0] == ends[1][0] or max(ends)[0] < len(self._nics):
            raise TopologyError(f"cables[{index}]: a cable joins a switch to a host or to another switch")
        return ends

    def _read_end(self, end: tuple[str, int | str], place: str) -> tuple[int, int]:
        device, port = end
        if (device, port) in self._nics:
            return self._nics[device, port], 0
        if device not in self._names:
            raise TopologyError(f"{place}: no host or switch is called {device!r:.80}")
        if device not in self._switches:
            raise TopologyError(f"{place}: {device} has no NIC called {port!r:.80}")
        switch = self._switches[device]
        port_id = self._document["switches"][switch].get("ports", {}).get(port, port)
        if not isinstance(port_id, int):
            raise TopologyError(f"{place}: {device} has no {port!r:.80} in its ports; give the port's ID")
        _claim(self._cabled_ports, (device, port_id), 0, f"{place}: the port")
        return len(self._nics) + switch, port_id
