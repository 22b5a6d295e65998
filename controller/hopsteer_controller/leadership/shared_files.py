"""Copies the tokens, the feedback key and the register between each state folder and etcd.

The rest of the controller reads them from its folder, as it does on SQLite. The folder's `etcd.json` says how
to reach etcd, for `hopsteer credentials`, and what each file held when the two last agreed. A file that has
been edited since goes to etcd, unless etcd's has changed too.
"""

import asyncio
import json
import logging
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from hopsteer_controller.access.register import Register
from hopsteer_controller.access.register_file import ETCD_FILE, REGISTER_FILE, write_for_controller
from hopsteer_controller.access.roles import Role
from hopsteer_controller.leadership.settings import EtcdSettings
from hopsteer_controller.store import etcd_link as etcd
from hopsteer_controller.store.etcd_link import EtcdLink
from hopsteer_controller.store.interface import StoreError
from hopsteer_runtime.credentials import read_or_create_secrets, read_secrets
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.textfile import read_text

log = logging.getLogger(__name__)

FILES = "files/"
SECRET_FILES = (*(role.token_file for role in Role), "feedback.key")
_VERSION = 1


class Membership(NamedTuple):
    """`agreed` has each file's digest."""

    settings: EtcdSettings
    agreed: dict[str, str]

    def write(self, state_dir: Path) -> None:
        table = {k: str(v.absolute()) if isinstance(v, Path) else v for k, v in self.settings}
        document = {"version": _VERSION, "etcd": table, "agreed": self.agreed}
        _write(state_dir / ETCD_FILE, json.dumps(document, indent=1) + "\n")


def read_membership(state_dir: Path) -> Membership | None:
    if not (path := state_dir / ETCD_FILE).exists():
        return None
    try:
        document = json.loads(read_text(path))
        if document["version"] > _VERSION:
            raise BadInputError(f"{path}: version {document['version']} needs a newer release")
        return Membership(EtcdSettings.model_validate(document["etcd"]), dict(document["agreed"]))
    except (ValueError, LookupError, TypeError):
        raise BadInputError(f"{path}: damaged; delete it, and the controller will write it again") from None


def read_files(state_dir: Path) -> dict[str, str]:
    """Those that are there, checked. Raises BadInputError."""
    texts = {}
    for name in (*SECRET_FILES, REGISTER_FILE):
        if (path := state_dir / name).exists():
            (Register.read if name == REGISTER_FILE else read_secrets)(path)
            texts[name] = read_text(path)
    return texts


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


class SharedFiles:
    def __init__(self, link: EtcdLink, state_dir: Path) -> None:
        self._link, self._state_dir = link, state_dir
        known = read_membership(state_dir)
        self._agreed = known.agreed if known else {}
        self._revisions: dict[str, int] = {}
        self._turn = asyncio.Lock()

    async def agree(self, *, with_edits: bool = False) -> None:
        """Edits count only at the start, as on SQLite. If nothing has changed, it costs one small read."""
        async with self._turn:
            base = self._link.key(FILES)
            found = await self._link.range(base, etcd.end_of(base), keys_only=True)
            revisions = {row.key[len(base) :].decode(errors="replace"): row.mod_revision for row in found.kvs}
            names = (*SECRET_FILES, REGISTER_FILE)
            stale = [name for name in names if revisions.get(name, 0) != self._revisions.get(name)]
            for name in stale:
                self._revisions[name] = await self._agree_on(name, with_edits)
            if stale:
                await asyncio.to_thread(Membership(self._link.settings, self._agreed).write, self._state_dir)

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
            (Register.read if name == REGISTER_FILE else read_secrets)(path)
            if not (revision := await publish(self._link, name, ours, record)):
                return await self._agree_on(name, with_edits)
            self._agreed[name] = digest(ours)
            return revision
        if record is None:
            return 0
        if ours != theirs:
            if ours is not None and is_edited and with_edits:
                _write(aside := path.with_name(f"{name}.replaced"), ours)
                log.warning("%s now comes from etcd; what it held is in %s", path, aside.name)
            await asyncio.to_thread(_write, path, theirs)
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


class SharedRegister:
    """For commands, which change the register in etcd first, so that no takeover can undo a revocation."""

    def __init__(self, state_dir: Path) -> None:
        membership = read_membership(state_dir)
        assert membership
        self._path, self._settings = state_dir / REGISTER_FILE, membership.settings
        self._record: Any = None

    def fetch(self) -> None:
        async def get() -> Any:
            async with EtcdLink(self._settings) as link:
                return await link.get(link.key(FILES + REGISTER_FILE))

        self._record = asyncio.run(get())
        if self._record:
            _write(self._path, etcd.unpack(self._record))

    def store(self, text: str) -> None:
        async def put() -> int:
            async with EtcdLink(self._settings) as link:
                return await publish(link, REGISTER_FILE, text, self._record)

        if not asyncio.run(put()):
            raise StoreError("another command changed the credentials meanwhile; run this one again")


def _write(path: Path, text: str) -> None:
    try:
        write_for_controller(path, text)
    except OSError as error:
        raise HopsteerError(f"cannot write {path}: {error.strerror}") from None
