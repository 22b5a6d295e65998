"""Admits agents and collectors, and carries changes of credentials to their streams and to the audit log."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING

from hopsteer_controller.access.claims import Claims
from hopsteer_controller.access.register import RegisterChange
from hopsteer_controller.access.roles import Caller, Role
from hopsteer_controller.access.titles import HostNames, Titles, short_name
from hopsteer_controller.fleet import Member
from hopsteer_controller.leadership.tenure import DEPOSED
from hopsteer_controller.store.audit import Action, Actor
from hopsteer_controller.store.interface import Change, StoreError

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.25
_AUDIT_AGAIN_S = 5
# An agent that reconnects may leave a stream or two behind until keepalives find them dead.
_MAX_STREAMS_PER_NAME = 4
_TABLE, _AUDITED_KEY = "access", "audited"
_parse_network = lru_cache(maxsize=4096)(ip_network)
_AUDITED_AS = {
    "issue": (Action.ISSUE_CREDENTIAL, ""),
    "replace": (Action.ISSUE_CREDENTIAL, ", in place of an earlier one"),
    "revoke": (Action.REVOKE_CREDENTIAL, ""),
    "forget": (Action.REVOKE_CREDENTIAL, ", and its name freed"),
}


class RefusedError(Exception):
    """The agent may not be who it says it is."""


class ReplacedError(Exception):
    """A newer stream has taken this one's place."""


@dataclass(slots=True, eq=False)
class _Session:
    digest: str
    caller: Caller
    scope: asyncio.Timeout
    ended_by: Exception | None = None

    def end(self, error: Exception) -> None:
        if self.ended_by is None:
            self.ended_by = error
            self.scope.reschedule(0)


class AccessKeeper:
    def __init__(self, state: "State") -> None:
        self._state = state
        self._hosts = HostNames(state.names)
        self.claims = Claims(state.fleet, Titles(state.gate.register.issued, self._hosts))
        self._sessions: dict[tuple[Role, str], list[_Session]] = {}
        self._reviewed_ns = time.time_ns()
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        self._tasks = [asyncio.create_task(self._watch()), asyncio.create_task(self._audit_for_ever())]

    async def on_period(self, now_ns: int) -> None:
        """Its own tasks do the work, since they wait on the disk."""

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def speaks_for(self, member: Member, address: str) -> bool:
        return self.claims.speaks_for(member, address)

    def collects_for(self, collector: Member, address: str | None) -> bool:
        """`None` stands for traffic whose addresses are not known."""
        credential = self.claims.titles.issued.collectors.get(collector.name.lower())
        if credential is None or not credential.networks:
            return True
        return address is not None and _is_within(address, credential.networks)

    @asynccontextmanager
    async def session(
        self, name: str, caller: Caller, digest: str, certified: Sequence[str] | None
    ) -> AsyncIterator[None]:
        """Raises RefusedError or ReplacedError, at once or out of the body, when the right to the name ends.

        `certified` are the names in the client's certificate, where one is required.
        """
        if not self._state.tenure.is_held():
            raise ReplacedError(DEPOSED)
        self._state.gate.register.refresh()
        self._take_up_changes()
        if not caller.is_shared and name != caller.name:
            raise RefusedError(
                f"this credential is for {caller.name}, but the {caller.role} is called {name}"
            )
        if certified is not None and not any(_is_named(name, subject) for subject in certified):
            subjects = ", ".join(dict.fromkeys(certified)) or "no host"
            raise RefusedError(f"the client certificate is for {subjects!r:.200}, not for {name}")
        session = _Session(digest, caller, asyncio.timeout(None))
        if objection := self._objection(name, session):
            raise objection
        sessions = self._sessions.setdefault((caller.role, name), [])
        for old in sessions[: 1 - _MAX_STREAMS_PER_NAME]:
            old.end(ReplacedError(f"another {caller.role} is now called {name}"))
        sessions.append(session)
        try:
            async with session.scope:
                yield
        except TimeoutError as error:
            raise session.ended_by or error from None
        finally:
            sessions.remove(session)
            if not sessions:
                del self._sessions[caller.role, name]

    def _objection(self, name: str, session: _Session) -> RefusedError | None:
        titles = self.claims.titles
        if not session.caller.is_shared:
            is_valid = titles.issued.holder(session.digest, time.time_ns())
            return None if is_valid else RefusedError(f"the credential of {name} was revoked or replaced")
        if (role := session.caller.role) is not Role.AGENT:
            issued = titles.issued.collectors if role is Role.COLLECTOR else titles.issued.shards
            problem = f"{name} has been issued its own credential, so {role.token_file} will not do"
            return RefusedError(problem) if name.lower() in issued else None
        if not self._state.settings.access.shared_agent_token:
            return RefusedError("the shared agent.token is turned off; use `hopsteer credentials issue`")
        if titles.is_reserved(name):
            return RefusedError(f"{name} has been issued its own credential, so agent.token will not do")
        return None

    def _take_up_changes(self) -> None:
        issued, now_ns = self._state.gate.register.issued, time.time_ns()
        if issued is not self.claims.titles.issued:
            self.claims.retitle(Titles(issued, self._hosts))
        elif not issued.lapses_between(self._reviewed_ns, now_ns):
            return
        self._reviewed_ns = now_ns
        for (_, name), sessions in self._sessions.items():
            for session in sessions:
                if error := self._objection(name, session):
                    session.end(error)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            await asyncio.to_thread(self._state.gate.register.refresh)
            self._take_up_changes()

    async def _audit_for_ever(self) -> None:
        """The place reached is committed with the records, so a crash neither loses nor repeats one."""
        store, audited_ns = self._state.store, None
        while True:
            wait_s = float(_AUDIT_AGAIN_S)
            with suppress(StoreError):  # the store's other users report it
                if audited_ns is None:
                    audited_ns = int((await store.get(_TABLE, _AUDITED_KEY) or {}).get("time_ns", 0))
                if news := self._state.gate.register.issued.changes_after(audited_ns):
                    place = Change(_TABLE, _AUDITED_KEY, {"version": 1, "time_ns": news[-1].time_ns})
                    await store.commit(
                        [*(entry for change in news for entry in self._entries(change)), place]
                    )
                    audited_ns = news[-1].time_ns
                wait_s = _LOOK_EVERY_S
            await asyncio.sleep(wait_s)

    def _entries(self, change: RegisterChange) -> Iterator[Change]:
        action, remark = _AUDITED_AS[change.action]
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(change.time_ns // 10**9))
        is_whole = change.count == len(change.names)
        for subject in change.names if is_whole else [f"{change.names[0]} and {change.count - 1:,} more"]:
            yield self._state.audit.entry(
                Actor(change.actor, "account"),
                action,
                subject,
                detail=f"{change.role} role{remark}, at {when}",
            )


@lru_cache(maxsize=1 << 17)
def _is_within(address: str, networks: tuple[str, ...]) -> bool:
    parsed = ip_address(address)
    return any(parsed in _parse_network(network) for network in networks)


def _is_named(name: str, subject: str) -> bool:
    """A site's host certificates usually have the domain, where host names may not."""
    return name.lower() in (subject.lower(), short_name(subject))
