"""Every link that telemetry has crossed, with its latest figures."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis.period import Group, LinkLoad
from hopsteer_proto.nic_links import nic_end
from hopsteer_proto.records import NamedLink
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import Link

if TYPE_CHECKING:  # it brings numpy, which would double the time that `analyze` takes to start
    from hopsteer_controller.link_names import LinkNames

MAX_LINKS = 1_000_000
# Hosts' times are known only to within the delay on the way.
SLACK_NS = 100 * MS_NS


@dataclass(slots=True)
class LinkEntry:
    load: LinkLoad
    # When the period that last had it was closed.
    seen_ns: int
    # The highest speed that it has stamped, or shown by carrying it.
    best_bps: float = 0.0
    # When a packet was last seen beyond it, which one switch's report never shows.
    crossed_ns: int | None = None


class LinkTable:
    def __init__(self, names: "LinkNames | None") -> None:
        self.names = names
        self.entries: dict[Link, LinkEntry] = {}
        self.unnamed: list[Link] = []
        self.shed = 0
        self._groups: defaultdict[Group | None, set[Link]] = defaultdict(set)
        self._reverses: dict[Link, Link] = {}
        self._cables_of_nic: defaultdict[str, set[Link]] = defaultdict(set)
        self._switch_seen_ns: dict[int | None, int] = {}

    def update(self, loads: dict[Link, LinkLoad], now_ns: int) -> None:
        for link, load in loads.items():
            entry = self.entries.get(link) or self._add(link, load)
            if entry is None:
                continue
            if entry.load.group != load.group:
                self._groups[entry.load.group].discard(link)
                self._groups[load.group].add(link)
            crossed_ns = load.last_ns
            load.far_end, load.last_ns = (
                load.far_end or entry.load.far_end,
                max(load.last_ns, entry.load.last_ns),
            )
            entry.load, entry.seen_ns = load, now_ns
            if load.is_one_hop:
                continue
            if entry.crossed_ns is None:
                self._learn_cable(link, load)
            entry.crossed_ns = max(crossed_ns, entry.crossed_ns or 0)
            entry.best_bps = max(entry.best_bps, load.speed_bps or load.proven_bps)
            self._switch_seen_ns[link.switch_id] = max(
                entry.crossed_ns, self._switch_seen_ns.get(link.switch_id, 0)
            )

    def _add(self, link: Link, load: LinkLoad) -> LinkEntry | None:
        if len(self.entries) >= MAX_LINKS:
            self.shed += 1
            return None
        entry = self.entries[link] = LinkEntry(load, 0)
        if self.names and load.group and not self._groups[load.group]:
            # An idle link sends no telemetry, so only the topology can show that there was room.
            self._groups[load.group].update(self.names.parallel_to(link))
        self._groups[load.group].add(link)
        is_vague = load.is_one_hop and link.egress_port is None
        if self.names and self.names.has_ids and self.names.stated_index_of(link) is None and not is_vague:
            self.unnamed.append(link)
        return entry

    def _learn_cable(self, link: Link, load: LinkLoad) -> None:
        reverse = load.reverse
        if self.names and not (reverse and nic_end(reverse)):
            reverse = self.names.reverse_of(link) or reverse
        if reverse:
            self._reverses[link], self._reverses[reverse] = reverse, self._reverses.get(reverse, link)
        for way in (link, reverse):
            if way and (end := nic_end(way)):
                self._cables_of_nic[end.address].add(way)

    def place_of(self, link: Link) -> tuple[str | None, Group | None] | None:
        """Its far end and its group, if a whole path or the topology has shown them."""
        entry = self.entries.get(link)
        if entry and entry.crossed_ns is not None:
            return entry.load.far_end, entry.load.group
        index = self.names.stated_index_of(link) if self.names and link.switch_id is not None else None
        if index is None or self.names is None:
            return None
        fabric = self.names.fabric
        source, target = int(fabric.link_sources[index]), int(fabric.link_targets[index])
        if target < fabric.nic_count:
            return fabric.device_name(target), None
        far_id = int(fabric.switch_ids[target - fabric.nic_count])
        goes_down = fabric.tiers[target] < fabric.tiers[source]
        return fabric.device_name(target), ("into", far_id) if goes_down else ("out of", link.switch_id)

    def last_packet_ns(self, link: Link) -> int:
        return (self.entries[link].crossed_ns or 0) if link in self.entries else 0

    def is_seen_since(self, link: Link, time_ns: int) -> bool:
        return self.last_packet_ns(link) > time_ns + SLACK_NS

    def last_packet_from_ns(self, switch_id: int) -> int:
        return self._switch_seen_ns.get(switch_id, 0)

    def reverse(self, link: Link) -> Link | None:
        return self._reverses.get(link) or (self.names.reverse_of(link) if self.names else None)

    def group(self, link: Link) -> Group | None:
        return self.entries[link].load.group if link in self.entries else None

    def alternatives(self, link: Link, group: Group) -> set[Link]:
        """The other links that ECMP has been seen to choose in this one's place, or that the topology has."""
        return self._groups[group] - {link}

    def uplink_count(self, switch_id: int) -> int:
        return len(self._groups.get(("out of", switch_id), ()))

    def built_bps(self, link: Link) -> float | None:
        """The speed that the link should have: the topology's, or else the best that it has shown."""
        entry = self.entries.get(link)
        return (self.names and self.names.speed_bps(link)) or (entry and entry.best_bps) or None

    def speed_bps(self, link: Link) -> float | None:
        """The speed that it last stamped, or else the topology's."""
        entry = self.entries.get(link)
        return (entry and entry.load.speed_bps) or (self.names and self.names.speed_bps(link)) or None

    def nic_on(self, link: Link) -> str | None:
        """The address of the NIC at either end."""
        end = nic_end(link) or nic_end(self.reverse(link) or link)
        return end.address if end else None

    def links_from_nic(self, address: str) -> list[Link]:
        """The topology's if it knows the NIC, and otherwise those that have been seen."""
        named = self.names.links_from_nic(address) if self.names else []
        return named or sorted(self._cables_of_nic.get(address, ()), key=str)

    def cut_off_nic(self, suspects: Iterable[Link]) -> str | None:
        """The NIC whose only cable holds all the suspects."""
        address, *others = {self.nic_on(link) for link in suspects}
        return address if address and not others and len(self.links_from_nic(address)) == 1 else None

    def named(self, link: Link) -> NamedLink | None:
        return self.names.of(link) if self.names else None

    def name(self, link: Link) -> str:
        if self.names and (partial := self.names.partial_name(link)):
            return partial
        is_tied = self.names and self.names.index_of(link) is not None
        if (is_tied or nic_end(link)) and (named := self.named(link)):
            return str(named)
        entry = self.entries.get(link)
        far_end = entry.load.far_end if entry and link.toward is None else None
        return f"{link} (to {far_end})" if far_end else str(link)

    def switch_name(self, switch_id: int) -> str:
        return (self.names and self.names.switch_name(switch_id)) or f"switch {switch_id}"
