"""Keeps the freezes and the controller's orders, so that a restart does not lift them."""

import logging
from itertools import count
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from hopsteer_agent.steering.scope import Scope
from hopsteer_proto.defaults import check_pattern
from hopsteer_proto.plans import Orders
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.stored_file import StoredFile
from hopsteer_runtime.textfile import write_private

log = logging.getLogger(__name__)

_Patterns = tuple[Annotated[str, AfterValidator(check_pattern)], ...]


class _Stored(StoredFile):
    local_freezes: _Patterns
    frozen_jobs: _Patterns
    canary_jobs: _Patterns


def load_scope(scope: Scope, path: Path, *, has_controller: bool) -> None:
    """An unreadable file freezes the host. It does not stop the agent, whose peers need its feedback."""
    if not path.exists():
        return
    try:
        stored = _Stored.read(path)
    except BadInputError as error:
        log.error(
            "%s; it is kept as %s. It may hold a freeze, so nothing moves until `hopsteer unfreeze --local`",
            error,
            _keep_aside(path, error).name,
        )
        scope.local_freezes = ("*",)
        save_scope(scope, path)
        return
    scope.local_freezes = stored.local_freezes
    if has_controller:
        scope.orders = Orders(stored.frozen_jobs, stored.canary_jobs)


def save_scope(scope: Scope, path: Path) -> str | None:
    """Returns what went wrong. The scope holds all the same, until the agent restarts."""
    stored = _Stored.model_construct(local_freezes=scope.local_freezes, **scope.orders._asdict())
    try:
        write_private(path, stored.model_dump_json())
    except OSError as error:
        log.error("cannot write %s: %s", path, error.strerror)
        return f"cannot write {path}: {error.strerror}"
    return None


def _keep_aside(path: Path, problem: BadInputError) -> Path:
    names = (path.with_name(f"{path.name}.unreadable.{number}") for number in count(1))
    kept = next(name for name in names if not name.exists() or name.samefile(path))
    try:
        if not kept.exists():
            kept.hardlink_to(path)  # a rename would leave a moment in which a crash lifts the freeze
    except OSError:
        raise BadInputError(f"{problem}; it may hold a freeze, so repair or remove it") from None
    return kept
