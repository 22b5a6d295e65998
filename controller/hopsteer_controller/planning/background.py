"""What a large fleet's links carry. The planner sees only the troubled QPs of such a fleet one by one."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_telemetry import Link
from hopsteer_topology.fabric import Floats


class Background(NamedTuple):
    """By the planner's numbers for links, as far as they go. An unknown speed is NaN."""

    rates_bps: Floats
    speeds_bps: Floats


class BackgroundReader:
    """The controller's side. It follows the planner's numbering, so a round costs no Python for a link."""

    def __init__(self, columns: LinkColumns) -> None:
        self._columns = columns
        self._rows = array("i")
        self._unseen: dict[int, Link] = {}
        self._column_count = 0

    def meet(self, links: Iterable[Link]) -> None:
        for link in links:
            if (row := self._columns.row_of(link)) < 0:
                self._unseen[len(self._rows)] = link
            self._rows.append(row)

    def read(self) -> Background:
        if len(self._columns) != self._column_count:
            self._column_count = len(self._columns)
            for number, link in list(self._unseen.items()):
                if (row := self._columns.row_of(link)) >= 0:
                    self._rows[number] = row
                    del self._unseen[number]
        rows, table = np.array(self._rows, np.int64), self._columns.table()
        background = Background(np.zeros(len(rows)), np.full(len(rows), np.nan))
        for figures, field in zip(background, ("rate_bps", "speed_bps"), strict=True):
            figures[rows >= 0] = table[field][rows[rows >= 0]]
        return background
