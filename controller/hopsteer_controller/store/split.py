"""Keeps what must outlast a controller in etcd, and the bulk of history on its own disk.

History would fill etcd's quota, after which etcd takes no isolation and elects no leader.
"""

from collections.abc import Sequence
from typing import Any

from hopsteer_controller.history.incidents import DETAIL_TABLES, FAULTS, OPEN
from hopsteer_controller.store.interface import Change, Document, Store

# A table that is not listed stays with each controller.
SHARED_TABLES = (
    *("isolations", "isolation_cases", "breaker", "audit", "rules", "agents", "access", "receipts"),
    *("cabling", "schedulers", OPEN, FAULTS, DETAIL_TABLES[FAULTS]),
)


class SplitStore:
    """A batch is atomic in each of the two. Only history's spans both, and it is retried whole."""

    def __init__(self, shared: Store, own: Store) -> None:
        self._shared, self._own = shared, own

    @property
    def failure(self) -> str | None:
        return self._shared.failure or self._own.failure

    async def get(self, table: str, key: str) -> Document | None:
        return await self._home_of(table).get(table, key)

    async def scan(self, table: str, **options: Any) -> list[tuple[str, Document]]:
        return await self._home_of(table).scan(table, **options)

    async def commit(self, changes: Sequence[Change]) -> None:
        for store in (self._shared, self._own):
            await store.commit([change for change in changes if self._home_of(change.table) is store])

    async def trim(self, table: str, *, before: str = "", keep: int | None = None) -> int:
        return await self._home_of(table).trim(table, before=before, keep=keep)

    async def close(self) -> None:
        await self._shared.close()
        await self._own.close()

    def _home_of(self, table: str) -> Store:
        return self._shared if table in SHARED_TABLES else self._own
