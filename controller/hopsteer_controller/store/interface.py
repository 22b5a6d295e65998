"""What a store must do: ordered keys, and batches that are atomic and durable."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from hopsteer_runtime.errors import HopsteerError

# Anything that JSON can hold.
Document = Mapping[str, Any]

MAX_WAITING_CALLS = 1024


class StoreError(HopsteerError):
    """The store could not be read or written. A batch that fails changes nothing."""


class Change(NamedTuple):
    """With no `document`, it deletes the key."""

    table: str
    key: str
    document: Document | None


class Store(Protocol):
    """No call blocks the event loop. Keys sort as text, so `time_key` gives those of a log."""

    @property
    def failure(self) -> str | None:
        """Why the latest write failed, if it did."""

    async def get(self, table: str, key: str) -> Document | None: ...

    async def scan(
        self,
        table: str,
        *,
        start: str = "",
        end: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> list[tuple[str, Document]]:
        """The keys from `start` up to but not including `end`. With `reverse`, the last come first."""

    async def commit(self, changes: Sequence[Change]) -> None:
        """When it returns, the changes would outlast a crash."""

    async def trim(self, table: str, *, before: str = "", keep: int | None = None) -> int:
        """Deletes the keys below `before`, and all but the last `keep`. Returns how many went."""

    async def close(self) -> None: ...


def time_key(time_ns: int, suffix: str = "") -> str:
    return f"{time_ns:020d}{suffix and '/'}{suffix}"
