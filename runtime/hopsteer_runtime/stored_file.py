"""Reads back the versioned JSON files in which daemons keep their state."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.textfile import read_text

_VERSION = 1


class StoredFile(BaseModel):
    # The next write would drop an unknown key, and a misspelt one would silently take its default.
    model_config = ConfigDict(extra="forbid")

    version: int = _VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises BadInputError, with the place and the cause."""
        try:
            document = json.loads(read_text(path), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise BadInputError(f"{path}: not valid JSON: {error}") from None
        version = document.get("version") if isinstance(document, dict) else None
        if type(version) is int and version > _VERSION:
            raise BadInputError(f"{path}: version {version} needs a newer release; this one reads {_VERSION}")
        if version != _VERSION:
            raise BadInputError(f'{path}: it must be a JSON object with "version": {_VERSION}')
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(ascii(part).strip("'") for part in problem["loc"])
            is_unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
            cause = "unknown key" if is_unknown else problem["msg"].removeprefix("Value error, ")
            raise BadInputError(f"{path}: {place}: {cause}") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r:.60} is given twice")
        fields[key] = value
    return fields
