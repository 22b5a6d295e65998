"""Finds the links, agent and paths of a host or switch: in the topology, or else in what agents report."""

from collections.abc import Collection, Sequence
from functools import cache, cached_property

from hopsteer_controller.access.titles import HostNames
from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.diagnosis.wording import link_order
from hopsteer_controller.fleet import Fleet
from hopsteer_controller.health.grades import GRADES
from hopsteer_controller.health.paths import PathGraph, routed_paths, seen_paths
from hopsteer_controller.link_names import LinkNames, switch_id_in
from hopsteer_proto.nic_links import nic_end, nic_link
from hopsteer_proto.records import Health
from hopsteer_runtime.addresses import canonical_ip
from hopsteer_telemetry import Link
from hopsteer_topology._routes import Routes

_MAX_ADDRESS_PAIRS = 1024


class Devices:
    def __init__(self, names: LinkNames | None, fleet: Fleet, diagnoser: Diagnoser) -> None:
        self._names = names
        self._host_names = HostNames(names)
        self._fleet = fleet
        self._diagnoser = diagnoser
        self._cabled: dict[str, dict[Link, int]] = {}
        self._aliases: dict[Link, list[Link]] = {}

    def agents(self) -> dict[str, str]:
        """Each agent's name by its host's. Of two on one host, the one that was heard last counts."""
        members = sorted(self._fleet.members(), key=lambda member: member.heard_ns)
        return {self.host_of(member.name): member.name for member in members}

    def sift(self, heard_since_ns: int) -> tuple[set[str], set[str]] | None:
        """The hosts that are plainly healthy, and those that may be in trouble. The rest are unknown."""
        if (survey := self._diagnoser.survey_nics()) is None:
            return None
        owners = (self.host_at, self._host_names.host_at)
        troubled = {host for nic in survey.troubled_addresses for at in owners if (host := at(nic))}
        troubled |= survey.troubled_devices
        healthy = {
            self.host_of(member.name)
            for member in self._fleet.members()
            if member.streams
            and member.heard_ns >= heard_since_ns
            and any(map(survey.has_healthy_link, member.nic_addresses))
        }
        return healthy - troubled, troubled

    def host_of(self, agent: str) -> str:
        """Where the topology has no such name, the agent's addresses tie it to a host."""
        if not self._names:
            return agent
        if host := self._host_names.host_of(agent):
            return host
        return next(filter(None, map(self._names.host_at, self._fleet.addresses_of(agent))), agent)

    def host_at(self, address: str) -> str | None:
        """The host of the agent that has the address."""
        agent = self._fleet.owner_of(address)
        return self.host_of(agent) if agent else None

    def links_of(self, device: str) -> Sequence[Link]:
        """Those into and out of a host or switch, in `link_order`."""
        return sorted(self._links_of(device), key=link_order)

    def healths_of(self, device: str) -> dict[Link, Health]:
        """Those of the same links, in no order."""
        links = self._links_of(device)
        return dict(zip(links, map(self._diagnoser.health_of, links), strict=True))

    def _links_of(self, device: str) -> Collection[Link]:
        names, cabled = self._names, self._cabled_to(device)
        if names and names.is_whole and cabled:
            return [self._as_seen(link) if link in self._aliases else link for link in cabled]
        links = {link for nic in self._addresses(device) for link in self._diagnoser.links_of_nic(nic)}
        if not (cabled or links) and (switch_id := switch_id_in(device)) is not None:
            links.update(self._diagnoser.links_of_switch(switch_id))
        if names:
            # A switch that cannot be told from its twins has no links but those on paper.
            tied = names.ties.links_of_devices.get(device, ())
            links.update(
                self._as_seen(k) for k, at in cabled.items() if not (tied and at in names.ties.covered)
            )
            links.update(tied)
        return links

    def paths(self, source: str, target: str) -> PathGraph:
        """Each end is a host, an address or HOST/NIC. Raises ValueError if there are too many."""
        names, routed = self._names, None
        if (
            names
            and names.fabric.is_cabled
            and (sources := self._nics(source))
            and (ends := self._nics(target))
        ):
            link_at = cache(
                lambda index: names.ties.seen_as.get(index) or self._as_seen(self._link_at(index))
            )
            routed = routed_paths(names.fabric, self._routes, link_at, sources, ends)
            # A file from another tool may well hold only a part of the fabric.
            if names.has_ids or (routed.starts and not any(map(names.is_on_paper, routed.links()))):
                return routed
        senders, receivers = self._addresses(source), self._addresses(target)
        if len(senders) * len(receivers) > _MAX_ADDRESS_PAIRS:
            raise ValueError(
                f"they have over {_MAX_ADDRESS_PAIRS:,} pairs of addresses; give one at each end"
            )
        seen = seen_paths(self._diagnoser.paths_among(senders, receivers))
        return routed if routed and routed.starts and not seen.starts else seen

    def aliases_of(self, link: Link) -> list[Link]:
        """What else telemetry calls a link of the topology: by the address that sent, or by its IDs."""
        names, end = self._names, nic_end(link)
        if not names or (index := names.index_of(link)) is None:
            return []
        if end and (nic := names.fabric.nic_at(end.address)) is not None:
            addresses = names.fabric.nic_addresses[nic]
            return [nic_link(address, end.switch_id) for address in addresses if address != end.address]
        tied = names.ties.links_of_devices.get(names.fabric.link_ends(index)[0], ())
        return [other for other in tied if other != link and names.ties.exact.get(other) == index]

    def _cabled_to(self, device: str) -> dict[Link, int]:
        """As the file writes them, with their numbers."""
        if device not in self._cabled and self._names and (nodes := self._names.fabric.nodes_named(device)):
            leaving = [link for node in nodes for link in self._names.fabric.links_from(node).tolist()]
            self._cabled[device] = {self._link_at(at ^ way): at ^ way for at in leaving for way in (0, 1)}
        return self._cabled.get(device, {})

    def _link_at(self, index: int) -> Link:
        assert self._names
        link = self._diagnoser.written_link_at(index) or self._names.written_link_at(index)
        fabric, source = self._names.fabric, self._names.source_at(index)
        others = fabric.nic_addresses[source][1:] if source < fabric.nic_count else ()
        if others and (end := nic_end(link)):
            self._aliases[link] = [nic_link(address, end.switch_id) for address in others]
        return link

    def _as_seen(self, link: Link) -> Link:
        """Of its names, the one that telemetry says the worst of."""
        health_of = self._diagnoser.health_of
        for alias in self._aliases.get(link, ()):
            if (health := health_of(alias)) is not Health.UNKNOWN and (
                health_of(link) is Health.UNKNOWN or GRADES[health] > GRADES[health_of(link)]
            ):
                link = alias
        return link

    @cached_property
    def _routes(self) -> Routes:
        assert self._names
        return Routes(self._names.fabric)

    def _nics(self, end: str) -> Sequence[int]:
        if not self._names:
            return ()
        nic = self._names.fabric.nic_at(end)
        return self._names.fabric.nodes_named(end) if nic is None else [nic]

    def _addresses(self, end: str) -> Sequence[str]:
        try:
            return [canonical_ip(end)]
        except ValueError:
            by_nic = self._names.fabric.nic_addresses if self._names else []
            cabled = [by_nic[nic] for nic in self._nics(end) if nic < len(by_nic)]
            tied = self._names.ties.addresses_of_hosts.get(end, ()) if self._names else ()
            return sorted({*self._fleet.addresses_of(end), *tied}.union(*cabled))
