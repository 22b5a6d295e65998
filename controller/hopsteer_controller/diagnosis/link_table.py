"""Every link that telemetry has crossed, with its latest figures.

While each period has every QP's rows, a link has an entry with its last load. Once one `is_partial` the
columns answer, and only links that they cannot place keep an entry: those of one hop, or with no IDs.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis import link_facts
from hopsteer_controller.diagnosis.link_load import Group, LinkLoad
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage.kinds import Figures
from hopsteer_proto.nic_links import nic_end, nic_link
from hopsteer_proto.records import NamedLink
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import Link

if TYPE_CHECKING:  # it brings numpy, which would double the time that `analyze` takes to start
    from hopsteer_controller.link_names import LinkNames

MAX_LINKS = 1_000_000
_GROUPS_KEPT, _MAX_SLOW = 1024, 256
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


def _needs_entry(load: LinkLoad) -> bool:
    return load.is_one_hop or (load.group is not None and load.group[0] == "unnamed")


class LinkTable:
    def __init__(self, names: "LinkNames | None", columns: LinkColumns) -> None:
        self.names, self.columns = names, columns
        self.entries: dict[Link, LinkEntry] = {}
        self.unnamed: dict[Link, None] = {}
        self.is_partial = False
        self.shed = 0
        self._groups: defaultdict[Group | None, set[Link]] = defaultdict(set)
        self._counted_groups: LruTable[Group, tuple[int, set[Link]]] = LruTable(_GROUPS_KEPT)
        self._reverses: dict[Link, Link] = {}
        self._cables_of_nic: defaultdict[str, set[Link]] = defaultdict(set)
        self._switch_seen_ns: dict[int | None, int] = {}

    def become_partial(self) -> None:
        """There is no way back, since the columns will have links that no period had."""
        if not self.is_partial:
            self.is_partial = True
            self.entries = {link: entry for link, entry in self.entries.items() if _needs_entry(entry.load)}
            self._groups = defaultdict(set)
            self._reverses, self._cables_of_nic, self._switch_seen_ns = {}, defaultdict(set), {}
            for link, entry in self.entries.items():
                self._groups[entry.load.group].add(link)

    def update(self, loads: dict[Link, LinkLoad], now_ns: int) -> None:
        for link, load in loads.items():
            if self.is_partial and not _needs_entry(load):
                if entry := self.entries.pop(link, None):
                    self._groups[entry.load.group].discard(link)
                continue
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
            self.note_unnamed(link)
        return entry

    def note_unnamed(self, link: Link) -> None:
        if self.names and self.names.has_ids:
            self.unnamed[link] = None

    def counted(self, link: Link) -> Figures | None:
        """Its columns, if it is for them to answer and a packet has crossed it."""
        if not self.is_partial or (row := self.columns.row_of(link)) < 0:
            return None
        figures = self.columns.figures(row)
        return figures if figures.crossed_ns else None

    def traffic_of(self, link: Link) -> tuple[int, float]:
        figures = self.counted(link)
        return (figures.queue_pairs, figures.rate_bps) if figures else (0, 0.0)

    def load_of(self, link: Link) -> LinkLoad | None:
        if entry := self.entries.get(link):
            return entry.load
        figures = self.counted(link)
        return figures and link_facts.load_of(link, figures)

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
        if figures := self.counted(link):
            return link_facts.far_end_of(figures), link_facts.group_of(link, figures)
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
        if self.is_partial:
            return self.columns.crossed_ns(link)
        return (self.entries[link].crossed_ns or 0) if link in self.entries else 0

    def is_seen_since(self, link: Link, time_ns: int) -> bool:
        return self.last_packet_ns(link) > time_ns + SLACK_NS

    def last_packet_from_ns(self, switch_id: int) -> int:
        if self.is_partial:
            return max(map(self.columns.crossed_ns, self.links_out_of(switch_id)), default=0)
        return self._switch_seen_ns.get(switch_id, 0)

    def links_out_of(self, switch_id: int) -> list[Link]:
        """Those that telemetry has shown."""
        links = (self.columns.links[row] for row in self.columns.out_of(switch_id))
        return [link for link in links if link in self.entries or self.columns.crossed_ns(link)]

    def far_switch_id(self, link: Link) -> int | None:
        row = self.columns.row_of(link)
        return None if row < 0 else self.columns.figures(row).far_switch_id

    def reverse(self, link: Link) -> Link | None:
        figures = self.counted(link)
        seen = figures and link_facts.reverse_of(link, figures)
        if (
            seen and seen.switch_id is None
        ):  # by the address that receives, which need not be the file's first
            return seen
        known = self._reverses.get(link) or (self.names.reverse_of(link) if self.names else None) or seen
        return known or (link_facts.seen_reverse_of(link, self.columns) if self.is_partial else None)

    def group(self, link: Link) -> Group | None:
        if link in self.entries:
            return self.entries[link].load.group
        figures = self.counted(link)
        return figures and link_facts.group_of(link, figures)

    def alternatives(self, link: Link, group: Group) -> set[Link]:
        """The other links that ECMP has been seen to choose in this one's place, or that the topology has."""
        return self._members(group, link) - {link}

    def uplink_count(self, switch_id: int) -> int:
        return len(self._members(("out of", switch_id), None))

    def _members(self, group: Group, member: Link | None) -> set[Link]:
        members = self._groups.get(group, set())
        if not self.is_partial:
            return members
        known = self._counted_groups.get(group)
        if known is None or known[0] != self.columns.placed_revision:
            seen = link_facts.members_of(group, self.columns)
            if self.names and (member := member or next(iter(seen), None)):
                seen.update(self.names.parallel_to(member))
            self._counted_groups.pop(group, None)
            known = self._counted_groups.touch(group, lambda _: (self.columns.placed_revision, seen))
        return members | known[1]

    def built_bps(self, link: Link) -> float | None:
        """The speed that the link should have: the topology's, or else the best that it has shown."""
        shown = self.counted(link) or self.entries.get(link)
        return (self.names and self.names.speed_bps(link)) or (shown and shown.best_bps) or None

    def slower_than_built(self) -> list[Link]:
        """A shard has no topology, so it cannot see that a link was slow from the start."""
        if not self.names:
            return []
        table = self.columns.table()
        return [
            self.columns.links[row]
            for row in (table["speed_bps"] < table["built_bps"]).nonzero()[0][:_MAX_SLOW]
        ]

    def speed_bps(self, link: Link) -> float | None:
        """The speed that it last stamped, or else the topology's."""
        entry = self.entries.get(link)
        stamped = entry.load if entry else self.counted(link)
        return (stamped and stamped.speed_bps) or (self.names and self.names.speed_bps(link)) or None

    def nic_on(self, link: Link) -> str | None:
        """The address of the NIC at either end."""
        end = nic_end(link) or nic_end(self.reverse(link) or link)
        return end.address if end else None

    def links_from_nic(self, address: str) -> list[Link]:
        """The topology's if it knows the NIC, and otherwise those that have been seen."""
        named = self.names.links_from_nic(address) if self.names else []
        if named or not self.is_partial:
            return named or sorted(self._cables_of_nic.get(address, ()), key=str)
        seen = filter(
            self.columns.crossed_ns, map(self.columns.links.__getitem__, self.columns.at_nic(address))
        )
        ways = {link if link.switch_id is None else nic_link(address, link.switch_id) for link in seen}
        return sorted(filter(nic_end, ways), key=str)

    def links_of_nic(self, address: str) -> list[Link]:
        """Both ways of each of its cables."""
        if self.is_partial and not self.names and (cable := self.columns.only_cable(address)):
            return cable
        out = self.links_from_nic(address)
        return [*out, *filter(None, map(self.reverse, out))]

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
        load = self.load_of(link)
        far_end = load.far_end if load and link.toward is None else None
        return f"{link} (to {far_end})" if far_end else str(link)

    def switch_name(self, switch_id: int) -> str:
        return (self.names and self.names.switch_name(switch_id)) or f"switch {switch_id}"
