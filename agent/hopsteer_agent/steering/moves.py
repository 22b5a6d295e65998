"""A move's life: requested, applied, seen on the new port, then judged. One that did harm is undone.

A call that succeeds may do nothing, so only telemetry makes a move count.
"""

from collections.abc import Callable
from dataclasses import dataclass

from hopsteer_agent.steering.actions import Actions, Evidence, MoveEvent, SetPort, Stage
from hopsteer_agent.steering.path_map import Route
from hopsteer_agent.steering.qp_table import QpEntry, Standing
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import QpKey

_ANSWER_WITHIN_NS = SECOND_NS
_SEEN_WITHIN_NS = 3 * SECOND_NS
_RETRY_AFTER_NS = 20 * MS_NS
_MAX_ATTEMPTS = 3
_PASSING_ERRORS = ("EBUSY", "EAGAIN", "ENOMEM")
_LASTING_ERRORS = ("EOPNOTSUPP", "ENOTSUP", "ENOSYS", "EPERM")
_FORGIVE_FAILURES_AFTER_NS = 120 * SECOND_NS
_WORSE_FACTOR = 2.0
# Without byte counters, finding the free path takes a few tries.
_FREE_FAILURES = 3
# Telemetry waits in the very queue that it reports, so a move's effect on that queue shows late.
_RESTING_PATIENCES = 3


@dataclass(slots=True, eq=False)
class _Move:
    move_id: int
    entry: QpEntry
    evidence: Evidence
    origin: Route
    from_port: int
    target: Route
    to_port: int
    is_undo: bool
    deadline_ns: int
    stage: Stage = Stage.REQUESTED
    attempts: int = 1
    retry_due: bool = False
    applied_ns: int = 0
    old_port_sightings: int = 0


