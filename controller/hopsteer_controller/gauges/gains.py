"""Counts moves as they end, and measures what each gained."""

import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from hopsteer_controller.diagnosis.period import Period
from hopsteer_controller.gauges.records import OUTCOMES, MoveGain
from hopsteer_controller.gauges.sums import loss_ratio
from hopsteer_controller.history.roster import MAX_JOBS
from hopsteer_controller.slices import Steps, batches
from hopsteer_proto.nic_links import whole_path
from hopsteer_proto.records import Move, Stage
from hopsteer_runtime.bounded import BoundedQueue, LruTable
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link, Path, QpKey

if TYPE_CHECKING:
    from hopsteer_controller.server.state import State

MOVES_KEPT = 4096
# After longer than this, the QP's rate says little about the move.
_MEASURED_WITHIN_NS = 5 * SECOND_NS
# Measured moves are read once a period.
_KEPT_PERIODS = 60


def outcome_of(move: Move) -> str | None:
    """`None` while it is under way. A move is cured just as `why` counts it."""
    if move.stage is Stage.JUDGED:
        return "cured" if move.after is None else "uncured"
    return move.stage.value if move.stage.value in OUTCOMES else None


class Gains:
    def __init__(self, state: "State") -> None:
        self._state = state
        self.counts = dict.fromkeys(OUTCOMES, 0)
        self.by_job: LruTable[str, Counter[str]] = LruTable(MAX_JOBS)
        self.waiting: BoundedQueue[Move] = BoundedQueue(MOVES_KEPT)
        self._ended: deque[MoveGain] = deque(maxlen=MOVES_KEPT)
        self._number = 0
        self._earlier_numbers: deque[int] = deque(maxlen=_KEPT_PERIODS)

    def note(self, move: Move) -> None:
        if (outcome := outcome_of(move)) is None:
            return
        self.counts[outcome] += 1
        if job := move.job or self._state.history.roster.job_of(move.qp):
            self.by_job.touch(job, lambda _: Counter())[outcome] += 1
        if move.stage is not Stage.DECLINED:
            self.waiting.append(move)

    def after(self, number: int) -> list[MoveGain]:
        return list(islice(reversed(self._ended), max(0, self._number - number)))[::-1]

    def measure(
        self, period: Period, began_ns: int, now_ns: int, name_of: Callable[[Link], str]
    ) -> Steps[None]:
        self._earlier_numbers.append(self._number)
        while self._ended and self._ended[0].number <= self._earlier_numbers[0]:
            self._ended.popleft()
        moves, pace = self.waiting.take(), self._state.pace
        within_ns = _MEASURED_WITHIN_NS + pace.interval_ns * pace.is_slowed
        losses: dict[tuple[QpKey, Path], list[int]] = {(m.qp, _new_path(m)): [0, 0] for m in moves}
        for deliveries in batches(period.deliveries if moves else (), 2048):
            for each in deliveries:
                if not each.is_shared and (counts := losses.get((each.queue_pairs[0], each.links))):
                    counts[0] += each.lost
                    counts[1] += each.sent
            yield
        awaited: list[Link] = []
        for move in moves:
            is_due = move.stage is Stage.JUDGED and began_ns - move.time_ns <= within_ns
            if is_due and move.time_ns <= began_ns and _is_on_new_path(move, period):
                lost, sent = losses[move.qp, _new_path(move)]
                self._ended.append(_with_after(self._before(move, name_of), period, loss_ratio(lost, sent)))
            elif is_due and now_ns - move.time_ns <= within_ns:
                self.waiting.append(move)
                awaited += move.to_path[-1:]
            else:
                self._ended.append(self._before(move, name_of))
            yield
        # A QP that a move has cured is calm, so the triage would not pick its rows.
        self._state.diagnoser.watch_also("moves", awaited)

    def _before(self, move: Move, name_of: Callable[[Link], str]) -> MoveGain:
        state, evidence = self._state, move.evidence
        self._number += 1
        return MoveGain(
            number=self._number,
            move=state.moves.named(move),
            outcome=outcome_of(move) or "",
            host=state.devices.host_of(move.host),
            job=move.job or state.history.roster.job_of(move.qp),
            blamed=tuple(map(name_of, evidence.links)) if evidence else (),
            left=tuple(name_of(link) for link in move.from_path if link not in move.to_path),
            joined=tuple(name_of(link) for link in move.to_path if link not in move.from_path),
            rate_before_bps=evidence.sending_bps if evidence else None,
            queue_before_bytes=evidence.backlog_bytes if evidence else None,
            loss_before_ratio=evidence.loss_ratio if evidence else None,
        )


def _new_path(move: Move) -> Path:
    return whole_path(move.qp.src, move.to_path)


def _is_on_new_path(move: Move, period: Period) -> bool:
    loads = [period.links.get(link) for link in move.to_path]
    return bool(loads) and all(load and move.qp in load.rates_bps for load in loads)


def _with_after(gain: MoveGain, period: Period, loss: float | None) -> MoveGain:
    move = gain.move
    loads = [period.links[link] for link in move.to_path]
    own = next((period.links[link] for link in move.to_path if link not in move.from_path), loads[0])
    # A mean rate would not do on either side: it follows the job's pauses more than the path.
    rate_bps = own.sending_bps[move.qp]
    queues = [load.backlog_bytes for load in loads if load.queue_bytes.weight or load.delay_ns.weight]
    return replace(
        gain,
        rate_after_bps=rate_bps if 0 < rate_bps < math.inf else None,
        queue_after_bytes=max(queues, default=None),
        loss_after_ratio=loss,
    )
