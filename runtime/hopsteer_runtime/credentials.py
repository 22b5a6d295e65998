"""Files that hold tokens and keys, one to a line."""

import re
import secrets
from pathlib import Path

from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.textfile import read_text, write_private

_SECRET = re.compile(r"[!-~]{16,512}")


def read_secrets(path: Path) -> list[str]:
    """The first secret is the one to present. All are accepted, so that they can be rotated."""
    found = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        secret = line.strip()
        if not secret or secret.startswith("#"):
            continue
        if not _SECRET.fullmatch(secret):
            raise BadInputError(f"{path}: line {number} must be 16 to 512 ASCII characters with no spaces")
        found.append(secret)
    if not found:
        raise BadInputError(f"{path}: holds no secret")
    return found


def read_or_create_secrets(path: Path) -> list[str]:
    if not path.exists():
        try:
            write_private(path, secrets.token_hex(32) + "\n")
        except OSError as error:
            raise HopsteerError(f"cannot write {path}: {error.strerror}") from None
    return read_secrets(path)
