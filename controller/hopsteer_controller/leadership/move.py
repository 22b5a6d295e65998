"""Moves a SQLite state into etcd. It leads while it does, so it is fenced as a controller is."""

import json
from pathlib import Path
from typing import NamedTuple

from hopsteer_controller.leadership import origin
from hopsteer_controller.leadership.election import Election
from hopsteer_controller.leadership.membership import read_membership, write_membership
from hopsteer_controller.leadership.origin import Origin, read_origin
from hopsteer_controller.leadership.settings import EtcdSettings
from hopsteer_controller.leadership.shared_files import FILES, digest, read_files
from hopsteer_controller.store import etcd_link as etcd
from hopsteer_controller.store.etcd import JOURNAL, RECORDS, EtcdStore
from hopsteer_controller.store.etcd_link import EtcdLink
from hopsteer_controller.store.interface import Change, Document, StoreError
from hopsteer_controller.store.split import SHARED_TABLES
from hopsteer_controller.store.sqlite import DATABASE_FILE, SqliteStore
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.folders import own_folder

# Few enough that reading them does not hold up the renewal of the lease.
_CHECKED_AT_ONCE = 10_000

_Tables = dict[str, list[tuple[str, Document]]]


class Moved(NamedTuple):
    """`records` is by table. `is_new` is false if an earlier run had done it all."""

    records: dict[str, int]
    files: list[str]
    is_new: bool


async def move_state(state_dir: Path, settings: EtcdSettings) -> Moved:
    """The database is left as it is. A run that is cut short leaves a state on which no controller starts."""
    if not (state_dir / DATABASE_FILE).exists():
        raise BadInputError(f"{state_dir} holds no {DATABASE_FILE}; pass --state-dir or --config")
    if (state_dir / "rules.json").exists():
        raise BadInputError(
            f"{state_dir} holds an earlier release's rules.json; run the controller once first"
        )
    with own_folder(state_dir, mode=0o700, flag="--state-dir"):
        source = SqliteStore(state_dir / DATABASE_FILE)
        try:
            tables = {table: await source.scan(table) for table in SHARED_TABLES}
        finally:
            await source.close()
        files = read_files(state_dir)
        # The files follow etcd's once a controller has run, so only the records say which state this is.
        fingerprint = digest(json.dumps(tables))
        async with EtcdLink(settings) as link:
            if is_new := await _is_wanted(link, fingerprint):
                election = Election(link, "hopsteer move-state")
                if not (office := await election.stand()):
                    raise HopsteerError(
                        f"{election.leader or 'another'} leads under {settings.prefix};"
                        f" stop it, wait {settings.lease_s} s, and run this again"
                    )
                async with election.holding(office):
                    if await _is_wanted(link, fingerprint):
                        await _copy(link, office.store, tables, files, fingerprint)
        if is_new or not read_membership(state_dir):
            write_membership(state_dir, settings, {name: digest(text) for name, text in files.items()})
    return Moved({table: len(rows) for table, rows in tables.items() if rows}, list(files), is_new)


async def _is_wanted(link: EtcdLink, fingerprint: str) -> bool:
    found = await read_origin(link)
    if found is None or not found.is_whole:
        return True
    if found.moved_from != fingerprint:
        raise HopsteerError(
            f"etcd already holds another state under {link.settings.prefix}, and nothing was changed;"
            " choose another etcd.prefix, or delete that one with etcdctl"
        )
    return False


async def _copy(link: EtcdLink, store: EtcdStore, tables: _Tables, files: dict[str, str], mark: str) -> None:
    leftovers = [link.key(name) for name in (RECORDS, FILES, JOURNAL)]
    await store.write(
        etcd.put(link.key(origin.KEY), Origin(mark, is_whole=False).to_bytes()),
        *(etcd.delete(base, etcd.end_of(base)) for base in leftovers),
    )
    for name, text in files.items():
        await store.write(etcd.put(link.key(FILES + name), etcd.pack(text, name)))
    for table, rows in tables.items():
        for start in range(0, len(rows), etcd.MAX_OPERATIONS):
            step = rows[start : start + etcd.MAX_OPERATIONS]
            await store.commit([Change(table, *row) for row in step])
        for start in range(0, len(rows), _CHECKED_AT_ONCE):
            step = rows[start : start + _CHECKED_AT_ONCE]
            if await store.scan(table, start=step[0][0], end=step[-1][0] + "\0") != step:
                raise StoreError(f"{table} did not read back from etcd as it was written; run this again")
    await store.write(etcd.put(link.key(origin.KEY), Origin(mark).to_bytes()))
