"""Sends what is ready together as one message, since each costs the controller, whatever it holds."""

from collections.abc import Awaitable, Callable

from hopsteer_proto.transport import MAX_RIDERS
from hopsteer_proto.v1 import controller_pb2 as pb

# Well within the 4 MiB that a message may have.
_MAX_BUNDLE_BYTES = 1 << 20


class Bundler:
    """Until `is_allowed` is set, each message goes by itself."""

    def __init__(self, send: Callable[[pb.AgentMessage], Awaitable[None]]) -> None:
        self.is_allowed = False
        self._send = send
        self._held: pb.AgentMessage | None = None
        self._held_bytes = 0

    async def write(self, message: pb.AgentMessage) -> None:
        size = message.ByteSize()
        has_room = self._held_bytes + size <= _MAX_BUNDLE_BYTES
        if self._held is not None and has_room and len(self._held.riders) < MAX_RIDERS:
            self._held.riders.append(message)
            self._held_bytes += size
            return
        await self.flush()
        if self.is_allowed:
            self._held, self._held_bytes = message, size
        else:
            await self._send(message)

    async def flush(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            await self._send(held)
