"""The links that queries list: those that telemetry or a fault has named, and the rest of the topology's."""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from typing import overload

from hopsteer_controller.cabling.ties import Ties
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.wording import link_order
from hopsteer_controller.triage._board import TIED, WRITTEN, Board
from hopsteer_controller.triage.kinds import HEALTH_CODES, HEALTHS
from hopsteer_proto.records import Health
from hopsteer_telemetry import Link

# About 20 ms of looking links up in the topology.
_EXAMINED_AT_ONCE = 8192


class SortedLinks(Sequence[Link]):
    """In `link_order`. It holds only rows, so making one for a large fleet takes a millisecond."""

    def __init__(self, links: Sequence[Link], rows: Sequence[int]) -> None:
        self._links, self._rows = links, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Link]:
        return map(self._links.__getitem__, self._rows)

    @overload
    def __getitem__(self, at: int) -> Link: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[Link]: ...
    def __getitem__(self, at: int | slice) -> Link | Sequence[Link]:
        return (
            SortedLinks(self._links, self._rows[at]) if isinstance(at, slice) else self._links[self._rows[at]]
        )

    def __contains__(self, link: object) -> bool:
        if not isinstance(link, Link):
            return False
        at = bisect_left(self, link_order(link), key=link_order)
        while at < len(self) and link_order(self[at]) == link_order(link):
            if self[at] == link:
                return True
            at += 1
        return False


class LinkList:
    def __init__(self, links: LinkTable, board: Board) -> None:
        self._table, self._columns, self._board = links, links.columns, board
        self._all: Sequence[Link] = ()
        self._revision = -1
        self._is_open = False
        # The rows of the topology's links by their numbers, and the numbers that telemetry respells.
        self._written = array("i")
        self._only_written = range(0)
        self._respelled: set[int] = set()
        self._examined = 0
        self._ties = Ties()

    def links(self) -> Sequence[Link]:
        self._bring_up_to_date()
        if self._revision != self._board.revision:
            self._revision, self._all = self._board.revision, self.links_with(HEALTHS)
        return self._all

    def links_with(self, healths: Collection[Health]) -> Sequence[Link]:
        self._bring_up_to_date()
        self._board.sort()
        bits = sum({1 << HEALTH_CODES[health] for health in healths})
        return SortedLinks(self._columns.links, self._board.listed_rows(bits))

    def written_link_at(self, index: int) -> Link | None:
        """The columns' own copy of `LinkNames.written_link_at`, if they have one."""
        is_held = index < len(self._written) and self._written[index] >= 0
        return self._columns.links[self._written[index]] if is_held else None

    def count(self) -> int:
        self._bring_up_to_date()
        return self._board.listed

    def catch_up(self) -> None:
        """Call it after each period, so that no query has much to do. A simulation never opens the list."""
        if self._is_open or self._table.is_partial:
            self._bring_up_to_date()
            self._examine(self._examined + _EXAMINED_AT_ONCE)
            self._board.sort()

    def _bring_up_to_date(self) -> None:
        names = self._table.names
        if not self._is_open:
            self._is_open = True
            self._write_topology()
            self._examine(len(self._board.judged))
        if names and names.ties is not self._ties:
            self._follow_ties(names.ties)

    def _write_topology(self) -> None:
        if not (names := self._table.names):
            return
        columns, first = self._columns, len(self._columns)
        self._written = array("i", map(columns.row_for, names.all_links()))
        self._only_written = range(first, len(columns))
        speeds_bps = (names.fabric.link_gbps.astype(float) * 1e9).tolist()
        for index, row in enumerate(self._written):
            if row >= 0:
                columns.note_stated(row, index, speeds_bps[index])
                self._board.set_listed(row, WRITTEN, True)

    def _examine(self, end: int) -> None:
        """Finds the topology's link for each that is newly judged."""
        names, judged = self._table.names, self._board.judged
        while names and self._examined < min(end, len(judged)):
            row = judged[self._examined]
            self._examined += 1
            if row in self._only_written:
                end += self._examined % 8 > 0  # these cost next to nothing
                continue
            link = self._columns.links[row]
            if (index := names.stated_index_of(link)) is not None:
                self._columns.note_stated(row, index, names.speed_bps(link) or float("nan"))
                self._respelled.add(index)
                self._list_written(index, is_listed=False)
            elif self._table.is_partial and self._columns.crossed_ns(link):
                self._table.note_unnamed(link)

    def _follow_ties(self, ties: Ties) -> None:
        before, self._ties = self._ties, ties
        for index in (before.covered ^ ties.covered) - self._respelled:
            self._list_written(index, is_listed=index not in ties.covered)
        for link in before.link_names.keys() ^ ties.link_names.keys():
            if (row := self._columns.row_for(link)) >= 0:
                self._board.set_listed(row, TIED, link in ties.link_names)

    def _list_written(self, index: int, *, is_listed: bool) -> None:
        if self._written[index] >= 0:
            self._board.set_listed(self._written[index], WRITTEN, is_listed)
