"""Writes to agents' streams. A slow agent holds up nobody else, and nor does a message for thousands."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import grpc

from hopsteer_controller.server.turnstile import Turnstile
from hopsteer_proto.v1 import controller_pb2 as pb

# About 2 ms, so that a message for the whole fleet leaves most of the time to reports.
WRITES_PER_TURN = 6


class Outlet(Protocol):
    def push(self, message: pb.ControllerMessage) -> None:
        """It replaces any message of its kind that is still waiting."""


class Downlink:
    def __init__(self, context: grpc.aio.ServicerContext[bytes, bytes], turnstile: Turnstile) -> None:
        self._context, self._turnstile = context, turnstile
        self._turn = asyncio.Lock()
        self._waiting: dict[object, pb.ControllerMessage] = {}
        self._pusher: asyncio.Task[None] | None = None
        self._is_closed = False

    async def write(self, message: pb.ControllerMessage) -> None:
        async with self._turn:
            await self._context.write(message.SerializeToString())

    def push(self, message: pb.ControllerMessage, slot: int | None = None) -> None:
        """With a `slot` it replaces only what waits in that, and not whatever is of its kind."""
        if not self._waiting:
            self._turnstile.enter(self._start_pushing)
        self._waiting[message.WhichOneof("kind") if slot is None else slot] = message

    async def flush(self) -> None:
        # A stream that has broken is its reader's business.
        with suppress(grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
            while self._waiting:
                await self.write(self._waiting.pop(next(iter(self._waiting))))

    def close(self) -> None:
        self._is_closed = True
        if self._pusher:
            self._pusher.cancel()

    def _start_pushing(self) -> None:
        if self._waiting and not self._is_closed and (self._pusher is None or self._pusher.done()):
            self._pusher = asyncio.create_task(self.flush())


class Downlinks(dict[str, Outlet]):
    def __init__(self, may_act: Callable[[], bool] = lambda: True) -> None:
        self._may_act = may_act

    def push(self, agent: str, message: pb.ControllerMessage) -> None:
        if (downlink := self.get(agent)) and self._may_act():
            downlink.push(message)