class Moves:
    def __init__(
        self,
        settings: PolicySettings,
        trouble: Callable[[QpEntry], Evidence | None],
        actions: Callable[[], Actions],
    ) -> None:
        self.in_flight: dict[QpKey, _Move] = {}
        self._settings = settings
        self._trouble = trouble
        self._actions = actions
        self._last_id = 0

    def request(
        self,
        entry: QpEntry,
        target: Route,
        to_port: int,
        evidence: Evidence,
        now_ns: int,
        *,
        is_undo: bool = False,
    ) -> None:
        assert entry.route is not None
        if now_ns - entry.moved_ns > _FORGIVE_FAILURES_AFTER_NS:
            entry.failed_moves = 0
        self._last_id += 1
        move = self.in_flight[entry.qp] = _Move(
            move_id=self._last_id,
            entry=entry,
            evidence=evidence,
            origin=entry.route,
            from_port=entry.udp_sport,
            target=target,
            to_port=to_port,
            is_undo=is_undo,
            deadline_ns=now_ns + _ANSWER_WITHIN_NS,
        )
        entry.moved_ns, entry.calm_since_ns = now_ns, None
        for record in set(entry.route.links) ^ set(target.links):
            record.resting_until_ns = now_ns + _RESTING_PATIENCES * self._settings.patience_ms * MS_NS
        entry.place(target, entry.rate_bps)  # at once, so that this host's next move picks another path
        self._actions().set_ports.append(SetPort(move.move_id, entry.qp, to_port))
        self._log(
            move, Stage.REQUESTED, "undoing a move that did harm" if is_undo else evidence.signal, now_ns
        )

    def acknowledge(self, qp: QpKey, move_id: int, error: str | None, now_ns: int) -> None:
        move = self.in_flight.get(qp)
        if move is None or move.move_id != move_id or move.stage is not Stage.REQUESTED:
            return
        if error is None:
            move.stage, move.applied_ns, move.deadline_ns = Stage.APPLIED, now_ns, now_ns + _SEEN_WITHIN_NS
            self._log(move, Stage.APPLIED, "the job says that it set the port", now_ns)
        elif error in _PASSING_ERRORS and move.attempts < _MAX_ATTEMPTS:
            move.retry_due, move.deadline_ns = True, now_ns + move.attempts * _RETRY_AFTER_NS
        else:
            if error in _LASTING_ERRORS:
                move.entry.unsteerable = f"the job answered {error}"
            self.fail(qp, f"the job answered {error}", now_ns)

    def note_port(self, entry: QpEntry, udp_sport: int, now_ns: int) -> bool:
        """Returns whether telemetry from this port tells where the QP is, and not where it was."""
        move = self.in_flight.get(entry.qp)
        if move is None:
            return True
        if udp_sport == move.to_port and move.stage is not Stage.SEEN:
            move.stage, move.deadline_ns = Stage.SEEN, now_ns + self._settings.patience_ms * MS_NS * 3 // 4
            entry.moves += 1
            self._log(move, Stage.SEEN, "telemetry shows the new port", now_ns)
        # One late summary may only be packets that the receiver held back from before the move.
        is_late = move.stage is Stage.APPLIED and now_ns > move.applied_ns + _SEEN_WITHIN_NS // 3
        move.old_port_sightings += is_late and udp_sport == move.from_port
        return udp_sport == move.to_port

    def advance(self, now_ns: int) -> list[QpEntry]:
        """Returns the QPs whose moves have just ended."""
        due = [move for move in self.in_flight.values() if move.deadline_ns <= now_ns]
        for move in due:
            entry = move.entry
            if move.stage is Stage.SEEN:
                self._judge(move, now_ns)
            elif move.retry_due:
                move.attempts, move.retry_due, move.deadline_ns = (
                    move.attempts + 1,
                    False,
                    now_ns + _ANSWER_WITHIN_NS,
                )
                self._actions().set_ports.append(SetPort(move.move_id, entry.qp, move.to_port))
            elif move.stage is Stage.REQUESTED:
                self.fail(entry.qp, "the job did not answer", now_ns)
            elif move.old_port_sightings > 1:
                entry.unsteerable = "its job accepts moves that never reach the wire"
                self.fail(entry.qp, "packets still carry the old port", now_ns)
            else:
                # The QP is idle, or the new path swallows everything. Probes of that path will tell.
                entry.udp_sport = move.to_port
                self._end(move, Stage.FAILED, "unconfirmed: no telemetry since the move", now_ns, failed=True)
        return [move.entry for move in due]

    def fail(self, qp: QpKey, reason: str, now_ns: int) -> None:
        if move := self.in_flight.get(qp):
            if move.stage is not Stage.SEEN:
                move.entry.place(move.origin, move.entry.rate_bps)
            self._end(move, Stage.FAILED, reason, now_ns, failed=True)
            move.entry.held_until_ns = max(move.entry.held_until_ns, now_ns + _ANSWER_WITHIN_NS)

    def _judge(self, move: _Move, now_ns: int) -> None:
        after = self._trouble(move.entry)
        worse = after is not None and _is_worse(after, move.evidence)
        move.entry.standing = Standing.SETTLED if after is None else Standing.NEWCOMER
        outcome = "cured" if after is None else "worse" if worse else "still in trouble"
        self._end(move, Stage.JUDGED, outcome, now_ns, failed=after is not None, evidence=after)
        if after is not None and worse and not move.is_undo:
            self.request(move.entry, move.origin, move.from_port, after, now_ns, is_undo=True)

    def _end(
        self,
        move: _Move,
        stage: Stage,
        reason: str,
        now_ns: int,
        *,
        failed: bool,
        evidence: Evidence | None = None,
    ) -> None:
        entry = move.entry
        del self.in_flight[entry.qp]
        entry.failed_moves += failed
        # Each further fruitless move doubles the wait, so a fabric with no good answer goes quiet.
        hold_ms = min(
            self._settings.hold_down_ms << min(max(0, entry.failed_moves - _FREE_FAILURES), 32),
            self._settings.longest_hold_down_ms,
        )
        entry.held_until_ns = now_ns + hold_ms * MS_NS
        self._log(move, stage, reason, now_ns, evidence)

    def _log(
        self, move: _Move, stage: Stage, reason: str, now_ns: int, evidence: Evidence | None = None
    ) -> None:
        move.entry.last_decision = f"move {stage}: {reason}"
        self._actions().events.append(
            MoveEvent(
                time_ns=now_ns,
                qp=move.entry.qp,
                job=move.entry.job,
                stage=stage,
                reason=reason,
                evidence=move.evidence if stage is Stage.REQUESTED else evidence,
                from_port=move.from_port,
                from_path=move.origin.path,
                move_id=move.move_id,
                to_port=move.to_port,
                to_path=move.target.path,
            )
        )


def _is_worse(after: Evidence, before: Evidence) -> bool:
    if after.loss_ratio is not None:
        return after.loss_ratio > _WORSE_FACTOR * (before.loss_ratio or 0.0)
    return before.loss_ratio is None and after.contention > _WORSE_FACTOR * before.contention
