"""Files that a command writes, with errors that name them."""

import io
from pathlib import Path
from typing import Any

from hopsteer_runtime.errors import BadInputError, HopsteerError


class _NamedFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            raise HopsteerError(f"cannot write {self.name}: {error.strerror}") from None


def open_output(path: Path) -> io.BufferedWriter:
    try:
        return io.BufferedWriter(_NamedFile(path, "w"))
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}") from None
