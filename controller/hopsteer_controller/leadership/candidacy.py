"""A controller's dealings with etcd between tenures, and its housekeeping during one."""

import asyncio
import logging
from pathlib import Path

from hopsteer_controller.access.register_file import ETCD_FILE, REGISTER_FILE
from hopsteer_controller.leadership.election import Election, Office
from hopsteer_controller.leadership.membership import read_membership
from hopsteer_controller.leadership.origin import begin_empty, read_origin
from hopsteer_controller.leadership.shared_files import SharedFiles
from hopsteer_controller.store.etcd_link import EtcdAwayError, EtcdLink
from hopsteer_controller.store.interface import StoreError
from hopsteer_controller.store.sqlite import DATABASE_FILE, SqliteStore
from hopsteer_runtime.errors import BadInputError, HopsteerError

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.2
# As Kubernetes does. What was written in the last interval stays, for others that watch the same etcd.
_COMPACT_EVERY_S = 300
# An isolation or a rule may outlast its audit record.
_OPERATORS_TABLES = ("audit", "isolations", "rules")


class Candidacy:
    """`problem` is why it could not stand when it last tried, if it could not."""

    def __init__(self, link: EtcdLink, name: str, state_dir: Path) -> None:
        self.election = Election(link, name)
        self.problem: str | None = None
        self._link, self._state_dir = link, state_dir
        self._files = SharedFiles(link, state_dir)
        self.has_joined = False

    @property
    def standing(self) -> str:
        leader = self.election.leader
        return self.problem or (f"{leader} leads" if leader else "none leads yet")

    async def win(self) -> Office:
        """Waits out etcd's absence. It raises BadInputError only for what waiting cannot cure."""
        told = ""
        while True:
            try:
                await self._join()
                if office := await self.election.stand():
                    self.problem = None
                    return office
                await self.election.announce()
                self.problem = None
            except StoreError as error:
                self.problem, self.election.leader = str(error), None
            if told != (told := self.standing):
                log.log(logging.WARNING if self.problem else logging.INFO, "standing by: %s", told)
            await asyncio.sleep(_LOOK_EVERY_S)

    async def follow_files(self) -> None:
        """So that a credential which was issued or revoked beside another controller counts here."""
        told = None
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            try:
                for name in await self._files.agree():
                    if name != REGISTER_FILE:  # the others are read once in a tenure
                        log.warning("%s has changed in etcd; restart this controller to use it", name)
            except EtcdAwayError:
                pass  # the renewals report it
            except HopsteerError as error:
                if told != (told := str(error)):
                    log.error("%s", error)

    async def compact_for_ever(self) -> None:
        """etcd keeps every version of every key until told otherwise, and stops when its quota is full."""
        revision = 0
        while True:
            try:
                earlier, revision = revision, (await self._link.range(self._link.key("term"))).header.revision
                if earlier and self._link.settings.compact:
                    await self._link.compact(earlier)
            except StoreError as error:
                if "has been compacted" not in str(error):  # by etcd itself, or another of its users
                    log.warning("cannot compact etcd, which fills up unless something else does: %s", error)
            await asyncio.sleep(_COMPACT_EVERY_S)

    async def _join(self) -> None:
        origin, is_member = await read_origin(self._link), (self._state_dir / ETCD_FILE).exists()
        if not is_member:
            await self._refuse_to_forget()
        if origin is None:
            if is_member:
                self._refuse_another_prefix()
                log.warning("etcd has lost what it held; starting with no isolations or rules")
            await begin_empty(self._link)
            origin = await read_origin(self._link)
        if not (origin and origin.is_whole):
            raise StoreError("`hopsteer move-state` has not finished; if it has stopped, run it again")
        await self._files.agree(with_edits=not self.has_joined)
        self.has_joined = True

    def _refuse_another_prefix(self) -> None:
        """With a mistyped one it would lead beside the others' leader, and have no isolations."""
        known, prefix = read_membership(self._state_dir), self._link.settings.prefix
        if known and known.etcd.prefix != prefix:
            raise BadInputError(
                f"etcd holds nothing under {prefix}, and this controller last used {known.etcd.prefix};"
                f" correct etcd.prefix, or delete {self._state_dir / ETCD_FILE} to start afresh"
            )

    async def _refuse_to_forget(self) -> None:
        # It would replace etcd's rules when this controller first led.
        if (path := self._state_dir / "rules.json").exists():
            raise BadInputError(
                f"{path} is an earlier release's; run the controller once without etcd and then"
                " `hopsteer move-state`, or move the file away to do without its freezes"
            )
        if (path := self._state_dir / DATABASE_FILE).exists():
            store = SqliteStore(path)
            try:
                has_records = any([await store.scan(table, limit=1) for table in _OPERATORS_TABLES])
            finally:
                await store.close()
            if has_records:
                raise BadInputError(
                    f"{path} may hold isolations and freezes that etcd does not;"
                    f" run `hopsteer move-state` first, or move {DATABASE_FILE}* away to do without them"
                )
