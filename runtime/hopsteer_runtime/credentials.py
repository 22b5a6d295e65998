"""Files that hold tokens, keys and passwords."""

import re
import secrets
from pathlib import Path

from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.textfile import read_text, write_private

_SECRET = re.compile(r"[!-~]{16,512}")
_MAX_PASSWORD_LENGTH = 8192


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


def read_password(path: Path) -> str:
    """Another server's, so it may be short, or begin with a space or a #. Blank lines are passed over."""
    lines = [line for line in read_text(path, max_bytes=1 << 20).split("\n") if line.strip()]
    if len(lines) != 1 or len(lines[0]) > _MAX_PASSWORD_LENGTH or "\0" in lines[0]:
        raise BadInputError(f"{path}: it must hold the password, on one line")
    return lines[0]


def read_foreign_token(path: Path) -> str:
    """Another server's, fit for an HTTP header."""
    token = read_text(path, max_bytes=1 << 20).strip()
    if not (0 < len(token) <= _MAX_PASSWORD_LENGTH and token.isascii() and token.isprintable()):
        raise BadInputError(f"{path}: it must hold the token, on one line")
    return token
