"""The latest events, which any number of readers follow at their own pace.

Publishing never waits for a reader, and readers have no buffers of their own. Each kind has its own ring, so
that a flood of link changes cannot wash out an incident or an isolation.
"""

import asyncio
import bisect
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from hopsteer_proto.events import Event, EventKind, Gap, IncidentStep
from hopsteer_proto.isolations import Breaker, IsolationChange
from hopsteer_proto.records import Finding, LinkChange

KEPT = {EventKind.LINK: 50_000, EventKind.INCIDENT: 5000, EventKind.ISOLATION: 5000, EventKind.BREAKER: 100}

_KINDS = {
    LinkChange: EventKind.LINK,
    Finding: EventKind.INCIDENT,
    IsolationChange: EventKind.ISOLATION,
    Breaker: EventKind.BREAKER,
}
_EVENTS_PER_TURN = 32


def kept_at_most(events: int) -> dict[EventKind, int]:
    return {kind: min(kept, events) for kind, kept in KEPT.items()}


class _Entry(NamedTuple):
    sequence: int
    time_ns: int
    record: Any
    step: IncidentStep | None


class _Ring:
    """Entries are numbered from 0, and those from `first` up to `end` are still here."""

    def __init__(self, capacity: int, sequence: int) -> None:
        self.end = 0
        self.lost_through = sequence
        self._capacity = capacity
        self._entries: list[_Entry] = []

    @property
    def first(self) -> int:
        return self.end - len(self._entries)

    def __getitem__(self, number: int) -> _Entry:
        return self._entries[number % self._capacity]

    def append(self, entry: _Entry) -> None:
        if self.end < self._capacity:
            self._entries.append(entry)
        else:
            self.lost_through = self[self.end].sequence
            self._entries[self.end % self._capacity] = entry
        self.end += 1

    def first_after(self, sequence: int) -> int:
        numbers = range(self.first, self.end)
        return self.first + bisect.bisect_right(numbers, sequence, key=lambda number: self[number].sequence)


class Events:
    def __init__(self, clock_ns: Callable[[], int], kept: Mapping[EventKind, int] = KEPT) -> None:
        self.clock_ns = clock_ns
        # Microseconds rise across restarts with nothing stored, and JavaScript holds them exactly.
        self.sequence = clock_ns() // 1000
        self.rings = {kind: _Ring(capacity, self.sequence) for kind, capacity in kept.items()}
        self.watchers: Counter[Hashable] = Counter()
        self._news = asyncio.Event()

    def publish(
        self, record: LinkChange | Finding | IsolationChange | Breaker, step: IncidentStep | None = None
    ) -> None:
        self.sequence += 1
        self.rings[_KINDS[type(record)]].append(_Entry(self.sequence, self.clock_ns(), record, step))
        self._news.set()

    def subscribe(self, kinds: Iterable[EventKind] = (), *, after: int | None = None) -> "Subscription":
        """It starts now, or `after` a sequence number. It holds nothing, so it needs no closing."""
        return Subscription(self, kinds, after)

    async def wait(self, sequence: int, timeout_s: float | None) -> None:
        """Returns when there is an event after `sequence`, or the time is up."""
        if self.sequence == sequence:
            self._news.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._news.wait()


class Subscription:
    def __init__(self, events: Events, kinds: Iterable[EventKind], after: int | None) -> None:
        self._events = events
        wanted = set(kinds)
        self._rings = {kind: ring for kind, ring in events.rings.items() if kind in wanted or not wanted}
        asked = events.sequence if after is None else after
        self._place = min(asked, events.sequence)
        self._next = {kind: ring.first_after(self._place) for kind, ring in self._rings.items()}
        # A number from the future is from before a restart, with the clock set back.
        self._gaps = [
            Gap(kind=kind, missed=None)
            for kind, ring in self._rings.items()
            if not ring.lost_through <= asked <= events.sequence
        ]

    def take(self) -> Event | None:
        """The next event if there is one, or first a gap if some were lost."""
        for kind, ring in self._rings.items():
            if self._next[kind] < ring.first:
                self._gaps.append(Gap(kind=kind, missed=ring.first - self._next[kind]))
                self._next[kind] = ring.first
        if self._gaps:
            return self._notice(EventKind.GAP, self._gaps.pop(0))
        heads = [(ring[self._next[k]], k) for k, ring in self._rings.items() if self._next[k] < ring.end]
        if not heads:
            self._place = self._events.sequence
            return None
        entry, kind = min(heads, key=lambda head: head[0].sequence)
        self._next[kind] += 1
        self._place = entry.sequence
        return Event(
            sequence=entry.sequence, time_ns=entry.time_ns, kind=kind, step=entry.step, **{kind: entry.record}
        )

    def heartbeat(self) -> Event:
        return self._notice(EventKind.HEARTBEAT, None)

    async def follow(self, heartbeat_s: float | None = None) -> AsyncGenerator[Event]:
        """Gives events for ever, and a heartbeat whenever there has been none for `heartbeat_s`."""
        loop = asyncio.get_running_loop()
        given, given_s = 0, loop.time()
        while True:
            event = self.take()
            left_s = None if heartbeat_s is None else given_s + heartbeat_s - loop.time()
            if event is None and (left_s is None or left_s > 0):
                await self._events.wait(self._place, left_s)
                continue
            yield event or self.heartbeat()
            given, given_s = given + 1, loop.time()
            if given % _EVENTS_PER_TURN == 0:  # a reader that never has to wait must not hold up reports
                await asyncio.sleep(0)

    def _notice(self, kind: EventKind, gap: Gap | None) -> Event:
        return Event(sequence=self._place, time_ns=self._events.clock_ns(), kind=kind, gap=gap)


def incident_steps(
    before: Mapping[int, Finding], findings: Iterable[Finding]
) -> Iterator[tuple[Finding, IncidentStep]]:
    """`before` has the last period's findings by ID. Counts that merely rise are not news."""
    gone = dict(before)
    for finding in findings:
        earlier = gone.pop(finding.id, None)
        was_active = earlier is not None and earlier.active
        if earlier is None or (finding.active and not was_active):
            yield finding, IncidentStep.OPENED
        elif finding.active and _verdict(finding) != _verdict(earlier):
            yield finding, IncidentStep.SHARPENED
        if not finding.active and (was_active or earlier is None):
            yield finding, IncidentStep.ENDED
    for finding in gone.values():
        if finding.active:
            yield replace(finding, active=False), IncidentStep.WITHDRAWN


def _verdict(finding: Finding) -> tuple[object, ...]:
    return finding.cause, set(finding.links), set(finding.host_links), finding.cut_off_nic
