"""Writes to agents' streams. A slow agent holds up nobody else."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import grpc

from hopsteer_proto.v1 import controller_pb2 as pb


class Downlink:
    def __init__(self, context: grpc.aio.ServicerContext[pb.AgentMessage, pb.ControllerMessage]) -> None:
        self._context = context
        self._turn = asyncio.Lock()
        self._waiting: dict[str | None, pb.ControllerMessage] = {}
        self._pusher: asyncio.Task[None] | None = None

    async def write(self, message: pb.ControllerMessage) -> None:
        async with self._turn:
            await self._context.write(message)

    def push(self, message: pb.ControllerMessage) -> None:
        """It replaces any message of its kind that is still waiting."""
        self._waiting[message.WhichOneof("kind")] = message
        if self._pusher is None or self._pusher.done():
            self._pusher = asyncio.create_task(self._push_all())

    def close(self) -> None:
        if self._pusher:
            self._pusher.cancel()

    async def _push_all(self) -> None:
        # A stream that has broken is its reader's business.
        with suppress(grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
            while self._waiting:
                await self.write(self._waiting.pop(next(iter(self._waiting))))


class Downlinks(dict[str, Downlink]):
    def __init__(self, may_act: Callable[[], bool] = lambda: True) -> None:
        self._may_act = may_act

    def push(self, agent: str, message: pb.ControllerMessage) -> None:
        if (downlink := self.get(agent)) and self._may_act():
            downlink.push(message)
