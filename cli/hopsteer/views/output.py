"""JSON on standard output, and warnings on standard error."""

import json
import sys


def print_json(document: object) -> None:
    """Indented for a terminal, and compact, which is far faster, for a program."""
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)
