"""An interface's statistics, as `ethtool -S` gives them, without that program or any capability."""

import ctypes
import errno
import fcntl
import mmap
import os
import re
import socket
import struct
from functools import lru_cache

from hopsteer_agent.host.meanings import is_wanted_of_ethtool

# From linux/sockios.h and linux/ethtool.h.
_SIOCETHTOOL = 0x8946
_GSTRINGS, _GSTATS = 0x1B, 0x1D
_STATISTICS_SET = 1
_NAME_BYTES = 32
# The kernel writes as many as the driver has at that moment, whatever room it was given. mlx5 with 256
# channels has about 20,000. Pages that it does not write cost nothing.
_ROOM_FOR = 1 << 18
_LINE = re.compile(r"^[ \t]*(\w+):[ \t]*([0-9]{1,20})[ \t\r]*$", re.MULTILINE | re.ASCII)


def parse_statistics(text: str) -> dict[str, int]:
    """Those with a meaning, from what `ethtool -S` printed."""
    return {name: int(value) for name, value in _LINE.findall(text) if is_wanted_of_ethtool(name)}


def read_statistics(interface: str) -> dict[str, int]:
    """Those with a meaning. It blocks, and raises OSError."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        names = _ask(sock, interface, (_GSTRINGS, _STATISTICS_SET, 0), _NAME_BYTES)
        values = memoryview(_ask(sock, interface, (_GSTATS, 0), 8)).cast("Q")
    if len(values) * _NAME_BYTES != len(names):
        raise OSError(errno.EAGAIN, "its counters changed while they were read")
    return {name: values[index] for name, index in _wanted(names).items()}


def _ask(sock: socket.socket, interface: str, header: tuple[int, ...], item_bytes: int) -> bytes:
    """The header's last word comes back as the number of items that follow it."""
    start = 4 * len(header)
    with mmap.mmap(-1, start + _ROOM_FOR * item_bytes, mmap.MAP_PRIVATE) as buffer:
        struct.pack_into(f"{len(header)}I", buffer, 0, *header)
        address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        fcntl.ioctl(sock, _SIOCETHTOOL, struct.pack("16sP16x", os.fsencode(interface), address))
        return buffer[start : start + struct.unpack_from("I", buffer, start - 4)[0] * item_bytes]


@lru_cache(maxsize=16)
def _wanted(names: bytes) -> dict[str, int]:
    texts = (name.partition(b"\0")[0].decode("latin-1") for (name,) in struct.iter_unpack("32s", names))
    return {name: index for index, name in enumerate(texts) if is_wanted_of_ethtool(name)}
