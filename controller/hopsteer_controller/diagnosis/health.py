"""Each link's health: one transition table, with hysteresis.

Bad news counts at once. Good news must last, and for twice as long after each relapse, so that a link that
flaps stays bad instead of making an event every second.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from hopsteer_controller.triage._board import Board
from hopsteer_controller.triage._columns import LinkColumns
from hopsteer_controller.triage.kinds import HEALTH_CODES, HEALTHS
from hopsteer_proto.records import Health
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import SECOND_NS, format_duration
from hopsteer_telemetry import Link

UNKNOWN_AFTER_NS = 10 * SECOND_NS
SEEN = "telemetry crosses it"

_RELAPSE_WITHIN_NS = 60 * SECOND_NS
_MOST_DOUBLINGS = 4
_MAX_RECOVERED = 32_768
_SWAMPED = "it has a queue, and more links have one than the diagnosis can look into"


class Signal(Enum):
    """What a period showed of a link. Only the worst counts."""

    DEAD = auto()  # an open fault lets nothing cross
    FAULT = auto()  # an open fault makes it lossy or slow
    QUEUE = auto()
    CALM = auto()  # telemetry crossed it, and showed none of those
    SILENCE = auto()  # none has for UNKNOWN_AFTER_NS


class Step(NamedTuple):
    to: Health
    # For how long the link must have been free of its present trouble.
    after_s: int = 0


_U, _H, _C, _D, _F = Health.UNKNOWN, Health.HEALTHY, Health.CONGESTED, Health.DEGRADED, Health.FAILED
# A fault's own tracker demands clean packets before it falls silent, so leaving `degraded` needs no more.
TRANSITIONS: dict[Health, dict[Signal, Step]] = {
    health: dict(zip(Signal, steps, strict=True))
    for health, steps in {
        # DEAD, FAULT, QUEUE, CALM, SILENCE
        _U: (Step(_F), Step(_D), Step(_C), Step(_H), Step(_U)),
        _H: (Step(_F), Step(_D), Step(_C), Step(_H), Step(_U)),
        _C: (Step(_F), Step(_D), Step(_C), Step(_H, 2), Step(_U)),
        _D: (Step(_F), Step(_D), Step(_C), Step(_H), Step(_U)),
        _F: (Step(_F), Step(_D, 3), Step(_C, 3), Step(_H, 3), Step(_U)),
    }.items()
}


class Trouble(NamedTuple):
    signal: Signal
    reason: str
    finding_id: int | None


@dataclass(slots=True)
class LinkHealth:
    health: Health = Health.UNKNOWN
    reason: str = ""
    finding_id: int | None = None
    since_ns: int | None = None
    # When its present or last trouble was last signalled, and how often that has come back.
    troubled_ns: int | None = None
    relapses: int = 0


class HealthTable:
    """Only a link in trouble has a state of its own. The board's sweep gives the rest their healths."""

    def __init__(self, columns: LinkColumns, board: Board) -> None:
        self.unknown_after_ns = UNKNOWN_AFTER_NS
        self._columns, self._board = columns, board
        self._troubled: dict[int, LinkHealth] = {}
        self._recovered: LruTable[int, LinkHealth] = LruTable(_MAX_RECOVERED)

    def state_at(self, row: int) -> LinkHealth:
        if state := self._troubled.get(row):
            return state
        code, since_ns = self._board.state_at(row)
        last = self._recovered.get(row)
        if last and last.since_ns == since_ns:
            return last
        health = HEALTHS[code]
        reason = SEEN if health is _H else _SWAMPED if health is _C else self._silence() if since_ns else ""
        history = (last.troubled_ns, last.relapses) if last else ()
        return LinkHealth(health, reason, None, since_ns, *history)

    def advance(
        self, troubles: Mapping[Link, Trouble], now_ns: int, *, tells_of_calm: bool
    ) -> Iterator[tuple[int, Health]]:
        """Yields the row of each link that changes, with the health that it had."""
        by_row = {
            row: trouble for link, trouble in troubles.items() if (row := self._columns.row_for(link)) >= 0
        }
        for row in by_row:
            if row not in self._troubled:
                self._troubled[row] = self.state_at(row)
                self._board.tend(row, True)
        calm = self._board.sweep(now_ns, self.unknown_after_ns, tells_of_calm)
        for row in by_row | self._troubled:
            state, seen_ns = self._troubled[row], self._columns.figures(row).seen_ns
            before = state.health
            self._step(
                state, by_row.get(row), seen_ns > 0 and now_ns - seen_ns <= self.unknown_after_ns, now_ns
            )
            is_calm = state.health in (_U, _H)
            if state.health is _H and self._board.is_swamped(row, now_ns):
                since_ns = self._board.state_at(row)[1] if before is _C else now_ns
                state.health, state.reason, state.since_ns = _C, _SWAMPED, since_ns
            if is_calm:
                self._recovered.pop(row, None)
                self._recovered.touch(row, self._troubled.pop)
                self._board.tend(row, False)
            if state.health is not before:
                self._board.set_health(row, HEALTH_CODES[state.health], now_ns)
                yield row, before
        yield from ((row, HEALTHS[code]) for row, code in calm)

    def _silence(self) -> str:
        return f"no telemetry for {format_duration(self.unknown_after_ns)}"

    def _step(self, state: LinkHealth, trouble: Trouble | None, is_seen: bool, now_ns: int) -> None:
        step = TRANSITIONS[state.health][
            trouble.signal if trouble else Signal.CALM if is_seen else Signal.SILENCE
        ]
        free_ns = now_ns - (state.troubled_ns or 0)
        if free_ns < step.after_s * SECOND_NS << min(state.relapses, _MOST_DOUBLINGS):
            return
        if trouble:
            if state.health in (_U, _H):
                state.relapses = (
                    state.relapses + 1 if state.troubled_ns and free_ns < _RELAPSE_WITHIN_NS else 0
                )
            state.reason, state.finding_id, state.troubled_ns = trouble.reason, trouble.finding_id, now_ns
        elif step.to is not state.health:
            if step.to is _U:
                state.reason = self._silence()
            else:
                state.reason = SEEN if state.health is _U else f"over: {state.reason}"
            state.finding_id = None
        if step.to is not state.health:
            state.health, state.since_ns = step.to, now_ns
