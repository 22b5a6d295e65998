"""Turns records into the store's documents and back."""

import json
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from hopsteer_controller.store.interface import Change, Document, Store, StoreError

_Record = TypeVar("_Record")

encode_document = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=dict).encode


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def to_document(record: object) -> Document:
    """`record` is a dataclass."""
    kind: type = type(record)
    document: Document = _adapter(kind).dump_python(record, mode="json")
    return document


def change_of(table: str, key: str, record: object | None) -> Change:
    """With no record, it deletes the key."""
    return Change(table, key, None if record is None else to_document(record))


def from_document(kind: type[_Record], document: Document, place: str) -> _Record:
    """A field that a later release added is ignored. `place` names the document if it is damaged."""
    any_kind: type = kind
    try:
        record: _Record = _adapter(any_kind).validate_python(document)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise StoreError(f"the stored record {place} is damaged: {field}: {problem['msg']}") from None
    return record


async def read_table(store: Store, table: str, kind: type[_Record]) -> dict[str, _Record]:
    return {key: from_document(kind, document, f"{table}/{key}") for key, document in await store.scan(table)}
