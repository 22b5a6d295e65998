"""Settings from a TOML file and flags, checked by pydantic, with errors that name the key."""

import dataclasses
import difflib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)
from pydantic_core import ErrorDetails

from hopsteer_runtime.addresses import check_grpc_targets, joined
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.tomlfile import read_toml


class Settings(BaseModel):
    """The base of every table of settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def require_together(self, first: str, second: str) -> None:
        if (getattr(self, first) is None) != (getattr(self, second) is None):
            raise ValueError(f"{first} and {second} must be given together")


_SettingsT = TypeVar("_SettingsT", bound=Settings)


def _not_empty(value: Any) -> Any:
    if isinstance(value, str) and (not value.strip() or "\0" in value):
        raise ValueError(f"{value!r} is not a path")
    return value


def _beside_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / os.path.expanduser(path)  # noqa: PTH111 (pathlib's raises for an unknown user)


# A relative path in a file starts from that file's folder.
FilePath = Annotated[Path, BeforeValidator(_not_empty), AfterValidator(_beside_file)]
# One address, or several: a list, or text with commas.
ControllerAddresses = Annotated[str, BeforeValidator(joined), AfterValidator(check_grpc_targets)]


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must hold no control characters")
    return text


# For a label, which ends up in logs and on terminals.
PRINTABLE = AfterValidator(_printable)


def _lower(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _lower(inner) for key, inner in value.items()}
    return value.strip().lower() if isinstance(value, str) else value


# For a choice among words, or a table of them.
ANY_CASE = BeforeValidator(_lower)
# For a list that may be written as its one item.
ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)

_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")


def by_kind(separator: str) -> tuple[Any, ...]:
    """Annotates a union of tables told apart by `kind`, whose words are joined by `separator`."""

    def fold(table: Any) -> Any:
        if isinstance(table, dict) and isinstance(table.get("kind"), str):
            return table | {"kind": re.sub("[-_ ]", separator, _lower(table["kind"]))}
        return table

    return Field(discriminator="kind"), BeforeValidator(fold)


def load_settings(model: type[_SettingsT], path: Path | None, flags: Mapping[str, object]) -> _SettingsT:
    """Flags are named by their dotted keys and win over the file. A flag of `None` was not given."""
    data = _fold_keys(read_toml(path), path) if path else {}
    given = {key: value for key, value in flags.items() if value is not None}
    for dotted_key, value in given.items():
        _set(data, dotted_key.split("."), value.absolute() if isinstance(value, Path) else value, path)
    try:
        settings = model.model_validate(data, context={"folder": path.parent if path else Path()})
    except ValidationError as error:
        # A misspelt key is often a missing one too, and the misspelling is the news.
        problem = min(error.errors(), key=lambda problem: problem["type"] not in _UNKNOWN_KEY)
        place = ".".join(_place_as_typed(data, problem))
        source = f"{path}: " if path and place not in given else ""
        raise BadInputError(f"{source}{place + ': ' if place else ''}{_explain(model, problem)}") from None
    for key in _booleans_read_as_numbers(data, settings.model_dump(by_alias=True)):
        raise BadInputError(f"{path}: {key}: it must be a number, not true or false")
    return settings


def _booleans_read_as_numbers(typed: Any, read: Any, place: str = "") -> Iterator[str]:
    """pydantic takes `true` for 1, which would make a typing slip a drastic threshold."""
    if read and isinstance(read, list) and not isinstance(typed, list):
        yield from _booleans_read_as_numbers(typed, read[0], place)
    elif isinstance(typed, dict | list) and isinstance(read, type(typed)):
        # A table's keys may have been read as numbers, or ignored.
        inner = {
            str(key): value for key, value in (read.items() if isinstance(read, dict) else enumerate(read))
        }
        for key, value in typed.items() if isinstance(typed, dict) else enumerate(typed):
            yield from _booleans_read_as_numbers(
                value, inner.get(str(key), value), f"{place}.{key}" if place else str(key)
            )
    elif isinstance(typed, bool) and not isinstance(read, bool):
        yield place


def _set(table: dict[str, Any], keys: list[str], value: object, path: Path | None) -> None:
    """In an array of tables, the key is set in each."""
    name, *rest = keys
    if not rest:
        table[name] = value
        return
    inner = table.setdefault(name, {})
    for item in inner if isinstance(inner, list) else [inner]:
        if not isinstance(item, dict):
            raise BadInputError(f"{path}: {name} must be a table, written [{name}]")
        _set(item, rest, value, path)


def _place_as_typed(data: Any, problem: ErrorDetails) -> Iterator[str]:
    """Leaves out what pydantic adds to a place: a table's kind, and the index of a lone item."""
    for depth, part in enumerate(problem["loc"], start=1):
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            data = data[part]  # type: ignore[index]
        elif not (problem["type"] == "missing" and depth == len(problem["loc"])):
            continue
        yield str(part)


def _fold_keys(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Lets keys be typed in any case, and with hyphens as in the flags."""

    def fold(value: Any) -> Any:
        if isinstance(value, list):
            return [fold(item) for item in value]
        return _fold_keys(value, path) if isinstance(value, dict) else value

    folded = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in folded:
            raise BadInputError(f"{path}: {name} is given twice, once as {key}")
        folded[name] = fold(value)
    return folded


def _explain(model: type[Settings], problem: ErrorDetails) -> str:
    if problem["type"] in _UNKNOWN_KEY:
        keys = _dotted_keys(model, problem["loc"])
        beside = [key for key in keys if key.rpartition(".")[0].split(".")[0] == problem["loc"][0]]
        for candidates, cutoff in ((beside, 0.7), (keys, 0.6)):
            by_name = {key.rpartition(".")[2]: key for key in reversed(candidates)}
            for name in difflib.get_close_matches(str(problem["loc"][-1]), by_name, 1, cutoff):
                return f"unknown key; did you mean {by_name[name]}?"
        return "unknown key"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "union_tag_invalid":
        return f"kind is {problem['ctx']['tag']!r:.60}; it must be one of {problem['ctx']['expected_tags']}"
    if problem["type"] == "union_tag_not_found":
        return "this table needs a kind"
    if problem["type"] == "missing":
        return "this key is required"
    return f"{problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r:.60}"


def _dotted_keys(kind: Any, place: tuple[int | str, ...] = (), prefix: str = "") -> list[str]:
    """Of tables told apart by their kind, only the kind named in `place` counts."""
    fields: dict[str, Any]
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
        if place and "kind" in fields and not set(get_args(fields["kind"])).intersection(place):
            return []
    elif dataclasses.is_dataclass(kind):
        fields = {field.name: field.type for field in dataclasses.fields(kind)}
    else:
        return [key for member in get_args(kind) for key in _dotted_keys(member, place, prefix)]
    return [
        key
        for name, inner in fields.items()
        for key in (prefix + name, *_dotted_keys(inner, place, f"{prefix}{name}."))
    ]
