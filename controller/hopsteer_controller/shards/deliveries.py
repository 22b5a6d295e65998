"""What the leader has yet to send one shard. A message for many of its agents crosses once."""

import asyncio
from collections.abc import Iterator
from itertools import count

from hopsteer_proto.v1 import controller_pb2 as pb

_BATCH_BYTES = 1 << 20

_Item = pb.ControllerMessage | pb.StreamAdmitted | pb.StreamEnded
_FIELDS = {pb.ControllerMessage: "message", pb.StreamAdmitted: "admitted", pb.StreamEnded: "ended"}


class Deliveries:
    def __init__(self) -> None:
        self.has_any = asyncio.Event()
        self._waiting: dict[tuple[int, object], _Item] = {}
        self._serials = count()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, stream: int, item: _Item, kind: object = None) -> None:
        """It replaces any of that stream and kind that is still waiting. With no kind, it replaces none."""
        self._waiting[stream, kind or next(self._serials)] = item
        self.has_any.set()

    def take(self) -> Iterator[pb.LeaderMessage]:
        waiting, self._waiting = self._waiting, {}
        self.has_any.clear()
        shared: dict[int, tuple[_Item, list[int]]] = {}
        for (stream, _), item in waiting.items():
            shared.setdefault(id(item), (item, []))[1].append(stream)
        batch, size = pb.LeaderMessage(), 0
        # An agent's Welcome is shared with others, yet must reach it before anything else does.
        for item, streams in sorted(shared.values(), key=lambda pair: not _is_welcome(pair[0])):
            delivery = batch.deliveries.add(streams=streams)
            getattr(delivery, _FIELDS[type(item)]).CopyFrom(item)
            if (size := size + delivery.ByteSize()) >= _BATCH_BYTES:
                yield batch
                batch, size = pb.LeaderMessage(), 0
        if size:
            yield batch


def _is_welcome(item: _Item) -> bool:
    return isinstance(item, pb.ControllerMessage) and item.HasField("welcome")
