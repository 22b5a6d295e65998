"""Which hosts a workload runs on."""

import re

import numpy as np

from hopsteer_runtime.errors import BadInputError
from hopsteer_topology import Fabric
from hopsteer_topology.fabric import Ints

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)


def choose_hosts(fabric: Fabric, text: str | None, place: str) -> Ints:
    """Takes names, numbers and ranges such as "0-15, 32-63:2", and keeps their order."""
    count = len(fabric.hosts)
    hosts: list[int] = list(range(count)) if text is None else []
    for part in re.sub(r" ?([-:]) ?", r"\1", text or "").replace(",", " ").split():
        if match := _RANGE.fullmatch(part):
            first, last = int(match[1]), int(match[2] or match[1])
            if not first <= last < count:
                raise BadInputError(f"{place}.hosts: {part} is not within 0-{count - 1}, the fabric's hosts")
            hosts += range(first, last + 1, int(match[3] or 1))
        elif part in fabric.host_indexes:
            hosts.append(fabric.host_indexes[part])
        else:
            raise BadInputError(f"{place}.hosts: {part!r:.60} is no host's name, and no range such as 0-15")
        if len(hosts) > count:
            break
    if len(set(hosts)) < len(hosts):
        raise BadInputError(f"{place}.hosts: {fabric.hosts[np.bincount(hosts).argmax()]} is listed twice")
    if len(hosts) < 2:
        raise BadInputError(f"{place}: it needs two hosts or more, and has {len(hosts)}")
    return np.array(hosts, dtype=np.int64)


def nic_table(fabric: Fabric, hosts: Ints, place: str) -> Ints:
    """A row of NICs for each host."""
    counts = np.diff(fabric.first_nics)[hosts]
    if counts.min() != counts.max():
        raise BadInputError(
            f"{place}: its hosts have from {counts.min()} to {counts.max()} NICs, and must be alike"
        )
    return fabric.first_nics[hosts][:, None] + np.arange(counts[0])
