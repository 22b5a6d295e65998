"""Sets of links by their numbers. The jobs of a large fleet cross millions between them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from hopsteer_controller.history._census import LinkNumbers
from hopsteer_telemetry import Link

Numbers = NDArray[np.int32]

_MAX_UNMERGED = 64
# From so many on, marking them in a table is quicker than sorting them.
_MANY = 16_384


class LinkSet(Collection[Link]):
    """It is made of parts, each some numbers as bytes. They are merged only when it is read."""

    __slots__ = ("_known", "_numbers", "_parts")

    def __init__(self, known: LinkNumbers, parts: Iterable[bytes] = ()) -> None:
        self._known, self._parts = known, list(parts)
        self._numbers: Numbers = np.zeros(0, np.int32)

    def add(self, part: bytes) -> None:
        self._parts.append(part)
        if len(self._parts) > _MAX_UNMERGED or len(part) * len(self._parts) > self._numbers.nbytes:
            self._merge()

    @property
    def numbers(self) -> Numbers:
        """Rising. The array is never changed."""
        if self._parts:
            self._merge()
        return self._numbers

    def has_any(self, numbers: Numbers) -> bool:
        own = self.numbers
        return bool(len(own) and (own.take(own.searchsorted(numbers), mode="clip") == numbers).any())

    def among(self, links: Sequence[Link]) -> list[Link]:
        """Those of the links that it has."""
        is_in = np.isin(np.fromiter(map(self._known.find, links), np.int32), self.numbers)
        return list(compress(links, is_in.tolist()))

    def __contains__(self, link: object) -> bool:
        return isinstance(link, Link) and self.has_any(numbers_of(self._known, [link]))

    def __iter__(self) -> Iterator[Link]:
        return iter(self._known.links_at(self.numbers.tolist()))

    def __len__(self) -> int:
        return len(self.numbers)

    def _merge(self) -> None:
        numbers, self._parts = np.frombuffer(b"".join([self._numbers.tobytes(), *self._parts]), np.int32), []
        if len(numbers) < _MANY:
            numbers = np.sort(numbers)
            self._numbers = numbers[np.diff(numbers, prepend=-1) > 0]
        else:
            is_in = np.zeros(len(self._known), np.bool_)
            is_in[numbers] = True
            self._numbers = np.flatnonzero(is_in).astype(np.int32)


def numbers_of(known: LinkNumbers, links: Iterable[Link]) -> Numbers:
    """Those of the links that have one."""
    return np.array([number for number in map(known.find, links) if number >= 0], np.int32)
