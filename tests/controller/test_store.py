"""The SQLite store: the contract, its file, and its versions."""

import asyncio
import sqlite3
import stat
import threading
from contextlib import closing

import pytest

from hopsteer_controller.store.interface import Change, StoreError, time_key
from hopsteer_controller.store.sqlite import MAX_WAITING_CALLS, SqliteStore
from hopsteer_controller.store.sqlite_file import MIGRATIONS, open_database
from hopsteer_runtime.errors import BadInputError
from tests.support.loops import in_a_loop
from tests.support.store_contract import StoreContract, keys_in, puts


@pytest.fixture
def path(tmp_path):
    (folder := tmp_path / "a folder?#%").mkdir()
    return folder / "controller.db"


class TestSqlite(StoreContract):
    @pytest.fixture
    def open_store(self, path):
        return lambda: SqliteStore(path)


async def fill(path, rows):
    store = SqliteStore(path)
    await store.commit([Change("t", time_key(n), {"text": "x" * 500}) for n in range(rows)])
    await store.close()


def test_the_files_are_private_and_every_commit_is_synced(path):
    with closing(open_database(path)) as database:
        assert [
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")
        ] == [
            "wal",
            2,
        ]
        database.execute("INSERT INTO documents VALUES ('t', 'k', '{}')")
        assert [stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()] == [0o600] * 3


@in_a_loop
async def test_a_trim_gives_the_space_back(path):
    await fill(path, 3000)
    before, store = path.stat().st_size, SqliteStore(path)
    await store.trim("t", keep=100)
    await store.close()
    assert path.stat().st_size < before / 10


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda data: b"", "damaged (it is empty)"),
        (lambda data: b"not a database\n" * 100, "damaged (file is not a database)"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:20_480] + b"\xff" * 4096 + data[24_576:], "damaged"),
        (lambda data: data[:68] + b"GPKG" + data[72:], "it is not a Hopsteer database"),
        (lambda data: data[:60] + (99).to_bytes(4) + data[64:], "version 99 needs a newer release"),
    ],
    ids=range(6),
)
def test_a_damaged_or_newer_file_is_refused_and_left_as_it_is(path, spoil, complaint):
    asyncio.run(fill(path, 100))
    path.write_bytes(spoilt := spoil(path.read_bytes()))
    with pytest.raises(BadInputError) as caught:
        SqliteStore(path)
    assert complaint in str(caught.value)
    assert (str(caught.value).count("\n"), path.read_bytes()) == (0, spoilt)


def test_an_upgrade_keeps_the_data_and_one_that_fails_changes_nothing(path):
    asyncio.run(fill(path, 3))
    step = "ALTER TABLE documents ADD COLUMN note TEXT DEFAULT 'new';"
    with pytest.raises(StoreError, match="no such table"):
        open_database(path, [*MIGRATIONS, step, "DELETE FROM missing;"])
    open_database(path).close()
    with closing(open_database(path, [*MIGRATIONS, step])) as database:
        assert database.execute("SELECT note FROM documents").fetchall() == [("new",)] * 3
        # The new version is still only in the log.
        with pytest.raises(BadInputError, match="needs a newer release"):
            open_database(path)


@in_a_loop
async def test_a_stalled_disk_holds_up_nothing_else_and_its_queue_is_bounded(path):
    class Stalling(dict):
        def items(self):
            assert resumed.wait(30)
            return super().items()

    store, resumed = SqliteStore(path), threading.Event()
    calls = [
        store.commit([Change("t", "a", Stalling(x=1))]),
        *(store.get("t", "a") for _ in range(MAX_WAITING_CALLS - 1)),
    ]
    waiting = asyncio.gather(*calls)
    await asyncio.sleep(0)
    with pytest.raises(StoreError, match="1,024 calls are waiting"):
        await store.commit(puts("t", "b"))
    resumed.set()
    assert ((await waiting)[-1], await keys_in(store, "t"), store.shed) == ({"x": 1}, ["a"], 1)
    await store.close()


@in_a_loop
async def test_a_backup_can_be_taken_while_the_store_is_open(path, tmp_path):
    store = SqliteStore(path)
    await store.commit(puts("t", "a"))
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(tmp_path / "copy")) as copy:
        live.backup(copy)
    await store.close()
    store = SqliteStore(tmp_path / "copy")
    assert await keys_in(store, "t") == ["a"]
    await store.close()
