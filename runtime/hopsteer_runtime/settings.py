"""Settings from a TOML file and flags, checked by pydantic, with errors that name the key."""

import dataclasses
import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.textfile import read_text


class Settings(BaseModel):
    """The base of every table of settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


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


def _lower(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _lower(inner) for key, inner in value.items()}
    return value.strip().lower() if isinstance(value, str) else value


# For a choice among words, or a table of them.
ANY_CASE = BeforeValidator(_lower)


def load_settings(model: type[_SettingsT], path: Path | None, flags: Mapping[str, object]) -> _SettingsT:
    """Flags are named by their dotted keys and win over the file. A flag of `None` was not given."""
    data = _read_toml(path) if path else {}
    given = {key: value for key, value in flags.items() if value is not None}
    for dotted_key, value in given.items():
        *tables, key = dotted_key.split(".")
        table = data
        for name in tables:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise BadInputError(f"{path}: {name} must be a table, written [{name}]")
        table[key] = value.absolute() if isinstance(value, Path) else value
    try:
        settings = model.model_validate(data, context={"folder": path.parent if path else Path()})
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(part) for part in problem["loc"])
        source = f"{path}: " if path and place not in given else ""
        raise BadInputError(f"{source}{place + ': ' if place else ''}{_explain(model, problem)}") from None
    for key in _booleans_read_as_numbers(data, settings.model_dump()):
        raise BadInputError(f"{path}: {key}: it must be a number, not true or false")
    return settings


def _booleans_read_as_numbers(typed: Mapping[str, Any], read: Mapping[str, Any]) -> Iterator[str]:
    """pydantic takes `true` for 1, which would make a typing slip a drastic threshold."""
    for key, value in typed.items():
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _booleans_read_as_numbers(value, read[key]))
        elif isinstance(value, bool) and not isinstance(read[key], bool):
            yield key


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return _fold_keys(tomllib.loads(text), path)
    except tomllib.TOMLDecodeError as error:
        # Escaped, since the usual culprits are invisible: a no-break space, a curly quote.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise BadInputError(f"{path}: not valid TOML: {error}: {line!a:.100}") from None
    except RecursionError:
        raise BadInputError(f"{path}: nested too deeply to be a settings file") from None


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
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        keys = {key: key.rpartition(".")[2] for key in _dotted_keys(model)}
        typed = str(problem["loc"][-1])
        table = ".".join(part for part in problem["loc"][:-1] if isinstance(part, str))
        nearest = difflib.get_close_matches(typed, set(keys.values()), n=1)
        matches = [key for key, name in keys.items() if name in nearest]
        matches.sort(key=lambda key: key.rpartition(".")[0] != table)
        return f"unknown key; did you mean {matches[0]}?" if matches else "unknown key"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return "this key is required"
    return f"{problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r:.60}"


def _dotted_keys(kind: Any, prefix: str = "") -> list[str]:
    fields: dict[str, Any]
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
    elif dataclasses.is_dataclass(kind):
        fields = {field.name: field.type for field in dataclasses.fields(kind)}
    else:
        return [key for member in get_args(kind) for key in _dotted_keys(member, prefix)]
    return [
        key
        for name, inner in fields.items()
        for key in (prefix + name, *_dotted_keys(inner, f"{prefix}{name}."))
    ]
