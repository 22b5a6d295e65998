"""The agents that have connected, and the directory of their NIC addresses."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from hopsteer_controller.transit import Transit
from hopsteer_proto.collectors import CollectorHealth
from hopsteer_proto.records import AgentStatus

MAX_AGENTS = 65_536
MAX_NIC_ADDRESSES = 256


class FleetFullError(Exception):
    """Every place is taken by a connected agent."""


@dataclass(slots=True)
class Member:
    name: str
    boot_id: int
    heard_ns: int
    kind: Literal["agent", "collector", "shard"] = "agent"
    mode: str = ""
    feedback_endpoint: str = ""
    nic_addresses: tuple[str, ...] = ()
    is_shared: bool = True
    # Addresses that it listed and was not given. They become its own if their holder leaves.
    refused_addresses: frozenset[str] = frozenset()
    # When the controller will have made up for the time that it has spent on this agent.
    repaid_ns: int = 0
    transit: Transit = field(default_factory=Transit)
    # Whether its last routine report under overload was dropped.
    was_shed: bool = False
    # Whether it marks every report that has trouble as urgent.
    marks_trouble: bool = False
    streams: int = 0
    last_sequence: int | None = None
    collector_health: CollectorHealth | None = None
    reports: Counter[str] = field(default_factory=Counter)

    def is_new_report(self, sequence: int) -> bool:
        """Agents resend what was not acknowledged, so a report can arrive twice."""
        if self.last_sequence is not None:
            if sequence <= self.last_sequence:
                self.reports["repeated"] += 1
                return False
            if missed := min(sequence - self.last_sequence - 1, 1 << 32):
                self.reports["missed"] += missed
        self.last_sequence = sequence
        return True


class Fleet:
    def __init__(self) -> None:
        self._members: dict[str, Member] = {}
        self._owners: dict[str, Member] = {}
        self._past_reports = Counter(ingested=0)

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def join(
        self,
        name: str,
        *,
        boot_id: int,
        mode: str,
        nic_addresses: Iterable[str],
        feedback_endpoint: str,
        now_ns: int,
    ) -> Member:
        """A restarted agent replaces its earlier self. The caller must `leave` when the stream ends."""
        member = self._members.get(name)
        if member is None and len(self._members) >= MAX_AGENTS:
            self._drop_longest_gone()
        if member is not None:
            self.withdraw(member, member.nic_addresses)
        if member is None or member.boot_id != boot_id:
            self._past_reports.update(member.reports if member else ())
            member = self._members[name] = Member(
                name, boot_id, now_ns, repaid_ns=member.repaid_ns if member else 0
            )
        member.mode, member.feedback_endpoint, member.heard_ns = mode, feedback_endpoint, now_ns
        member.streams += 1
        self.grant(member, nic_addresses)
        return member

    def grant(self, member: Member, addresses: Iterable[str]) -> None:
        """Whoever held them loses them, so the caller must have checked the member's right."""
        for address in addresses:
            if holder := self._owners.get(address):
                self.withdraw(holder, [address])
            self._owners[address] = member
            member.nic_addresses += (address,)

    def withdraw(self, member: Member, addresses: Iterable[str]) -> None:
        lost = set(addresses).intersection(member.nic_addresses)
        member.nic_addresses = tuple(address for address in member.nic_addresses if address not in lost)
        for address in lost:
            del self._owners[address]

    def members(self) -> Iterable[Member]:
        return self._members.values()

    def get(self, name: str) -> Member | None:
        return self._members.get(name)

    def holder_of(self, address: str) -> Member | None:
        return self._owners.get(address)

    def leave(self, member: Member) -> None:
        member.streams -= 1

    def forget(self, name: str) -> None:
        """Drops an agent, unless it is connected."""
        if (member := self._members.get(name)) and not member.streams:
            self.withdraw(self._members.pop(name), member.nic_addresses)
            self._past_reports.update(member.reports)

    def is_current(self, member: Member) -> bool:
        return self._members.get(member.name) is member

    def feedback_endpoints(self, nic_addresses: Iterable[str]) -> dict[str, str]:
        owners = {address: self._owners.get(address) for address in nic_addresses}
        return {
            address: owner.feedback_endpoint
            for address, owner in owners.items()
            if owner and owner.feedback_endpoint
        }

    def names(self) -> list[str]:
        return sorted(self._members)

    def owner_of(self, address: str) -> str | None:
        """The name of the agent, connected or not, that has this NIC address."""
        owner = self._owners.get(address)
        return owner.name if owner else None

    def addresses_of(self, name: str) -> tuple[str, ...]:
        member = self._members.get(name)
        return member.nic_addresses if member else ()

    def report_totals(self) -> dict[str, int]:
        """By outcome, with those of agents since restarted or forgotten, so that none ever falls."""
        totals = dict(self._past_reports)
        for member in self._members.values():
            for outcome, count in member.reports.items():
                totals[outcome] = totals.get(outcome, 0) + count
        totals.pop("refused_addresses", None)  # it is set at each connection, and not added to
        return totals

    def sharing_token(self) -> list[str]:
        """The agents that last connected with the shared agent.token."""
        return sorted(name for name, member in self._members.items() if member.is_shared)

    def status(self, name: str, now_ns: int) -> AgentStatus:
        member = self._members[name]
        return AgentStatus(
            name=name,
            mode=member.mode,
            connected=member.streams > 0,
            age_ns=max(0, now_ns - member.heard_ns),
            reports=dict(member.reports),
            shared_token=member.is_shared,
        )

    def _drop_longest_gone(self) -> None:
        gone = [member for member in self._members.values() if not member.streams]
        if not gone:
            raise FleetFullError(f"the controller already has {MAX_AGENTS:,} agents")
        self.forget(min(gone, key=lambda member: member.heard_ns).name)
