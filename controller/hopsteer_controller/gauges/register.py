"""Gives each link a row, so that its figures can be kept in columns, and finds its place in the fabric."""

import math
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from hopsteer_controller.history.link_sets import LinkSet
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.slices import Steps, batches
from hopsteer_proto.nic_links import nic_end
from hopsteer_proto.records import NamedLink
from hopsteer_telemetry import Link
from hopsteer_topology.fabric import Ints

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

NOWHERE = -1
_NAMES_KEPT = 1 << 15


class Places:
    """Each row's link in the fabric, for as long as what is known of the cabling stays the same."""

    def __init__(self, state: "State") -> None:
        self._state, self._picture, self._names = state, state.cabling.picture, state.names
        self.domains, self.fabric, self.ties = self._picture.domains, state.cabling.fabric, self._picture.ties
        self.is_learned = state.names is None
        # The file's links that one of telemetry's may be. The API lists both until it is sure.
        self.doubtful_count = len({*self.ties.rough.values()} - self.ties.covered)
        self.covered = np.fromiter(self.ties.covered, np.int64)
        self.indexes = array("q")
        self._written = state.names or (self.fabric and LinkNames(self.fabric))
        self.subject_of = lru_cache(_NAMES_KEPT)(state.subjects.name_of)
        self.name_of = lru_cache(_NAMES_KEPT)(self._name_of)

    @property
    def is_current(self) -> bool:
        now, then = self._state.cabling.picture, self._picture
        return now.domains is then.domains and now.ties is then.ties and now.indexes is then.indexes

    def index_of(self, link: Link) -> int:
        learned = self._picture.indexes
        index = self._names.rough_index_of(link) if self._names else learned.get(link) if learned else None
        return NOWHERE if index is None else index

    def extend(self, links: Sequence[Link], column_rows: Ints) -> None:
        """Places the next rows. The columns spare most links a search."""
        table, learned = self._state.diagnoser.columns.table(), self._picture.indexes
        indexes, at = np.full(len(links), NOWHERE), column_rows[column_rows != NOWHERE]
        if self._names:
            indexes[column_rows != NOWHERE] = table["stated"][at]
        elif learned:
            indexes[column_rows != NOWHERE] = learned.of_ports(
                table["switch_id"][at], table["egress_port"][at]
            )
        for place in np.flatnonzero(indexes == NOWHERE).tolist() if self.fabric else ():
            indexes[place] = self.index_of(links[place])
        self.indexes.frombytes(indexes.tobytes())

    def link_at(self, index: int) -> Link:
        assert self._written
        return self._written.link_at(index)

    def _name_of(self, link: Link, index: int) -> NamedLink | None:
        if self._names:
            return self._names.of(link)
        return self._written.name_at(index) if self._written and index != NOWHERE else None


class Register:
    """It holds the links that the diagnosis does, which has the bound, and those that are isolated."""

    def __init__(self, state: "State") -> None:
        self._state = state
        self.links: list[Link] = []
        self._columns = state.diagnoser.columns
        # Each row's in the triage's columns, and the way back. The few links that have none there are apart.
        self.column_rows, self._of_columns = array("i"), array("i")
        self._apart: dict[Link, int] = {}
        # By a link's number in the roster.
        self._of_roster = np.zeros(0, np.int32)
        # By row. Switches are numbered as they come, since an ID may not fit a signed integer.
        self.switches, self.is_from_nic = array("i"), array("b")
        self.is_uplink, self.stamped_bps = array("b"), array("d")
        self.switch_numbers: dict[int, int] = {}
        self.places = Places(state)
        self._diagnosed = 0

    def catch_up(self) -> Steps[None]:
        state, news = self._state, self._state.diagnoser.links_judged(self._diagnosed)
        self._diagnosed += len(news)
        if not self.places.is_current:
            self.places = Places(state)
            news += self.places.ties.link_names
        for batch in batches([*news, *state.isolation.isolated_links()]):
            for link in batch:
                self._add(link)
            yield
        for rows in batches(range(len(self.places.indexes), len(self.links)), 1024):
            some = slice(rows[0], rows[-1] + 1)
            self.places.extend(self.links[some], np.array(self.column_rows[some], np.int64))
            yield

    def row_of(self, link: Link) -> int:
        at = self._columns.row_of(link)
        row = self._of_columns[at] if 0 <= at < len(self._of_columns) else NOWHERE
        return self._apart.get(link, NOWHERE) if row == NOWHERE else row

    def rows_in(self, links: LinkSet) -> Steps[Ints]:
        """Those of a job's links that have one."""
        known, numbers = self._state.history.roster.numbers, links.numbers
        if new := len(known) - len(self._of_roster):
            self._of_roster = np.append(self._of_roster, np.full(new, NOWHERE, np.int32))
        for some in batches(numbers[self._of_roster[numbers] == NOWHERE].tolist(), 1024):
            self._of_roster[some] = list(map(self.row_of, known.links_at(some)))
            yield
        rows = self._of_roster[numbers]
        return np.asarray(rows[rows != NOWHERE])

    def _add(self, link: Link) -> None:
        if (row := self.row_of(link)) == NOWHERE:
            row = self._append(link)
        if (at := self._columns.row_of(link)) == NOWHERE:
            self._apart[link] = row
            return
        if at >= len(self._of_columns):
            self._of_columns += array("i", [NOWHERE]) * (len(self._columns) - len(self._of_columns))
        self.column_rows[row], self._of_columns[at] = at, row

    def _append(self, link: Link) -> int:
        numbers = self.switch_numbers
        self.links.append(link)
        self.column_rows.append(NOWHERE)
        switch_id = link.switch_id
        self.switches.append(NOWHERE if switch_id is None else numbers.setdefault(switch_id, len(numbers)))
        self.is_from_nic.append(switch_id is None and nic_end(link) is not None)
        self.is_uplink.append(False)
        self.stamped_bps.append(math.nan)
        return len(self.links) - 1
