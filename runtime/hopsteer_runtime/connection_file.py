"""The file in a folder of credentials that says how to reach the controller. It is valid agent settings."""

import json
from pathlib import Path
from typing import NamedTuple

from hopsteer_runtime.addresses import joined
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.tomlfile import read_toml

CONNECTION_FILE = "connection.toml"


class Directions(NamedTuple):
    """Only agents' and collectors' have a `name`, and only the controller's own a `public_address`."""

    name: str | None = None
    address: str | None = None
    public_address: str | None = None
    token_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def to_text(self) -> str:
        lines = {
            key: f"{key} = {json.dumps(str(value), ensure_ascii=False)}\n"
            for key, value in self._asdict().items()
            if value is not None
        }
        return "".join([lines.pop("name", ""), "[controller]\n", *lines.values()])


def read_directions(folder: Path) -> Directions:
    """It leaves alone any settings that have been added for an agent, and so needs no pydantic."""
    path = folder / CONNECTION_FILE
    document = read_toml(path)
    table = document.get("controller")
    if not isinstance(table, dict):
        raise BadInputError(f"{path}: it needs a [controller] table")
    fields = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if "address" in fields:
        fields["address"] = joined(fields["address"])
    if "name" in document:
        fields["name"] = document["name"]
    for key, value in fields.items():
        if key not in Directions._fields:
            raise BadInputError(f"{path}: controller: unknown key {key!r:.60}")
        if not (isinstance(value, str) and value and value.isprintable()):
            raise BadInputError(f"{path}: {key}: it must be one line of text, in quotes")
        if key.endswith("_file"):
            fields[key] = folder / value
    return Directions(**fields)
