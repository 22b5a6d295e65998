"""The store in one SQLite file. A thread of its own makes every call, in the order in which they came."""

import asyncio
import json
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from hopsteer_controller.store.documents import encode_document
from hopsteer_controller.store.interface import MAX_WAITING_CALLS, Change, Document, Store, StoreError
from hopsteer_controller.store.sqlite_file import open_database

_Result = TypeVar("_Result")

DATABASE_FILE = "controller.db"

# A trim goes in steps, so that an operator's write waits for one step at most and the log stays small.
_TRIM_STEP_ROWS = 2000

_CAUSES = {
    "SQLITE_FULL": "the disk is full",
    "SQLITE_IOERR_WRITE": "the disk is full, over a quota or failing",
}
_ROWS = "FROM documents WHERE table_name = ?"


class SqliteStore(Store):
    """`shed` counts the calls that found no room."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.shed = 0
        self._database = open_database(path)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._waiting = 0
        self._is_closed = False

    async def scan(
        self,
        table: str,
        *,
        start: str = "",
        end: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> list[tuple[str, Document]]:
        query = (
            f"SELECT key, document {_ROWS} AND key >= ? {'' if end is None else 'AND key < ?'}"
            f" ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT ?"
        )
        values = [table, start, *([] if end is None else [end]), -1 if limit is None else limit]
        return await self._call(
            "read", lambda: [(key, json.loads(text)) for key, text in self._database.execute(query, values)]
        )

    async def trim(self, table: str, *, before: str = "", keep: int | None = None) -> int:
        if keep is not None:
            query = f"SELECT key {_ROWS} ORDER BY key DESC LIMIT 1 OFFSET ?"
            surplus = await self._call(
                "read", lambda: self._database.execute(query, (table, keep)).fetchall()
            )
            before = max([before, *(key + "\0" for (key,) in surplus)])
        total, deleted = 0, _TRIM_STEP_ROWS
        while deleted == _TRIM_STEP_ROWS:
            deleted = await self._call("trim", lambda: self._delete_some(table, before))
            total += deleted
        return total

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            closed = self._thread.submit(self._database.close)
            self._thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(closed))

    async def _commit(self, changes: list[Change]) -> None:
        await self._call("write", lambda: self._write(changes))

    async def _call(self, verb: str, work: Callable[[], _Result]) -> _Result:
        if self._is_closed:
            raise StoreError(f"cannot {verb} {self.path}: the controller is stopping")
        if self._waiting >= MAX_WAITING_CALLS:
            self.shed += 1
            raise StoreError(
                f"cannot {verb} {self.path}: {MAX_WAITING_CALLS:,} calls are waiting for the disk"
            )
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except (sqlite3.Error, ValueError) as error:
            cause = _CAUSES.get(getattr(error, "sqlite_errorname", ""), error)
            raise StoreError(f"cannot {verb} {self.path}: {cause}") from None
        finally:
            self._waiting -= 1

    def _write(self, changes: Sequence[Change]) -> None:
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            for table, key, document in changes:
                if document is None:
                    database.execute(f"DELETE {_ROWS} AND key = ?", (table, key))
                else:
                    database.execute(
                        "REPLACE INTO documents VALUES (?, ?, ?)", (table, key, encode_document(document))
                    )

    def _delete_some(self, table: str, before: str) -> int:
        deleted = self._database.execute(
            f"DELETE FROM documents WHERE rowid IN (SELECT rowid {_ROWS} AND key < ? ORDER BY key LIMIT ?)",
            (table, before, _TRIM_STEP_ROWS),
        ).rowcount
        if deleted:
            self._database.executescript("PRAGMA incremental_vacuum")
        return deleted
