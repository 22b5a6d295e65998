"""Keeps what must outlast a controller in etcd, and the bulk of history on its own disk.

History would fill etcd's quota, after which etcd takes no isolation and elects no leader.
"""

from typing import Any

from hopsteer_controller.history.incidents import DETAIL_TABLES, FAULTS, OPEN
from hopsteer_controller.store.interface import Change, Document, Store

# A table that is not listed stays with each controller.
SHARED_TABLES = (
    *("isolations", "isolation_cases", "breaker", "audit", "rules", "agents", "access", "receipts"),
    *("cabling", "schedulers", OPEN, FAULTS, DETAIL_TABLES[FAULTS]),
)


class SplitStore(Store):
    """A batch is atomic in each of the two. Only history's spans both, and it is retried whole."""

    def __init__(self, shared: Store, own: Store) -> None:
        self._shared, self._own = shared, own

    @property
    def failure(self) -> str | None:
        return self._shared.failure or self._own.failure

    async def scan(self, table: str, **options: Any) -> list[tuple[str, Document]]:
        return await self._home_of(table).scan(table, **options)

    async def trim(self, table: str, *, before: str = "", keep: int | None = None) -> int:
        return await self._home_of(table).trim(table, before=before, keep=keep)

    async def close(self) -> None:
        await self._shared.close()
        await self._own.close()

    async def _commit(self, changes: list[Change]) -> None:
        for store in (self._shared, self._own):
            await store.commit([change for change in changes if self._home_of(change.table) is store])

    def _home_of(self, table: str) -> Store:
        return self._shared if table in SHARED_TABLES else self._own
