"""Copies the tokens, the feedback key and the register between each state folder and etcd.

The rest of the controller reads them from its folder, as it does on SQLite. A file that has been edited since
the two last agreed goes to etcd, unless etcd's has changed too.
"""

import asyncio
import logging
from hashlib import sha256
from pathlib import Path
from typing import Any

from hopsteer_controller.access.register import Register
from hopsteer_controller.access.register_file import REGISTER_FILE
from hopsteer_controller.access.roles import Role
from hopsteer_controller.leadership.membership import read_membership, write_file, write_membership
from hopsteer_controller.store import etcd_link as etcd
from hopsteer_controller.store.etcd_link import EtcdLink
from hopsteer_runtime.credentials import read_or_create_secrets, read_secrets
from hopsteer_runtime.textfile import read_text

log = logging.getLogger(__name__)

FILES = "files/"
_NAMES = (*(role.token_file for role in Role), "feedback.key", REGISTER_FILE)


def read_files(state_dir: Path) -> dict[str, str]:
    """Those that are there, checked. Raises BadInputError."""
    return {name: read_text(_checked(state_dir / name)) for name in _NAMES if (state_dir / name).exists()}


def _checked(path: Path) -> Path:
    (Register.read if path.name == REGISTER_FILE else read_secrets)(path)
    return path


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


class SharedFiles:
    def __init__(self, link: EtcdLink, state_dir: Path) -> None:
        self._link, self._state_dir = link, state_dir
        known = read_membership(state_dir)
        self._agreed = known.agreed if known else {}
        self._revisions: dict[str, int] = {}
        self._turn = asyncio.Lock()

    async def agree(self, *, with_edits: bool = False) -> list[str]:
        """Returns the names whose text is not as last agreed. Edits count only at the start, as on SQLite.

        If nothing has changed, it costs one small read.
        """
        async with self._turn:
            base = self._link.key(FILES)
            found = await self._link.range(base, etcd.end_of(base), keys_only=True)
            revisions = {row.key[len(base) :].decode(errors="replace"): row.mod_revision for row in found.kvs}
            stale = [name for name in _NAMES if self._is_stale(name, revisions.get(name, 0))]
            before = dict(self._agreed)
            for name in stale:
                self._revisions[name] = await self._agree_on(name, with_edits)
            if stale:
                await asyncio.to_thread(write_membership, self._state_dir, self._link.settings, self._agreed)
            return [name for name in stale if self._agreed.get(name) != before.get(name)]

    def _is_stale(self, name: str, revision: int) -> bool:
        # A command may have written the register to an etcd that was lost before the next look.
        return revision != self._revisions.get(name) or (not revision and (self._state_dir / name).exists())

    async def _agree_on(self, name: str, with_edits: bool) -> int:
        """Returns the revision of etcd's copy."""
        path, record = self._state_dir / name, await self._link.get(self._link.key(FILES + name))
        theirs = record and etcd.unpack(record)
        if record is None and name != REGISTER_FILE:
            read_or_create_secrets(path)
        ours = await asyncio.to_thread(lambda: read_text(path) if path.exists() else None)
        is_edited = ours is not None and digest(ours) != self._agreed.get(name)
        if ours is not None and (
            record is None or (with_edits and is_edited and digest(theirs) == self._agreed.get(name))
        ):
            _checked(path)
            if not (revision := await publish(self._link, name, ours, record)):
                return await self._agree_on(name, with_edits)
            self._agreed[name] = digest(ours)
            return revision
        if record is None:
            return 0
        if ours != theirs:
            if ours is not None and is_edited and with_edits:
                write_file(aside := path.with_name(f"{name}.replaced"), ours)
                log.warning("%s now comes from etcd; what it held is in %s", path, aside.name)
            await asyncio.to_thread(write_file, path, theirs)
        self._agreed[name] = digest(theirs)
        return int(record.mod_revision)


async def publish(link: EtcdLink, name: str, text: str, replaced: Any) -> int:
    """Returns the new revision, or 0 if etcd no longer holds `replaced`."""
    key, value = link.key(FILES + name), etcd.pack(text, name)
    check = etcd.last_written_at(key, replaced.mod_revision if replaced else 0)
    done = await link.transact([check], [etcd.put(key, value)], [etcd.read(key)])
    if done.succeeded:
        return int(done.header.revision)
    # It may be a repeat of an attempt that got through.
    return next((row.mod_revision for row in done.responses[0].response_range.kvs if row.value == value), 0)
