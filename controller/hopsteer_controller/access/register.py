"""The credentials that have been issued. It holds only hashes of their tokens, and does no I/O."""

import hashlib
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hopsteer_controller.access.roles import Role
from hopsteer_controller.fleet import MAX_NIC_ADDRESSES
from hopsteer_proto.defaults import check_name
from hopsteer_runtime.addresses import canonical_ip, canonical_network
from hopsteer_runtime.errors import BadInputError, HopsteerError
from hopsteer_runtime.stored_file import StoredFile

# A controller that was stopped for more changes than this misses the oldest in its audit log.
_KEPT_CHANGES = 1000
_NAMES_PER_CHANGE = 64

_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_Time = Annotated[int, Field(ge=0, lt=1 << 63)]
_Text = Annotated[str, Field(pattern="^[ -~]{1,300}$")]
Action = Literal["issue", "replace", "revoke", "forget"]


def digest_of(token: str) -> str:
    """Issued tokens are 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def check_credential_name(name: str, role: Role) -> None:
    try:
        check_name(name if role.is_daemon else re.sub("(?<=.)@", ".", name))
    except ValueError as error:
        raise BadInputError(str(error)) from None
    if name.lower().endswith(".token"):
        raise BadInputError(f"{name}: names that end in .token stand for the shared tokens")
    if name.lower() == "controller" and role is not Role.AGENT:
        raise BadInputError(f"{name}: the audit log keeps this name for the controller's own acts")


@dataclass(frozen=True, kw_only=True)
class Credential:
    """A revoked one is kept, so that the shared token cannot take its name."""

    name: _Text
    role: Role
    sha256: _Digest
    issued_ns: _Time
    issued_by: _Text
    addresses: tuple[Annotated[str, AfterValidator(canonical_ip)], ...] = ()
    # A collector may report only traffic to or from these, if there are any.
    networks: tuple[Annotated[str, AfterValidator(canonical_network)], ...] = ()
    certified_until_ns: _Time | None = None
    # The token that this one replaced, while both are accepted.
    earlier_sha256: _Digest | None = None
    earlier_until_ns: _Time | None = None
    revoked_ns: _Time | None = None

    @property
    def is_revoked(self) -> bool:
        return self.revoked_ns is not None


@dataclass(frozen=True, kw_only=True)
class RegisterChange:
    """One command, for the audit log. `names` are the first of `count`."""

    time_ns: _Time
    actor: _Text
    action: Action
    role: Role
    names: Annotated[tuple[_Text, ...], Field(min_length=1)]
    count: int


class Register(StoredFile):
    credentials: list[Credential] = Field(default_factory=list)
    changes: list[RegisterChange] = Field(default_factory=list)

    def to_text(self) -> str:
        """An item to a line, for grep and diff."""

        def lines(items: Iterable[object]) -> str:
            kept = (
                {key: value for key, value in vars(item).items() if value not in (None, ())} for item in items
            )
            return ",\n".join(map(json.dumps, kept))

        return (
            f'{{"version": {self.version},\n"credentials": [\n{lines(self.credentials)}\n],\n'
            f'"changes": [\n{lines(self.changes)}\n]}}\n'
        )

    def by_name(self) -> dict[str, Credential]:
        """By the name in lower case, since two that differ only in case would pass for each other."""
        return {credential.name.lower(): credential for credential in self.credentials}

    def issue(self, issued: Sequence[Credential], *, may_replace: bool, overlap_ns: int = 0) -> None:
        """All share a role, a time and an issuer. If one is refused, nothing changes."""
        held = self.by_name()
        batches: dict[Action, list[Credential]] = {"issue": [], "replace": []}
        for new in issued:
            old = held.get(new.name.lower())
            if old and not old.is_revoked:
                new = _succeed(old, new, may_replace, overlap_ns)
            batches["replace" if old and not old.is_revoked else "issue"].append(new)
            held[new.name.lower()] = new
        _check_addresses(held.values())
        self.credentials = list(held.values())
        for action, batch in batches.items():
            self._note(action, batch, issued[0].issued_by, issued[0].issued_ns)

    def revoke(self, names: Iterable[str], *, forget: bool, actor: str, now_ns: int) -> list[Credential]:
        """Returns those that it changed. With `forget`, their names are free again."""
        held = self.by_name()
        named = {name.lower(): name for name in names}
        if unknown := [name for key, name in named.items() if key not in held]:
            raise HopsteerError(f"no credential is called {unknown[0]!r:.60}; nothing was revoked")
        changed = [held[key] for key in named if forget or not held[key].is_revoked]
        for old in changed:
            if forget:
                del held[old.name.lower()]
            else:
                held[old.name.lower()] = replace(old, revoked_ns=now_ns)
        self.credentials = list(held.values())
        for role in Role:
            self._note(
                "forget" if forget else "revoke", [c for c in changed if c.role is role], actor, now_ns
            )
        return changed

    def _note(self, action: Action, batch: Sequence[Credential], actor: str, now_ns: int) -> None:
        if batch:
            change = RegisterChange(
                # The controller knows by this time which changes it has audited, so it must rise.
                time_ns=max(now_ns, self.changes[-1].time_ns + 1) if self.changes else now_ns,
                actor=actor,
                action=action,
                role=batch[0].role,
                names=tuple(credential.name for credential in batch[:_NAMES_PER_CHANGE]),
                count=len(batch),
            )
            self.changes = [*self.changes, change][-_KEPT_CHANGES:]


class Issued:
    """A register, indexed so that no look-up grows with its size."""

    def __init__(self, register: Register) -> None:
        self._changes = register.changes
        self.agents: Mapping[str, Credential] = {
            key: credential for key, credential in register.by_name().items() if credential.role is Role.AGENT
        }
        self.collectors = {c.name.lower(): c for c in register.credentials if c.role is Role.COLLECTOR}
        self.shards = {c.name.lower() for c in register.credentials if c.role is Role.SHARD}
        valid = [credential for credential in register.credentials if not credential.is_revoked]
        self.agent_at = {address: credential.name for credential in valid for address in credential.addresses}
        self._by_digest = {
            digest: credential
            for credential in valid
            for digest in (credential.sha256, credential.earlier_sha256)
            if digest
        }
        self._lapses_ns = sorted({credential.earlier_until_ns or 0 for credential in valid})

    def holder(self, digest: str, now_ns: int) -> Credential | None:
        found = self._by_digest.get(digest)
        return found if found and (digest == found.sha256 or now_ns < (found.earlier_until_ns or 0)) else None

    def lapses_between(self, start_ns: int, end_ns: int) -> bool:
        """Whether any replaced token stops being accepted in that time."""
        return bisect_right(self._lapses_ns, start_ns) != bisect_right(self._lapses_ns, end_ns)

    def changes_after(self, time_ns: int) -> list[RegisterChange]:
        return self._changes[bisect_right(self._changes, time_ns, key=lambda change: change.time_ns) :]


def _succeed(old: Credential, new: Credential, may_replace: bool, overlap_ns: int) -> Credential:
    if old.role is not new.role:
        raise HopsteerError(f"{old.name} already has the {old.role} role; revoke it first")
    if not may_replace:
        raise HopsteerError(f"{old.name} already has a credential; add --replace or --skip-existing")
    new = replace(new, addresses=new.addresses or old.addresses, networks=new.networks or old.networks)
    if not overlap_ns:
        return new
    return replace(new, earlier_sha256=old.sha256, earlier_until_ns=new.issued_ns + overlap_ns)


def _check_addresses(credentials: Iterable[Credential]) -> None:
    holders: dict[str, str] = {}
    for credential in credentials:
        if len(credential.addresses) > MAX_NIC_ADDRESSES:
            raise BadInputError(f"{credential.name}: a host may have {MAX_NIC_ADDRESSES} addresses at most")
        for address in () if credential.is_revoked else credential.addresses:
            if holders.setdefault(address, credential.name) != credential.name:
                raise HopsteerError(
                    f"{address} cannot belong to both {holders[address]} and {credential.name}"
                )
