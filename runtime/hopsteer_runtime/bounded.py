"""Containers with a bound, and a count of what they shed to keep it."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


class BoundedQueue(Generic[_Item]):
    """When full it sheds the oldest items, since fresh evidence is worth more."""

    def __init__(self, capacity: int) -> None:
        self.shed = 0
        self._capacity = capacity
        self._items: deque[_Item] = deque()

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[_Item]:
        return iter(self._items)

    def append(self, item: _Item) -> None:
        self._items.append(item)
        if len(self._items) > self._capacity:
            self._items.popleft()
            self.shed += 1

    def take(self) -> list[_Item]:
        return [self._items.popleft() for _ in range(len(self._items))]

    def drop_while(self, is_done: Callable[[_Item], bool]) -> None:
        while self._items and is_done(self._items[0]):
            self._items.popleft()


class LruTable(OrderedDict[_Key, _Item]):
    """When full it sheds the entry that `touch` has reached least lately."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.shed = 0
        self._capacity = capacity

    def touch(self, key: _Key, create: Callable[[_Key], _Item]) -> _Item:
        item = self.get(key)
        if item is not None:
            self.move_to_end(key)
            return item
        item = self[key] = create(key)
        if len(self) > self._capacity:
            self.popitem(last=False)
            self.shed += 1
        return item

    def drop_while(self, is_done: Callable[[_Item], bool]) -> None:
        """From the entry reached least lately. These do not count as shed."""
        while self and is_done(next(iter(self.values()))):
            self.popitem(last=False)
