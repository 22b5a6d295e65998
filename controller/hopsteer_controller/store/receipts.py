"""Keeps a call's answer with the change that it made, so that a retry gets the answer and changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hopsteer_controller.store.documents import change_of
from hopsteer_controller.store.interface import Change
from hopsteer_runtime.units import SECOND_NS

TABLE = "receipts"
# Clients retry for seconds. Keys begin with the caller's time, so the oldest go first.
KEPT = 10_000
# One may list every agent, so they must not pile up in etcd. A caller's clock may be hours out.
KEPT_FOR_NS = 86_400 * SECOND_NS

_call: ContextVar[str | None] = ContextVar("call", default=None)


@contextmanager
def answering(key: str | None) -> Iterator[None]:
    token = _call.set(key)
    try:
        yield
    finally:
        _call.reset(token)


def receipt_for(answer: object) -> list[Change]:
    """To commit along with the change. It is empty unless the caller may retry."""
    return [change_of(TABLE, key, answer)] if (key := _call.get()) else []
