"""Publishes health, incidents and isolations to an MQTT broker. Control never waits for it."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

from hopsteer_controller.events import Subscription
from hopsteer_controller.outputs.outbox import Outbox
from hopsteer_controller.outputs.topics import TROUBLED, Notice, Record
from hopsteer_proto.isolations import IsolationChange
from hopsteer_proto.records import Health, LinkChange

if TYPE_CHECKING:
    from hopsteer_controller.outputs.broker import Broker
    from hopsteer_controller.server.state import State

log = logging.getLogger(__name__)

_LINKS_PER_TURN, _HOSTS_PER_TURN = 4096, 64
# Judging every host takes at most this share of the time.
_HOST_REVIEW_SHARE = 0.05
_LAST_WORDS_S = 1
_STOP_WITHIN_S = 1.5


class MqttOutput:
    def __init__(self, state: "State") -> None:
        self._state = state
        self._outbox = Outbox(state.settings.mqtt.outbox_events)
        self._broker: Broker | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._period_closed = asyncio.Event()
        self._serials = count()

    @property
    def connection(self) -> Literal["off", "connected", "disconnected"]:
        if self._broker is None:
            return "off"
        return "connected" if self._broker.is_connected else "disconnected"

    @property
    def shed(self) -> Mapping[str, int]:
        return self._outbox.shed

    async def start(self) -> None:
        if self._state.settings.mqtt.broker:
            from hopsteer_controller.outputs.broker import Broker

            self._broker = Broker(
                self._state.settings.mqtt, self._outbox, self._state.clock_ns, self._state.tenure.is_held
            )
            self._spawn(self._follow(self._state.events.subscribe(), self._broker))

    async def on_period(self, now_ns: int) -> None:
        self._period_closed.set()

    async def stop(self) -> None:
        if self._broker:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WORDS_S):
                    await self._broker.flush()
        # Each cancellation ends one wait for a broker that has frozen.
        while running := [task for task in self._tasks if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.wait(running, timeout=_STOP_WITHIN_S)

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(task := asyncio.create_task(job))
        task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        """If any job fails, all stop: going on would leave stale state marked as online."""
        if not task.cancelled():
            log.error("MQTT output has stopped", exc_info=task.exception())
            for other in self._tasks:
                other.cancel()

    async def _follow(self, subscription: Subscription, broker: "Broker") -> None:
        # Faults from before a restart are back after one period. Sooner, their topics would be cleared.
        await self._period_closed.wait()
        for kind in ("isolation", "breaker", "incident", "link"):
            await self._restate(kind)
        healths: dict[str, Health] = {}
        await self._review_hosts(healths)
        self._spawn(broker.run())
        self._spawn(self._watch_hosts(healths, broker.has_mail.set))
        async for event in subscription.follow():
            if event.gap:
                self._outbox.note_loss(event.gap.kind, event.gap.missed or 1)
                await self._restate(event.gap.kind)
            else:
                record = getattr(event, event.kind)
                self._outbox.add(Notice(str(event.sequence), event.time_ns, event.kind, record, event.step))
            broker.has_mail.set()

    async def _restate(self, kind: str) -> None:
        state = self._state
        records: Iterable[Record]
        if kind == "link":
            records = await self._troubled_links()
        elif kind == "isolation":
            records = [
                IsolationChange(
                    time_ns=i.since_ns, isolation=i, is_isolated=True, actor=i.actor, reason=i.reason
                )
                for i in state.isolation.current()
            ]
        else:
            records = state.diagnoser.findings() if kind == "incident" else [state.isolation.breaker]
        self._outbox.restate(kind, [self._notice(kind, record) for record in records])

    async def _troubled_links(self) -> list[LinkChange]:
        diagnoser, found = self._state.diagnoser, []
        links = list(diagnoser.links())
        for start in range(0, len(links), _LINKS_PER_TURN):
            batch = [k for k in links[start : start + _LINKS_PER_TURN] if diagnoser.health_of(k) in TROUBLED]
            now_ns = self._state.clock_ns()
            found += [
                LinkChange(
                    time_ns=status.since_ns or now_ns,
                    link=status.link,
                    name=status.name,
                    before=Health.UNKNOWN,
                    health=status.health,
                    reason=status.reason,
                    finding_id=status.finding_id,
                )
                for status in (diagnoser.link_statuses(batch, now_ns) if batch else ())
            ]
            await asyncio.sleep(0)
        return found

    async def _watch_hosts(self, healths: dict[str, Health], on_news: Callable[[], None]) -> None:
        while True:
            self._period_closed.clear()
            await self._period_closed.wait()
            spent_s = await self._review_hosts(healths)
            on_news()
            await asyncio.sleep(spent_s / _HOST_REVIEW_SHARE)

    async def _review_hosts(self, healths: dict[str, Health]) -> float:
        """Returns the time that it took. A host's health rests on its agent's silence, which is no event."""
        from hopsteer_controller.service.nodes import Hosts

        spent_s, started_s = 0.0, time.perf_counter()
        hosts = Hosts(self._state)
        for number, host in enumerate(sorted(hosts.names | healths.keys()), start=1):
            if hosts.health(host) is not healths.get(host, Health.UNKNOWN):
                status = hosts.status(host)
                self._outbox.add(self._notice("node", status))
                healths[host] = status.health
                if status.health is Health.UNKNOWN:
                    del healths[host]
            if number % _HOSTS_PER_TURN == 0:
                spent_s += time.perf_counter() - started_s
                await asyncio.sleep(0)
                started_s = time.perf_counter()
        return spent_s + time.perf_counter() - started_s

    def _notice(self, kind: str, record: Record) -> Notice:
        now_ns = self._state.clock_ns()
        return Notice(f"{now_ns}-{next(self._serials)}", now_ns, kind, record)
