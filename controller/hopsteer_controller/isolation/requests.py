"""Carries out an operator's requests.

Each raises ValueError for bad input, LookupError for an unknown name, or StoreError, with nothing changed.
"""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from hopsteer_controller.isolation.automation import Automation
from hopsteer_controller.isolation.caps import Caps
from hopsteer_controller.isolation.ledger import Ledger, key_of
from hopsteer_controller.store.audit import Action, Actor
from hopsteer_controller.store.interface import StoreError
from hopsteer_controller.store.receipts import receipt_for
from hopsteer_controller.subjects import Subject, UnknownSubjectError, nearest
from hopsteer_proto.isolations import Breaker, Isolated, IsolateRequest, Isolation, Released, ReleaseRequest
from hopsteer_runtime.units import SECOND_NS, format_duration

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

MAX_REASON_LENGTH = 1000
MAX_EXPIRY_S = 366 * 86_400
# Not even force passes these. Every agent is sent the links.
MAX_NODES = 65_536
MAX_LINKS = 4096


class PastCapError(Exception):
    """The request is sound, but would take too much away."""


class Requests:
    def __init__(self, state: "State", ledger: Ledger, automation: Automation, caps: Caps) -> None:
        self._state, self._ledger, self._automation, self._caps = state, ledger, automation, caps

    def preview(self, actor: Actor, request: IsolateRequest) -> Isolated:
        state, current = self._state, self._ledger.isolations
        _check_reason(request.reason)
        if request.expires_in_s is not None and not 1 <= request.expires_in_s <= MAX_EXPIRY_S:
            raise ValueError("an expiry must be from 1 second to 366 days away")
        subject, now_ns = self._subject(request), state.clock_ns()
        impact, past_cap = self._caps.assess(subject, current.values(), len(state.diagnoser.links()))
        jobs = state.history.jobs_on(links=subject.links, hosts=impact.hosts)
        nics = impact.nics or (state.fleet.addresses_of(subject.host) if subject.host else ())
        isolation = Isolation(
            subject=subject.name,
            node=subject.host,
            reason=request.reason,
            actor=actor.name,
            since_ns=now_ns,
            expires_ns=now_ns + request.expires_in_s * SECOND_NS if request.expires_in_s else None,
            is_forced=past_cap is not None,
        )
        wanted = [
            replace(isolation, subject=state.subjects.name_of(link), link=link, name=name)
            for link, name in zip(subject.links, subject.link_names, strict=True)
        ] or [isolation]
        pairs = [(new, self._in_force(new)) for new in wanted]
        isolations = tuple(_amended(old, new) if old else new for new, old in pairs)
        return Isolated(
            subject=subject.name,
            isolations=isolations,
            impact=replace(impact, jobs=tuple(jobs), nics=nics),
            is_changed=isolations != tuple(old for _, old in pairs),
            past_cap=past_cap,
        )

    async def isolate(self, actor: Actor, request: IsolateRequest) -> Isolated:
        """It also raises PastCapError."""
        if not request.reason.strip():
            raise ValueError("reason is required: say why, for whoever finds this isolation")
        refusal = None
        try:
            async with self._ledger.batch(actor) as batch:
                outcome = self.preview(actor, request)
                if refusal := self._refusal(outcome, request.force):
                    batch.note(Action.REFUSE, outcome.subject, request.reason, refusal)
                for isolation in () if refusal else outcome.isolations:
                    if isolation != (old := self._in_force(isolation)):
                        action = Action.AMEND if old else Action.ISOLATE
                        batch.change(action, isolation, request.reason, _terms(request, outcome.past_cap))
                if batch.changes:
                    batch.records += receipt_for(outcome)
        except StoreError:
            if not refusal:
                raise
        if refusal:
            raise PastCapError(refusal)
        return outcome

    async def release(self, actor: Actor, request: ReleaseRequest) -> Released:
        _check_reason(request.reason)
        current = self._ledger.isolations
        async with self._ledger.batch(actor) as batch:
            name, keys = self._keys_to_release(request.subject, request.cable)
            lifted = tuple(current[key] for key in keys if key in current)
            for isolation in lifted:
                batch.change(Action.RELEASE, isolation, request.reason)
            case = self._automation.cases.get(name)
            if is_rehearsed := bool(case and case.is_rehearsed and not lifted):
                batch.note(Action.WOULD_RELEASE, name, request.reason)
            if is_rehearsed or any(isolation.node for isolation in lifted):
                batch.plan = self._automation.spare(name, batch.now_ns)
            remaining: tuple[Isolation, ...] = ()
            with suppress(LookupError, ValueError):
                both_ways = self._keys_to_release(request.subject, True)[1]
                remaining = tuple(current[key] for key in both_ways if key in current and key not in keys)
            outcome = Released(subject=name, isolations=lifted, remaining=remaining)
            if batch.records:
                batch.records += receipt_for(outcome)
        return outcome

    async def reset_breaker(self, actor: Actor, reason: str) -> Breaker:
        _check_reason(reason)
        async with self._ledger.batch(actor) as batch:
            if (tripped := self._automation.breaker).is_tripped:
                batch.plan.breaker = Breaker(since_ns=batch.now_ns, reason=reason)
                batch.note(Action.RESET_BREAKER, "breaker", reason, f"it had tripped: {tripped.reason}")
                batch.records += receipt_for(batch.plan.breaker)
        return self._automation.breaker

    def _in_force(self, isolation: Isolation) -> Isolation | None:
        return self._ledger.isolations.get(key_of(isolation.link or isolation.subject))

    def _subject(self, request: IsolateRequest) -> Subject:
        state = self._state
        if bool(request.node) == bool(request.subject):
            raise ValueError("give either node, or subject for a link")
        text = request.node or request.subject
        if key_of(text) in self._ledger.isolations and not request.cable:
            return Subject(name=text, host=text)
        try:
            subject = state.subjects.resolve(text, both_ways=request.cable)
        except UnknownSubjectError as error:
            if state.names:
                raise
            subject = state.subjects.resolve(text, both_ways=request.cable, on_trust=True)
            # With nothing to check a name against, the operator's word is all that there is.
            if not request.force and (
                state.rulebook.agent_names() if subject.host else state.diagnoser.links()
            ):
                raise UnknownSubjectError(f"{error} (force takes the name as it is)") from None
        if subject.switch:
            raise ValueError(
                f"{subject.switch} is a switch; isolate its links, as in '{subject.switch}:PORT'"
            )
        if subject.is_bundle:
            raise ValueError(
                f"the topology is only a hierarchy, so {subject.name} stands for any number of cables;"
                " give telemetry's IDs, as in 'switch 101 port 11'"
            )
        if request.node and not subject.host:
            raise ValueError(f"{subject.name} is a link, so give it as subject and not as node")
        if request.cable and subject.host:
            raise ValueError(f"{subject.host} is a node, and only a link stands for a cable")
        return self._as_in_topology(subject)

    def _as_in_topology(self, subject: Subject) -> Subject:
        """An agent may go by another name than its host, and one host must make one isolation."""
        host = subject.host and self._state.devices.host_of(subject.host)
        links = tuple(map(self._ledger.as_stored, subject.links))
        return Subject(name=host, host=host) if host else replace(subject, links=links)

    def _refusal(self, outcome: Isolated, is_forced: bool) -> str | None:
        added = [isolation for isolation in outcome.isolations if not self._in_force(isolation)]
        links = sum(isolation.link is not None for isolation in (*self._ledger.isolations.values(), *added))
        if links > MAX_LINKS or len(self._ledger.isolations) + len(added) - links > MAX_NODES:
            return (
                f"at most {MAX_NODES:,} nodes and {MAX_LINKS:,} directed links can be isolated, even by force"
            )
        if outcome.past_cap and not is_forced:
            return f"{outcome.past_cap}; release something first, or force it"
        return None

    def _keys_to_release(self, text: str, both_ways: bool) -> tuple[str, list[str]]:
        """Whatever is listed can be released by its listed name, even if nothing else knows that any more."""
        current, typed = self._ledger.isolations, " ".join(text.split())
        listed = [key for key, isolation in current.items() if isolation.subject == typed]
        try:
            subject = self._as_in_topology(self._state.subjects.resolve(text, both_ways=both_ways))
        except UnknownSubjectError as error:
            if listed:
                return typed, listed
            with suppress(UnknownSubjectError):
                links = self._state.subjects.resolve(text, on_trust=True).links
                if links and key_of(links[0]) in current:
                    return str(links[0]), [key_of(links[0])]
            guess = nearest(typed, [isolation.subject for isolation in current.values()])
            raise UnknownSubjectError(
                f"{typed:.80} is not isolated; did you mean {guess}?" if guess else error
            ) from None
        if subject.switch and not listed:
            raise ValueError(f"{subject.switch} is a switch; release its links one by one")
        keys = [key_of(subject.host)] if subject.host else map(key_of, subject.links)
        return subject.name, list(dict.fromkeys([*listed, *keys]))


def _check_reason(reason: str) -> None:
    """Any text is kept as it is. Whoever shows it makes it safe."""
    if len(reason) > MAX_REASON_LENGTH:
        raise ValueError(f"the reason has {len(reason):,} characters, and the limit is {MAX_REASON_LENGTH:,}")


def _amended(old: Isolation, new: Isolation) -> Isolation:
    """An operator who isolates what the automation took out takes it over, so it stays until released."""
    if (old.reason, old.expires_ns, old.is_automatic) == (new.reason, new.expires_ns, False):
        return old
    return replace(new, since_ns=old.since_ns, is_forced=old.is_forced)


def _terms(request: IsolateRequest, past_cap: str | None) -> str:
    expiry = f"for {format_duration(request.expires_in_s * SECOND_NS)}" if request.expires_in_s else ""
    return "; ".join(filter(None, (expiry, past_cap and f"forced: {past_cap}")))
