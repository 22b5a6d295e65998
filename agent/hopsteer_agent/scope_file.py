"""Keeps the freezes and the controller's orders, so that a restart does not lift them."""

import json
import logging
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from hopsteer_agent.steering.scope import Scope
from hopsteer_proto.plans import Orders
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.textfile import read_text, write_private

log = logging.getLogger(__name__)


class _Stored(BaseModel):
    version: Literal[1]
    local_freezes: tuple[str, ...]
    frozen_jobs: tuple[str, ...]
    canary_jobs: tuple[str, ...]


def load_scope(scope: Scope, path: Path, *, has_controller: bool) -> None:
    if not path.exists():
        return
    try:
        stored = _Stored.model_validate_json(read_text(path))
    except (BadInputError, ValidationError):
        log.error("cannot read %s, which may hold a freeze; frozen until `hopsteer unfreeze --local`", path)
        scope.local_freezes = ("*",)
        return
    scope.local_freezes = stored.local_freezes
    if has_controller:
        scope.orders = Orders(stored.frozen_jobs, stored.canary_jobs)


def save_scope(scope: Scope, path: Path) -> str | None:
    """Returns what went wrong. The scope holds all the same, until the agent restarts."""
    try:
        write_private(
            path, json.dumps({"version": 1, "local_freezes": scope.local_freezes} | scope.orders._asdict())
        )
    except OSError as error:
        log.error("cannot write %s: %s", path, error.strerror)
        return f"cannot write {path}: {error.strerror}"
    return None
