"""Reads of sysfs and procfs, where any file may be absent, refused or gone a moment later."""

import os
import re
from pathlib import Path

_PAGE_BYTES = 4096


def read_bytes(path: Path, most: int = _PAGE_BYTES) -> bytes:
    """Raises OSError. It does not wait for a writer if a copied tree holds a pipe."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        data = b""
        while len(data) < most and (more := os.read(descriptor, most - len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def text_of(path: Path, most: int = _PAGE_BYTES) -> str | None:
    try:
        return read_bytes(path, most).decode("utf-8-sig", errors="replace").strip() or None
    except OSError:
        return None


def names_in(folder: Path) -> list[str]:
    """In the order that people count in: mlx5_2 before mlx5_10."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (only the names are wanted)
    except (OSError, ValueError):  # a name that a copied file gave may hold a NUL
        return []
    return sorted(names, key=lambda name: re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name))
