"""Reads small text files as people really save them, and replaces files without tearing them."""

import codecs
import os
import tempfile
from pathlib import Path

from hopsteer_runtime.errors import BadInputError

MAX_TEXT_BYTES = 16 * 1024 * 1024


def read_text(path: Path, *, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Accepts UTF-8 with or without a mark, UTF-16 with one, and any line ending."""
    try:
        with path.open("rb") as stream:
            data = stream.read(max_bytes + 1)
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise BadInputError(f"{path}: larger than the limit of {max_bytes // 2**20} MiB")
    try:
        text = data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInputError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_private(path: Path, text: str) -> None:
    """Readers see the old content or the new, whole. Only the owner may read the file."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(descriptor)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)
