"""What each agent has offered, in the form that the search needs."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hopsteer_controller.planning.capacity import Capacities
from hopsteer_proto.plans import Assignment, Offer, OfferedQp, Pair
from hopsteer_telemetry import Path, QpKey

NO_LINK = -1
# Every row of the search is as wide as the longest path, so one long path would slow all the others.
MAX_PLANNED_HOPS = 16


class Choices:
    """The paths from one address to another, as rows of link numbers. Only their hashes are kept beside."""

    __slots__ = ("hashes", "highest", "last_link", "ports", "rows")

    def __init__(self, src: str, paths: Sequence[Path], capacities: Capacities) -> None:
        rows = [capacities.numbers(path) for path in paths]
        self.hashes = array("q", map(hash, paths))
        self.last_link = rows[0][-1]
        self.ports = len({row[-1] for row in rows})
        if len({path[0].switch_id for path in paths}) > 1:
            rows = [[*row, capacities.nic_port(src, path)] for row, path in zip(rows, paths, strict=True)]
        width, self.highest = max(map(len, rows)), max(map(max, rows))
        self.rows: NDArray[np.int32] = np.array(
            [row + [NO_LINK] * (width - len(row)) for row in rows], np.int32
        )

    def path(self, row: int, capacities: Capacities) -> Path:
        links = [capacities.links[number] for number in self.rows[row].tolist() if number != NO_LINK]
        return tuple([link for link in links if link.switch_id is not None])


class Placed(NamedTuple):
    """An offered QP's choices, and the row of the path that it is on."""

    offered: OfferedQp
    choices: Choices
    row: int


@dataclass(slots=True, eq=False)
class Offerer:
    """One agent's standing offer, and the last plan that it was sent."""

    name: str
    sequence: int = 0
    offered_ns: int = 0
    taken_epoch: int = 0
    queue_pairs: dict[QpKey, Placed] = field(default_factory=dict)
    maps: dict[Pair, Choices] = field(default_factory=dict)
    sent: dict[QpKey, Assignment] = field(default_factory=dict)
    sent_epoch: int = 0
    sent_ns: int = 0
    # Its QPs' choices use only links whose numbers are below this.
    link_count: int = 0

    def update(self, offer: Offer, capacities: Capacities, now_ns: int) -> None:
        self.sequence, self.taken_epoch, self.offered_ns = offer.sequence, offer.plan_epoch, now_ns
        if offer.queue_pairs is None and not offer.path_maps:
            return
        for pair, paths in offer.path_maps.items():
            self.maps.pop(pair, None)
            if plannable := list(filter(_is_plannable, paths)):
                self.maps[pair] = Choices(pair[0], plannable, capacities)
        earlier, self.queue_pairs = self.queue_pairs, {}
        listed = [old.offered for old in earlier.values()] if offer.queue_pairs is None else offer.queue_pairs
        for item in listed:
            old = earlier.get(item.qp)
            if old and old.offered.path == item.path and item.qp[:2] not in offer.path_maps:
                self.queue_pairs[item.qp] = Placed(item, old.choices, old.row)
            elif _is_plannable(item.path):
                self.queue_pairs[item.qp] = Placed(item, *self.choices_for(item.qp, item.path, capacities))
        pairs = {qp[:2] for qp in self.queue_pairs}
        self.maps = {pair: choices for pair, choices in self.maps.items() if pair in pairs}
        self.link_count = 1 + max(
            (placed.choices.highest for placed in self.queue_pairs.values()), default=NO_LINK
        )

    def choices_for(self, qp: QpKey, path: Path, capacities: Capacities) -> tuple[Choices, int]:
        """The QP's choices, and the row of the path that it is on. Staying is always a choice."""
        choices = self.maps.get(qp[:2])
        if choices is not None and (key := hash(path)) in choices.hashes:
            return choices, choices.hashes.index(key)
        others = [choices.path(row, capacities) for row in range(len(choices.rows))] if choices else []
        return Choices(qp.src, [path, *others], capacities), 0


def _is_plannable(path: Path) -> bool:
    return len(path) <= MAX_PLANNED_HOPS and None not in [link.switch_id for link in path]
