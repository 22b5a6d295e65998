"""The JSON form of any record, for REST, MQTT and `--json`.

A record is an object with the record's fields, but for links, which carry their names with them:

- A `link` and its `name` or `link_name` are merged into the record that holds them.
- `link_names` is dealt out to the record's tuples of links, in turn. Those left over name its `host_links`.
- `source` and `target` are spelled "from" and "to".
"""

import math
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from hopsteer_proto.mapping import FIELD_NAMES, is_record, without_none
from hopsteer_proto.records import NamedLink
from hopsteer_telemetry import Link

_ENDS = {"source": "from", "target": "to"}
_PLAIN = frozenset((type(None), str, int, bool))
_NO_NAME = {"from": None, "to": None, "port": None}


class Key(NamedTuple):
    """A field of a record, and its name in JSON."""

    name: str
    field: str
    hint: Any


class Layout(NamedTuple):
    keys: tuple[Key, ...]
    # Of a record that has a link merged into it, the field with that link's name.
    link_name: str | None
    names_host_links: bool


@cache
def keys_of(kind: type) -> tuple[Key, ...]:
    hints = get_type_hints(kind)
    spellings = FIELD_NAMES | (_ENDS if _ENDS.keys() <= hints.keys() else {})
    return tuple(Key(spellings.get(field, field), field, hint) for field, hint in hints.items())


@cache
def layout_of(kind: type) -> Layout:
    hints = {key.field: without_none(key.hint)[0] for key in keys_of(kind)}
    names = [field for field in ("name", "link_name") if hints.get(field) is NamedLink]
    link_name = names[0] if names and hints.get("link") is Link else None
    merged = {"link_names", *(("link", link_name) if link_name else ())}
    # A page's token reads best after its items.
    keys = sorted(keys_of(kind), key=lambda key: key.field == "next_page_token")
    return Layout(
        tuple(key for key in keys if key.field not in merged),
        link_name,
        {"host_links", "link_names"} <= hints.keys(),
    )


def to_json(value: object) -> Any:
    """Takes a record, or anything that one can hold. JSON has no NaN or infinity, so they become null."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Link):
        return _link_json(value, None)
    if is_record(value):
        return _record_json(value)
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _link_json(link: Link | None, name: NamedLink | None) -> dict[str, object]:
    return (name.to_json() if name else _NO_NAME) | (link or Link(None, None))._asdict()


def _record_json(record: Any) -> dict[str, object]:
    layout = layout_of(type(record))  # type: ignore[arg-type]
    names: Iterator[NamedLink | None] = iter(getattr(record, "link_names", ()))
    document = _link_json(record.link, getattr(record, layout.link_name)) if layout.link_name else {}
    for key in layout.keys:
        value = getattr(record, key.field)
        if type(value) in _PLAIN:
            document[key.name] = value
        elif type(value) is tuple and value and isinstance(value[0], Link):
            document[key.name] = [_link_json(link, next(names, None)) for link in value]
        else:
            document[key.name] = to_json(value)
    if layout.names_host_links:
        document["host_link_names"] = to_json(list(names))
    return document
