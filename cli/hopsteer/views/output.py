"""JSON and text on standard output or in a file, and warnings on standard error."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from hopsteer_runtime.output_file import open_output


def print_json(document: object) -> None:
    """Indented for a terminal, and compact, which is far faster, for a program."""
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def write_text(pieces: Iterable[str], path: Path | None) -> None:
    if path is None:
        sys.stdout.writelines(pieces)
        return
    with open_output(path) as stream:
        stream.writelines(piece.encode() for piece in pieces)


def one_line(text: str) -> str:
    """Spells out newlines and escape codes, so that no text can forge a row or drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
