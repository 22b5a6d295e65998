"""Follows the leader among several controllers, for whatever holds a stream to it.

Each leader has a term, which is above any before it, and gives it in its Welcome and in its answers to gRPC's
health checks. A leader that has frozen or been cut off says nothing, so the stream's holder keeps a health
watch on each other controller. That costs no traffic until one of them takes over.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from random import Random
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.daemon import run_together

TERM_HEADER = "hopsteer-term"

# A deposed leader stops within its lease, which is at most a minute. One that is still there after this long
# was elected by a rebuilt etcd, on a machine whose clock is behind.
_FORGET_TERM_AFTER_S = 75
# A shard's Welcome takes longer than a controller's health check, and must not lose that race.
_WELCOME_WITHIN_S = 1


class DeposedError(Exception):
    """For ending a stream that `admit` has refused."""


def term_in(metadata: Iterable[tuple[str, Any]] | None) -> int:
    """0 for a controller on SQLite, or of an earlier release."""
    text = next((str(value) for key, value in metadata or () if key == TERM_HEADER), "")
    return int(text) if text.isdecimal() and len(text) <= 20 else 0


class Succession:
    """`address` is the one to dial. `term` is the highest heard of, and `refused` counts deposed leaders."""

    def __init__(
        self,
        addresses: Sequence[str],
        open_channel: Callable[[str], grpc.aio.Channel],
        clock_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self.address = addresses[0]
        self.term = self.refused = 0
        self._addresses, self._open_channel, self._clock_s = list(addresses), open_channel, clock_s
        self._term_here = 0
        self._successor: tuple[str, int] | None = None
        self._refusing_since_s: float | None = None

    @property
    def has_successor(self) -> bool:
        return self._successor is not None

    def admit(self, term: int) -> str | None:
        """Takes the term in a Welcome, and says why the stream must be dropped, if it must."""
        if 0 < term < self.term:
            now_s = self._clock_s()
            if self._refusing_since_s is None:
                self._refusing_since_s = now_s
            if now_s - self._refusing_since_s < _FORGET_TERM_AFTER_S:
                self.refused += 1
                return f"it was deposed: its term is {term}, and another has led in term {self.term}"
        # A controller with no term was never elected, so it cannot have been deposed.
        self.term, self._term_here, self._refusing_since_s = term or self.term, term, None
        return None

    async def await_successor(self) -> None:
        """Returns when another controller leads in a later term than the one at `address`."""
        if not self._term_here:
            await asyncio.sleep(_WELCOME_WITHIN_S)
        await self._look_out(lambda: self._term_here)

    async def move_on(self, delay_s: float) -> None:
        """Call it when the stream has ended. News of a later leader cuts the delay short."""
        if not self._successor:
            with suppress(TimeoutError):
                async with asyncio.timeout(delay_s):
                    await self._look_out(lambda: self.term, everywhere=True)
        following = self._addresses[(self._addresses.index(self.address) + 1) % len(self._addresses)]
        (self.address, self._term_here), self._successor = self._successor or (following, 0), None

    async def _look_out(self, to_beat: Callable[[], int], *, everywhere: bool = False) -> None:
        others = [address for address in self._addresses if everywhere or address != self.address]
        if len(self._addresses) == 1:
            await asyncio.Future()
        await run_together(*(self._watch(address, to_beat) for address in others))

    async def _watch(self, address: str, to_beat: Callable[[], int]) -> None:
        backoff = Backoff(Random(), first_s=0.5, longest_s=2)
        while True:
            async with self._open_channel(address) as channel:
                stub: Any = health_pb2_grpc.HealthStub(channel)
                call = stub.Watch(health_pb2.HealthCheckRequest())
                with suppress(grpc.aio.AioRpcError):
                    # A controller ends every call when its role changes, so the term holds for this one.
                    async for _ in call:
                        backoff.reset()
                        if (term := term_in(await call.initial_metadata())) > to_beat():
                            self._successor, self.term = (address, term), max(self.term, term)
                            return
            await asyncio.sleep(backoff.next_delay_s())
