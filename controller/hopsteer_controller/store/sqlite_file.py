"""Creates, checks and upgrades the database file. It writes nothing to one that it cannot vouch for."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hopsteer_controller.store.interface import StoreError
from hopsteer_runtime.errors import BadInputError

APPLICATION_ID = int.from_bytes(b"HOPS")

# Script N takes the schema from version N to N + 1. Add to the end, and never edit a released one.
MIGRATIONS = (
    """CREATE TABLE documents (
        table_name TEXT NOT NULL, key TEXT NOT NULL, document TEXT NOT NULL, UNIQUE (table_name, key)
    );""",
)

_MAX_IDLE_WAL_BYTES = 8 << 20
# Enough for the trees' upper pages. The rest are written once and seldom read, and the kernel caches them.
_CACHE_KIB = 512
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


def open_database(path: Path, migrations: Sequence[str] = MIGRATIONS) -> sqlite3.Connection:
    """Raises BadInputError for a file that is damaged or too new, and StoreError for the disk's faults."""
    try:
        if not path.exists():
            _create(path, migrations)
        try:
            # Closing a connection that may write would fold the log into the file.
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as reader:
                version = _check(reader, path, len(migrations))
            database = _connect(path, "NORMAL")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
                raise
            # A full disk has no room for the log's shared index. A sole user keeps that in memory.
            database = _connect(path, "EXCLUSIVE")
            version = _check(database, path, len(migrations))
        _upgrade(database, version, migrations)
    except (sqlite3.Error, OSError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
            raise _damaged(path, str(error)) from None
        raise StoreError(f"cannot open {path}: {getattr(error, 'strerror', error)}") from None
    return database


def sync_folder(folder: Path) -> None:
    """Makes a rename in it outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create(path: Path, migrations: Sequence[str]) -> None:
    """It appears whole or not at all, so an empty file is always damage and never a new store."""
    draft = path.with_name(f".{path.name}.new")
    # The log of a database that was moved away would be replayed into this one.
    for leftover in (draft, f"{draft}-journal", f"{path}-wal", f"{path}-shm"):
        Path(leftover).unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(draft, isolation_level=None)) as database:
            database.executescript(
                f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA application_id = {APPLICATION_ID}"
            )
            _upgrade(database, 0, migrations)
            database.execute("PRAGMA journal_mode = WAL")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def _connect(path: Path, locking_mode: str) -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.executescript(
        f"PRAGMA locking_mode = {locking_mode}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        f" PRAGMA journal_size_limit = {_MAX_IDLE_WAL_BYTES}; PRAGMA cache_size = -{_CACHE_KIB}"
    )
    return database


def _check(database: sqlite3.Connection, path: Path, newest: int) -> int:
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise _damaged(path, "it is not a Hopsteer database" if path.stat().st_size else "it is empty")
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise BadInputError(f"{path}: version {version} needs a newer release; this one reads {newest}")
    if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise _damaged(path, verdict.splitlines()[-1])
    return version


def _upgrade(database: sqlite3.Connection, version: int, migrations: Sequence[str]) -> None:
    """All steps or none, so that a failed upgrade leaves a file that the last release still reads."""
    if version < len(migrations):
        steps = "\n".join(migrations[version:])
        with database:
            database.executescript(f"BEGIN; {steps} PRAGMA user_version = {len(migrations)};")


def _damaged(path: Path, cause: str) -> BadInputError:
    return BadInputError(
        f"{path}: damaged ({cause}); it may hold isolations and freezes, so restore it from a backup,"
        f" or move {path.name}* away to start with none"
    )
