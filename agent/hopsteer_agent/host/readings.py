"""One look at a port's counters. Every call here may block, since a driver asks its firmware."""

import errno
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hopsteer_agent.host import ethtool
from hopsteer_agent.host.devices import Port
from hopsteer_agent.host.files import names_in, read_bytes, text_of
from hopsteer_agent.host.meanings import is_wanted

# In a copy of a port's folder, this file may hold what `ethtool -S` printed.
SAVED_ETHTOOL = "ethtool.txt"

_FOLDERS = ("counters", "counters_ext", "hw_counters")
_CACHE_TIME = "lifespan"
_MOST_SAVED_BYTES = 1 << 22


class Reading(NamedTuple):
    """As the driver names and counts them, and an interface's as INTERFACE/NAME. `unreadable` says why."""

    time_ns: int
    values: dict[str, int]
    unreadable: dict[str, str]


def is_live(folder: Path) -> bool:
    """Whether it is this kernel's. A copy's interfaces are another host's, whatever their names."""
    with suppress(OSError):
        return folder.stat().st_dev == Path("/sys/class").stat().st_dev
    return False


def read_counters(port: Port, *, everything: bool = False) -> Reading:
    """Without `everything`, only those with a meaning, since each can cost a firmware command."""
    values, unreadable = {}, {}
    for name, outcome in (*_from_sysfs(port, everything=everything), *_from_ethtool(port)):
        if isinstance(outcome, int):
            values[name] = outcome
        else:
            unreadable[name] = outcome
    return Reading(time.monotonic_ns(), values, {k: why for k, why in unreadable.items() if k not in values})


def _from_sysfs(port: Port, *, everything: bool) -> Iterator[tuple[str, int | str]]:
    for folder in _FOLDERS:
        for name in names_in(port.folder / folder):
            if is_wanted(name) or (everything and name != _CACHE_TIME):
                yield name, _read_number(port.folder / folder / name)


def _read_number(path: Path) -> int | str:
    try:
        text = read_bytes(path).decode("utf-8-sig", errors="replace").strip()
    except OSError as error:
        return error.strerror or "it cannot be read"
    if re.fullmatch("[0-9]{1,20}", text) and int(text) < 1 << 64:
        return int(text)
    return f"it holds {text[:40]!r}" if text else "it is empty"


def _from_ethtool(port: Port) -> Iterator[tuple[str, int | str]]:
    if not is_live(port.folder):
        saved = ethtool.parse_statistics(text_of(port.folder / SAVED_ETHTOOL, _MOST_SAVED_BYTES) or "")
        yield from ((f"ethtool/{name}", value) for name, value in saved.items())
        return
    for interface in port.netdevs if port.is_roce else ():
        try:
            yield from ((f"{interface}/{k}", v) for k, v in ethtool.read_statistics(interface).items())
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                yield f"{interface}/*", error.strerror or "it cannot be read"
