"""All that follows from the survey, worked out in one go and away from the event loop. It does no I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from hopsteer_controller.access.titles import HostNames
from hopsteer_controller.cabling.cables import Cable
from hopsteer_controller.cabling.contradictions import Clash, find_clashes
from hopsteer_controller.cabling.layout import Layout
from hopsteer_controller.cabling.learned import Indexes, domains_of, is_same, learn
from hopsteer_controller.cabling.matching import Matching
from hopsteer_controller.cabling.ties import Ties
from hopsteer_controller.cabling.tying import tie
from hopsteer_controller.cabling.wires import Wire, wires_of
from hopsteer_controller.link_names import LinkNames
from hopsteer_topology import format_topology
from hopsteer_topology.domains import Domains

# Each agent's addresses. One that has not connected since a restart has none.
Roster = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, kw_only=True)
class Picture:
    # The agent of each cabled address. It is remembered while the agent is away.
    owners: Mapping[str, str] = field(default_factory=dict)
    domain_names: Collection[str] = ()
    hosts: Collection[str] = ()
    # A picture that another process painted has only their count.
    wires: Sequence[Wire] = ()
    wire_count: int = 0
    switch_count: int = 0
    unclaimed_count: int = 0
    domains: Domains | None = None
    # With no file.
    indexes: Indexes | None = None
    # With one.
    ties: Ties = field(default_factory=Ties)
    switch_names: Mapping[int | str, str] = field(default_factory=dict)
    clashes: Sequence[Clash] = ()

    def as_file(self) -> str | None:
        """What telemetry has crossed, with the file's names for the switches that are tied to it."""
        learned = learn(self.wires, self.hosts, self.switch_names.get)
        return "".join(format_topology(learned.fabric)) if learned else None


class Painter:
    def __init__(self, names: LinkNames | None) -> None:
        self._names = names

    def paint(self, cables: Sequence[Cable], roster: Roster, last: Picture) -> Picture:
        """What has not changed since the `last` is the same object, so that others' caches hold."""
        cabled = {cable.ends[0].device for cable in cables}
        owners = {address: agent for address, agent in last.owners.items() if agent in roster}
        owners |= {address: agent for agent, addresses in roster.items() for address in addresses}
        host_names, hosts = self._hosts(roster, owners, cabled)
        wires = wires_of(cables, hosts)
        picture = replace(
            last,
            owners={address: agent for address, agent in owners.items() if address in cabled},
            hosts=host_names,
            wires=wires,
            wire_count=len(wires),
            switch_count=len({end.device for wire in wires for end in wire.ends if not end.is_nic}),
            unclaimed_count=sum(wire.near.is_nic and not wire.host for wire in wires),
        )
        if not self._names:
            return _with_learned_graph(picture)
        matching = Matching(self._layout, wires)
        ties = last.ties if self._names.is_whole else tie(self._names, matching, wires, hosts)
        return replace(
            picture,
            ties=last.ties if ties == last.ties else ties,
            switch_names={s: self._names.fabric.device_name(node) for s, node in matching.sure.items()},
            clashes=find_clashes(self._names, matching, wires),
        )

    def _hosts(
        self, roster: Roster, owners: Mapping[str, str], cabled: Collection[int | str]
    ) -> tuple[set[str], dict[str, str]]:
        """The agents' hosts, and each address's. The file's word goes before an agent's."""
        if not (names := self._names):
            return set(roster), dict(owners)
        written = {a: host for a in {*owners, *cabled} if isinstance(a, str) and (host := names.host_at(a))}
        by_address = {agent: written[address] for address, agent in owners.items() if address in written}
        of_agents = {a: self._host_names.host_of(a) or by_address.get(a, a) for a in roster}
        hosts = {address: of_agents[agent] for address, agent in owners.items()}
        return set(of_agents.values()), hosts | written

    @cached_property
    def _host_names(self) -> HostNames:
        return HostNames(self._names)

    @cached_property
    def _layout(self) -> Layout:
        assert self._names
        return Layout(self._names.fabric)


def _with_learned_graph(picture: Picture) -> Picture:
    learned = learn(picture.wires, picture.hosts)
    if learned is None:
        return replace(picture, domains=None, indexes=None)
    if picture.domains and is_same(picture.domains.fabric, learned.fabric):
        if picture.indexes and picture.indexes.unstated == learned.indexes.unstated:
            return picture
        return replace(picture, indexes=Indexes(picture.domains.fabric, learned.indexes.unstated))
    domains = domains_of(learned.fabric, picture.domain_names)
    names = {name for level in domains.levels for name in level.names}
    return replace(picture, domains=domains, indexes=learned.indexes, domain_names=names)
