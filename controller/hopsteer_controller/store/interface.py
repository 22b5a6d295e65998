"""What a store must do: ordered keys, and batches that are atomic and durable."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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


class Store(ABC):
    """No call blocks the event loop. Keys sort as text, so `time_key` gives those of a log."""

    _failure: str | None = None

    @property
    def failure(self) -> str | None:
        """Why the latest write failed, if it did."""
        return self._failure

    async def get(self, table: str, key: str) -> Document | None:
        found = await self.scan(table, start=key, end=key + "\0")
        return found[0][1] if found else None

    async def commit(self, changes: Sequence[Change]) -> None:
        """When it returns, the changes would outlast a crash."""
        if changes:
            try:
                await self._commit(list(changes))
            except StoreError as error:
                self._failure = str(error)
                raise
            self._failure = None

    @abstractmethod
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

    @abstractmethod
    async def trim(self, table: str, *, before: str = "", keep: int | None = None) -> int:
        """Deletes the keys below `before`, and all but the last `keep`. Returns how many went."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _commit(self, changes: list[Change]) -> None: ...


def time_key(time_ns: int, suffix: str = "") -> str:
    return f"{time_ns:020d}{suffix and '/'}{suffix}"
