"""Every link that telemetry has crossed, with its latest figures."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis.period import Group, LinkLoad
from hopsteer_telemetry import Link

if TYPE_CHECKING:  # it brings numpy, which would double the time that `analyze` takes to start
    from hopsteer_controller.link_names import LinkNames

MAX_LINKS = 1_000_000


@dataclass(slots=True)
class LinkEntry:
    load: LinkLoad
    seen_ns: int


class LinkTable:
    def __init__(self, names: "LinkNames | None") -> None:
        self._names = names
        self.entries: dict[Link, LinkEntry] = {}
        self.shed = 0
        self._groups: defaultdict[Group | None, set[Link]] = defaultdict(set)

    def update(self, loads: dict[Link, LinkLoad], now_ns: int) -> None:
        for link, load in loads.items():
            known = self.entries.get(link)
            if known is None and len(self.entries) >= MAX_LINKS:
                self.shed += 1
                continue
            if known is not None:
                self._groups[known.load.group].discard(link)
                load.far_end = load.far_end or known.load.far_end
            self.entries[link] = LinkEntry(load, now_ns)
            self._groups[load.group].add(link)

    def alternatives(self, link: Link, group: Group) -> set[Link]:
        """The other links that ECMP has been seen to choose in this one's place."""
        return self._groups[group] - {link}

    def name(self, link: Link | str) -> str:
        """An address stands for the link out of its NIC."""
        if named := self._names and self._names.of(link):
            return str(named)
        if isinstance(link, str):
            return f"the link from {link}"
        entry = self.entries.get(link)
        far_end = entry.load.far_end if entry and link.toward is None else None
        return f"{link} (to {far_end})" if far_end else str(link)
