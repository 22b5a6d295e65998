"""What each agent has offered, in the form that the search needs."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hopsteer_controller.planning.capacity import Capacities
from hopsteer_proto.plans import Assignment, Offer, OfferedQp, Pair
from hopsteer_telemetry import Path, QpKey

NO_LINK = -1


class Choices:
    """The paths from one address to another, as rows of link numbers. Only their hashes are kept beside."""

    __slots__ = ("hashes", "last_link", "ports", "rows")

    def __init__(self, src: str, paths: Sequence[Path], capacities: Capacities) -> None:
        rows = [capacities.numbers(path) for path in paths]
        self.hashes = array("q", map(hash, paths))
        self.last_link = rows[0][-1]
        self.ports = len({row[-1] for row in rows})
        if len({path[0].switch_id for path in paths}) > 1:
            rows = [[*row, capacities.nic_port(src, path)] for row, path in zip(rows, paths, strict=True)]
        width = max(map(len, rows))
        self.rows: NDArray[np.int32] = np.array(
            [row + [NO_LINK] * (width - len(row)) for row in rows], np.int32
        )

    def path(self, row: int, capacities: Capacities) -> Path:
        links = (capacities.links[number] for number in self.rows[row].tolist() if number != NO_LINK)
        return tuple([link for link in links if link.switch_id is not None])

    def padded_rows(self, width: int) -> NDArray[np.int32]:
        if self.rows.shape[1] != width:
            rows = np.full((len(self.rows), width), NO_LINK, dtype=np.int32)
            rows[:, : self.rows.shape[1]] = self.rows
            self.rows = rows
        return self.rows


@dataclass(slots=True, eq=False)
class Offerer:
    """One agent's standing offer, and the last plan that it was sent."""

    name: str
    sequence: int = 0
    offered_ns: int = 0
    taken_epoch: int = 0
    queue_pairs: Sequence[OfferedQp] = ()
    maps: dict[Pair, Choices] = field(default_factory=dict)
    sent: dict[QpKey, Assignment] = field(default_factory=dict)
    sent_epoch: int = 0
    sent_ns: int = 0

    def update(self, offer: Offer, capacities: Capacities, now_ns: int) -> None:
        self.sequence, self.taken_epoch, self.offered_ns = offer.sequence, offer.plan_epoch, now_ns
        for pair, paths in offer.path_maps.items():
            self.maps.pop(pair, None)
            if named := [path for path in paths if is_named(path)]:
                self.maps[pair] = Choices(pair[0], named, capacities)
        if offer.queue_pairs is not None:
            self.queue_pairs = [item for item in offer.queue_pairs if is_named(item.path)]
        if offer.queue_pairs is not None or offer.path_maps:
            pairs = {item.qp[:2] for item in self.queue_pairs}
            self.maps = {pair: choices for pair, choices in self.maps.items() if pair in pairs}

    def choices_for(self, qp: QpKey, path: Path, capacities: Capacities) -> tuple[Choices, int]:
        """The QP's choices, and the row of the path that it is on. Staying is always a choice."""
        choices = self.maps.get(qp[:2])
        if choices is not None and (key := hash(path)) in choices.hashes:
            return choices, choices.hashes.index(key)
        others = [choices.path(row, capacities) for row in range(len(choices.rows))] if choices else []
        return Choices(qp.src, [path, *others], capacities), 0


def is_named(path: Path) -> bool:
    return None not in [link.switch_id for link in path]
