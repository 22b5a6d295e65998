"""Reads a TOML file, with errors that show the line."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.textfile import read_text

# Python can neither print a much longer number nor make a float of it.
_MAX_NUMBER_BITS = 1000
_MAX_DEPTH = 64


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = tomllib.loads(text)
        _check_sizes(document)
    except tomllib.TOMLDecodeError as error:
        # Escaped, since the usual culprits are invisible: a no-break space, a curly quote.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise BadInputError(f"{path}: not valid TOML: {error}: {line!a:.100}") from None
    except RecursionError:
        raise BadInputError(f"{path}: nested too deeply to be a settings file") from None
    except ValueError:
        longest = max(re.finditer(r"\w+", text), key=lambda word: len(word[0]))
        number = text.count("\n", 0, longest.start()) + 1
        raise BadInputError(f"{path}: line {number}: the number has too many digits") from None
    return document


def _check_sizes(value: object, depth: int = 0) -> None:
    """tomllib has no limit on dotted keys, nor on numbers that are not decimal."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, int) and value.bit_length() > _MAX_NUMBER_BITS:
        raise ValueError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_sizes(item, depth + 1)
