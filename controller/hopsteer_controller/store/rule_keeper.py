"""Keeps the rulebook in the store. A rule takes force before it is written: no disk can hold up a freeze."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hopsteer_controller.rulebook import KnownAgent, describe_rule
from hopsteer_controller.store.audit import CONTROLLER, Action, Actor
from hopsteer_controller.store.documents import change_of, read_table
from hopsteer_controller.store.interface import Change, StoreError
from hopsteer_controller.store.receipts import receipt_for
from hopsteer_controller.store.sqlite_file import sync_folder
from hopsteer_controller.subjects import unknown
from hopsteer_proto.defaults import check_pattern
from hopsteer_proto.isolations import AgentNames
from hopsteer_proto.plans import matches
from hopsteer_proto.records import Rule
from hopsteer_runtime.errors import HopsteerError
from hopsteer_runtime.units import SECOND_NS, count_of

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

log = logging.getLogger(__name__)

_RULES, _IN_FORCE, _AGENTS = "rules", "in_force", "agents"
_SAVE_EVERY_NS = SECOND_NS
_MAX_UNSAVED_RECORDS = 10_000
_MAX_PATTERNS = 64


class UnsavedError(HopsteerError):
    """The change is in force, and will be written when the disk allows."""


@dataclass(frozen=True)
class _StoredRules:
    rules: tuple[Rule, ...]


class RuleKeeper:
    """`shed` counts the audit records that found no room in memory while the store refused them."""

    def __init__(self, state: "State") -> None:
        self.shed = 0
        self._state = state
        self._saved_rules: tuple[Rule, ...] = ()
        self._unsaved_records: list[Change] = []
        self._imported: Path | None = None
        self._turn = asyncio.Lock()
        self._saving: asyncio.Task[None] | None = None
        self._save_at_ns = 0
        self._has_failed = False

    async def start(self) -> None:
        """A rules.json wins over the store: only an earlier release writes one, so it ran last."""
        state, rulebook = self._state, self._state.rulebook
        stored = await read_table(state.store, _RULES, _StoredRules)
        self._saved_rules = stored[_IN_FORCE].rules if stored else ()
        rulebook.restore(self._saved_rules, await read_table(state.store, _AGENTS, KnownAgent))
        if (path := state.settings.state_dir / "rules.json").exists():
            rulebook.load(path)
            self._imported = path
            self._note(
                CONTROLLER, Action.IMPORT_RULES, path.name, detail=count_of(len(rulebook.rules()), "rule")
            )
            await self._save_quietly()

    async def on_period(self, now_ns: int) -> None:
        if now_ns >= self._save_at_ns and (self._saving is None or self._saving.done()):
            self._save_at_ns = now_ns + _SAVE_EVERY_NS
            self._state.rulebook.note_agents(self._state.downlinks, now_ns)
            self._state.rulebook.forget_long_gone(now_ns)
            self._saving = asyncio.create_task(self._save_quietly())

    async def stop(self) -> None:
        await self._save_quietly()

    async def change(self, actor: Actor, add: Sequence[Rule], remove: Sequence[Rule]) -> None:
        """Raises LookupError or ValueError, with nothing changed, or else UnsavedError."""
        state = self._state
        for agent in state.rulebook.change(add, remove, state.clock_ns()):
            state.send_orders(agent)
        for action, verb, rules in ((Action.REMOVE_RULE, "removed", remove), (Action.ADD_RULE, "added", add)):
            for rule in dict.fromkeys(rules):
                log.warning("%s %s: host %s, job %s", rule.kind, verb, rule.host, rule.job)
                reason = rule.reason if action is Action.ADD_RULE else ""
                self._note(actor, action, rule.host, reason, describe_rule(rule))
        await self._save_for_caller(state.rulebook.state())

    async def forget(self, actor: Actor, patterns: Sequence[str]) -> list[str]:
        """Forgets the agents that match and are not connected. It raises as `change` does."""
        state = self._state
        if not 0 < len(patterns) <= _MAX_PATTERNS:
            raise ValueError(f"give 1 to {_MAX_PATTERNS} names or patterns")
        gone: set[str] = set()
        for pattern in map(check_pattern, patterns):
            names = {name for name in state.rulebook.agent_names() if matches(name, [pattern])}
            if not names:
                raise unknown(f"no agent is called {pattern}", pattern, state.rulebook.agent_names())
            if not (absent := names - state.downlinks.keys()):
                raise ValueError(f"{min(names)} is connected; stop its agent first")
            gone |= absent
        state.rulebook.forget(gone)
        for name in sorted(gone):
            state.fleet.forget(name)
            self._note(actor, Action.FORGET_AGENT, name)
        await self._save_for_caller(AgentNames(agents=tuple(sorted(gone))))
        return sorted(gone)

    def _note(self, actor: Actor, action: Action, subject: str, reason: str = "", detail: str = "") -> None:
        if len(self._unsaved_records) < _MAX_UNSAVED_RECORDS:
            self._unsaved_records.append(self._state.audit.entry(actor, action, subject, reason, detail))
        else:
            self.shed += 1
            if self.shed.bit_count() == 1:
                log.error("audit records have no room to wait for the disk; shed so far: %d", self.shed)

    async def _save_for_caller(self, answer: object) -> None:
        if len(self._unsaved_records) < _MAX_UNSAVED_RECORDS:
            self._unsaved_records += receipt_for(answer)
        try:
            await self._save()
        except StoreError as error:
            raise UnsavedError(f"the change is in force, but a restart would lose it: {error}") from None

    async def _save_quietly(self) -> None:
        with suppress(StoreError):
            await self._save()

    async def _save(self) -> None:
        rulebook = self._state.rulebook
        async with self._turn:
            rules, records = rulebook.rules(), list(self._unsaved_records)
            agents, rulebook.unsaved_agents = rulebook.unsaved_agents, set()
            changes = [change_of(_AGENTS, name, rulebook.agent(name)) for name in agents]
            if rules != self._saved_rules:
                changes.append(change_of(_RULES, _IN_FORCE, _StoredRules(rules)))
            try:
                await self._state.store.commit(changes + records)
                self._saved_rules = rules
                del self._unsaved_records[: len(records)]
                if self._imported:
                    await asyncio.to_thread(_set_aside, self._imported)
            except StoreError as error:
                rulebook.unsaved_agents |= agents
                if not self._has_failed:
                    log.error("%s", error)
                self._has_failed = True
                raise
            self._imported, self._has_failed = None, False


def _set_aside(path: Path) -> None:
    """Until this is done, a restart would import the file again, over any later change."""
    try:
        with suppress(FileNotFoundError):
            path.replace(path.with_name(f"{path.name}.imported"))
        sync_folder(path.parent)
    except OSError as error:
        raise StoreError(f"cannot rename {path}: {error.strerror}") from None
