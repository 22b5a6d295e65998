"""The collectors of switch exports that have reported. They are not hosts, so the fleet has none of them."""

from collections.abc import Iterable

from hopsteer_controller.fleet import Fleet, Member
from hopsteer_proto.collectors import CollectorHealth, CollectorStatus
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import SECOND_NS

_GONE_SHOWN_FOR_NS = 86_400 * SECOND_NS
# While its collector goes on reporting. By then the NIC's host may be capturing for itself.
_UNMENTIONED_FOR_NS = 600 * SECOND_NS
_MAX_ADDRESSES = 262_144


class Collectors:
    def __init__(self, agents: Fleet) -> None:
        self.fleet = Fleet()
        self._agents = agents
        self._receivers: LruTable[str, tuple[Member, int]] = LruTable(_MAX_ADDRESSES)

    def note_receivers(self, reporter: Member, addresses: Iterable[str]) -> None:
        sighting = reporter, reporter.heard_ns
        for address in addresses:
            self._receivers.touch(address, lambda _: sighting)
            self._receivers[address] = sighting

    def is_seen_in_exports(self, address: str, now_ns: int) -> bool:
        """Probes to such a NIC go unanswered when exports are sampled or lost, or the collector is down."""
        if address not in self._receivers:
            return False
        reporter, seen_ns = self._receivers[address]
        return reporter.heard_ns - seen_ns < _UNMENTIONED_FOR_NS and now_ns - seen_ns < _GONE_SHOWN_FOR_NS

    def statuses(self, now_ns: int) -> tuple[CollectorStatus, ...]:
        alone = [_status(member, now_ns, in_agent=False) for member in self.fleet.members()]
        inside = [_status(m, now_ns, in_agent=True) for m in self._agents.members() if m.collector_health]
        shown = (s for s in alone + inside if s.connected or s.age_ns < _GONE_SHOWN_FOR_NS)
        return tuple(sorted(shown, key=lambda status: status.name))


def _status(member: Member, now_ns: int, *, in_agent: bool) -> CollectorStatus:
    return CollectorStatus(
        name=member.name,
        connected=member.streams > 0,
        age_ns=max(0, now_ns - member.heard_ns),
        in_agent=in_agent,
        reports=dict(member.reports),
        health=member.collector_health or CollectorHealth(),
    )
