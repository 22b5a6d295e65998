"""Who changed what, and why. A record is committed in the same batch as the change that it tells of."""

import asyncio
import logging
import re
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from hopsteer_controller.store import receipts
from hopsteer_controller.store.documents import from_document, to_document
from hopsteer_controller.store.interface import Change, StoreError, time_key
from hopsteer_proto.isolations import AuditRecord
from hopsteer_proto.plans import matches
from hopsteer_runtime.units import SECOND_NS

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

log = logging.getLogger(__name__)

_TABLE, _KEY = "audit", "[0-9]{20}"
_TRIM_EVERY_NS = 60 * SECOND_NS
# How many records one page of a filtered search looks at.
_MAX_SEARCHED = 5000


class Actor(NamedTuple):
    name: str
    role: str


# No credential has this role, so nobody can pass for the controller.
CONTROLLER = Actor("controller", "controller")


class Action(StrEnum):
    ISOLATE = "isolate"
    AMEND = "amend"
    RELEASE = "release"
    EXPIRE = "expire"
    REFUSE = "refuse"
    WOULD_ISOLATE = "would_isolate"
    WOULD_RELEASE = "would_release"
    TRIP_BREAKER = "trip_breaker"
    RESET_BREAKER = "reset_breaker"
    ADD_RULE = "add_rule"
    REMOVE_RULE = "remove_rule"
    IMPORT_RULES = "import_rules"
    FORGET_AGENT = "forget_agent"
    ISSUE_CREDENTIAL = "issue_credential"
    REVOKE_CREDENTIAL = "revoke_credential"


class AuditLog:
    def __init__(self, state: "State") -> None:
        self._state = state
        self._last_ns = 0
        self._trim_at_ns = 0
        self._trimming: asyncio.Task[None] | None = None

    async def start(self) -> None:
        for key, _ in await self._state.store.scan(_TABLE, reverse=True, limit=1):
            if not re.fullmatch(_KEY, key):
                raise StoreError(f"the stored record {_TABLE}/{key:.80} is damaged: its key is not a time")
            self._last_ns = max(self._last_ns, int(key))

    async def on_period(self, now_ns: int) -> None:
        if now_ns >= self._trim_at_ns and (self._trimming is None or self._trimming.done()):
            self._trim_at_ns = now_ns + _TRIM_EVERY_NS
            self._trimming = asyncio.create_task(self._trim(now_ns))

    async def stop(self) -> None:
        if self._trimming:
            await self._trimming

    def entry(self, actor: Actor, action: Action, subject: str, reason: str = "", detail: str = "") -> Change:
        """For the caller to commit along with its change."""
        # A clock that was set back between runs must not reorder or overwrite records.
        self._last_ns = max(self._state.clock_ns(), self._last_ns + 1)
        record = AuditRecord(
            time_ns=self._last_ns,
            actor=actor.name,
            role=actor.role,
            action=action.value,
            subject=subject,
            reason=reason,
            detail=detail,
        )
        return Change(_TABLE, time_key(record.time_ns), to_document(record))

    async def page(
        self, *, size: int, token: str = "", subject: str = "*", actor: str = "*", since_ns: int = 0
    ) -> tuple[list[AuditRecord], str]:
        """The latest first, and the next page's token if there is one. A search may give a short page."""
        if token and not re.fullmatch(_KEY, token):
            raise ValueError("page_token is not one that this call gave")
        limit = size if subject == actor == "*" else max(size, _MAX_SEARCHED)
        rows = await self._state.store.scan(
            _TABLE, start=time_key(since_ns), end=token or None, reverse=True, limit=limit + 1
        )
        records: list[AuditRecord] = []
        for searched, (key, document) in enumerate(rows):
            if searched == limit or len(records) == size:
                return records, rows[searched - 1][0]
            record = from_document(AuditRecord, document, f"{_TABLE}/{key}")
            if matches(record.subject, [subject]) and matches(record.actor, [actor]):
                records.append(record)
        return records, ""

    async def _trim(self, now_ns: int) -> None:
        settings = self._state.settings.isolation
        oldest_ns = max(0, now_ns - settings.audit_days * 86_400 * SECOND_NS)
        try:
            await self._state.store.trim(_TABLE, before=time_key(oldest_ns), keep=settings.audit_records)
            await self._state.store.trim(
                receipts.TABLE, before=time_key(max(0, now_ns - receipts.KEPT_FOR_NS)), keep=receipts.KEPT
            )
        except StoreError as error:
            log.error("%s", error)
