"""The fleet's latest moves, each at its latest stage."""

from collections import OrderedDict
from dataclasses import replace
from functools import cache
from heapq import merge
from itertools import count, islice
from typing import TYPE_CHECKING

from hopsteer_proto.plans import matches
from hopsteer_proto.records import Move, Stage

if TYPE_CHECKING:
    from hopsteer_controller.link_names import LinkNames

_KEPT_OF_EACH = 20_000


class MoveHistory:
    """Declines are kept apart, so that they cannot wash the moves out."""

    def __init__(self, names: "LinkNames | None") -> None:
        self._names = names
        self._moves: OrderedDict[object, Move] = OrderedDict()
        self._declines: OrderedDict[object, Move] = OrderedDict()
        self._order = count()

    def add(self, move: Move, *, boot_id: int) -> None:
        kept = self._declines if move.stage is Stage.DECLINED else self._moves
        key = next(self._order) if move.move_id is None else (move.host, boot_id, move.move_id)
        kept[key] = move
        kept.move_to_end(key)
        if len(kept) > _KEPT_OF_EACH:
            kept.popitem(last=False)

    def latest(self, *, host: str, job: str, with_declined: bool, limit: int) -> list[Move]:
        is_wanted = cache(lambda name, label: matches(name, [host]) and matches(label, [job]))
        lines = [reversed(self._moves.values()), reversed(self._declines.values() if with_declined else ())]
        moves = (m for m in merge(*lines, key=lambda move: -move.time_ns) if is_wanted(m.host, m.job))
        return sorted(map(self._named, islice(moves, limit)), key=lambda move: -move.time_ns)

    def _named(self, move: Move) -> Move:
        if self._names is None:
            return move
        return replace(move, link_names=tuple(map(self._names.of, move.from_path + move.to_path)))
