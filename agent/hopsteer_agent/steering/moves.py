"""A move's life: requested, applied, seen on the new port, then judged. One that did harm is undone.

A call that succeeds may do nothing, so only telemetry makes a move count.
"""

from collections.abc import Callable

from hopsteer_agent.steering.actions import Actions, SetPort
from hopsteer_agent.steering.move_state import MoveState
from hopsteer_agent.steering.outcomes import hold_down, is_worse, settle
from hopsteer_agent.steering.path_map import Route
from hopsteer_agent.steering.qp_table import QpEntry, Standing
from hopsteer_agent.steering.scope import Scope
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_proto.records import Evidence, Stage
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import QpKey

_ANSWER_WITHIN_NS = SECOND_NS
_SEEN_WITHIN_NS = 3 * SECOND_NS
_BLINDLY_JUDGED_WITHIN_NS = 60 * SECOND_NS
_UNPLANNED_FOR_NS = 4 * SECOND_NS
_LONGEST_UNPLANNED_NS = 600 * SECOND_NS
_RETRY_AFTER_NS = 20 * MS_NS
_MAX_ATTEMPTS = 3
_PASSING_ERRORS = ("EBUSY", "EAGAIN", "ENOMEM")
_LASTING_ERRORS = ("EOPNOTSUPP", "ENOTSUP", "ENOSYS", "EPERM")
# Telemetry waits in the very queue that it reports, so a move's effect on that queue shows late.
_RESTING_PATIENCES = 3


class Moves:
    def __init__(
        self,
        settings: PolicySettings,
        scope: Scope,
        trouble: Callable[[QpEntry], Evidence | None],
        actions: Callable[[], Actions],
    ) -> None:
        self.in_flight: dict[QpKey, MoveState] = {}
        self._settings = settings
        self._scope = scope
        self._trouble = trouble
        self._actions = actions
        self._last_id = 0

    def request(
        self,
        entry: QpEntry,
        target: Route | None,
        to_port: int,
        evidence: Evidence,
        now_ns: int,
        *,
        is_undo: bool = False,
        is_sidestep: bool = False,
        plan_epoch: int | None = None,
    ) -> None:
        assert entry.route is not None
        self._last_id += 1
        move = self.in_flight[entry.qp] = MoveState(
            move_id=self._last_id,
            entry=entry,
            evidence=evidence,
            origin=entry.route,
            from_port=entry.udp_sport,
            target=target,
            to_port=to_port,
            is_undo=is_undo,
            is_sidestep=is_sidestep,
            is_trial=target is None,
            plan_epoch=plan_epoch,
            requested_ns=now_ns,
            deadline_ns=now_ns + _ANSWER_WITHIN_NS,
        )
        entry.moved_ns, entry.calm_since_ns = now_ns, None
        if plan_epoch is None:
            entry.strayed_ns = now_ns
        if target is None and not evidence.is_fault:
            entry.spend_trial(now_ns)
        if entry.route is not target:
            entry.remember_port(entry.route.path)
        for record in set(entry.route.links) ^ set(target.links if target else ()):
            record.resting_until_ns = now_ns + _RESTING_PATIENCES * self._settings.patience_ms * MS_NS
        # At once, so that this host's next move picks another path. A trial's load is nowhere until seen.
        entry.place(target or entry.route, entry.rate_bps if target else 0.0)
        self._actions().set_ports.append(SetPort(move.move_id, entry.qp, to_port))
        reason = "undoing a move that did harm" if is_undo else "sidestep" if is_sidestep else evidence.signal
        self._log(move, Stage.REQUESTED, "trial" if move.is_trial else reason, now_ns)

    def rehash(
        self, entry: QpEntry, to_port: int, evidence: Evidence, now_ns: int, *, is_undo: bool = False
    ) -> None:
        """A move with no telemetry to see it. Its caller judges it by counters, and then calls `conclude`."""
        self._last_id += 1
        unknown = Route((), (), None, ends_at_host=False)
        move = self.in_flight[entry.qp] = MoveState(
            move_id=self._last_id,
            entry=entry,
            evidence=evidence,
            origin=unknown,
            from_port=entry.udp_sport,
            target=unknown,
            to_port=to_port,
            is_undo=is_undo,
            is_sidestep=False,
            plan_epoch=None,
            requested_ns=now_ns,
            deadline_ns=now_ns + _ANSWER_WITHIN_NS,
            is_blind=True,
        )
        entry.moved_ns = now_ns
        entry.place(None, 0.0)
        self._actions().set_ports.append(SetPort(move.move_id, entry.qp, to_port))
        reason = "undoing a move that did harm" if is_undo else "blind rehash"
        self._log(move, Stage.REQUESTED, reason, now_ns)

    def is_rehashing(self, entry: QpEntry) -> bool:
        return entry.qp in self.in_flight and self.in_flight[entry.qp].is_blind

    def was_applied_by(self, entry: QpEntry, time_ns: int) -> bool:
        return 0 < self.in_flight[entry.qp].applied_ns <= time_ns

    def conclude(self, entry: QpEntry, outcome: str, now_ns: int, after: Evidence | None) -> None:
        self._end(self.in_flight[entry.qp], Stage.JUDGED, outcome, now_ns, after)

    def acknowledge(self, qp: QpKey, move_id: int, error: str | None, now_ns: int) -> None:
        move = self.in_flight.get(qp)
        if move is None or move.move_id != move_id or move.stage is not Stage.REQUESTED:
            return
        if error is None:
            move.stage, move.applied_ns = Stage.APPLIED, now_ns
            move.deadline_ns = max(now_ns, move.entry.idle_until_ns) + _SEEN_WITHIN_NS
            if move.is_blind:
                move.entry.udp_sport, move.deadline_ns = move.to_port, now_ns + _BLINDLY_JUDGED_WITHIN_NS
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
        if udp_sport == move.to_port and move.stage is not Stage.SEEN and not move.is_blind:
            move.stage, move.deadline_ns = Stage.SEEN, now_ns + self._settings.patience_ms * MS_NS * 3 // 4
            entry.moves, entry.failures_in_a_row = entry.moves + 1, 0
            self._log(move, Stage.SEEN, "telemetry shows the new port", now_ns)
        # One late summary may only be packets that the receiver held back from before the move.
        is_late = move.stage is Stage.APPLIED and now_ns > move.applied_ns + _SEEN_WITHIN_NS // 3
        move.old_port_sightings += is_late and udp_sport == move.from_port
        return udp_sport == move.to_port

    def advance(self, now_ns: int) -> list[QpEntry]:
        """Returns the QPs whose moves have just ended."""
        if not self.in_flight:
            return []
        due = [move for move in self.in_flight.values() if move.deadline_ns <= now_ns]
        for move in due:
            entry = move.entry
            if move.stage is Stage.SEEN:
                self._judge(move, now_ns)
            elif move.retry_due and not self._scope.may_move(entry.job):
                self.fail(entry.qp, "steering was stopped before the job could be asked again", now_ns)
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
                self._end(move, Stage.FAILED, "unconfirmed: no telemetry since the move", now_ns)
                # No probe can tell of a trial, so the QP goes back to a path that delivered something.
                if move.is_trial and not move.origin.black_holed and self._scope.may_move(entry.job):
                    self.request(entry, move.origin, move.from_port, move.evidence, now_ns, is_undo=True)
        return [move.entry for move in due]

    def fail(self, qp: QpKey, reason: str, now_ns: int) -> None:
        if move := self.in_flight.get(qp):
            if move.stage is not Stage.SEEN and not move.is_blind:
                move.entry.place(move.origin, move.entry.rate_bps)
            self._end(move, Stage.FAILED, reason, now_ns)
            # The planner must work round a QP that does not move, and not ask for it every period.
            move.entry.lease, move.entry.failures_in_a_row = None, move.entry.failures_in_a_row + 1
            move.entry.plannable_after_ns = now_ns + min(
                _UNPLANNED_FOR_NS << min(move.entry.failures_in_a_row - 1, 32), _LONGEST_UNPLANNED_NS
            )
            for hold in (move.entry.hold, move.entry.loss_hold):
                hold.until_ns = max(hold.until_ns, now_ns + _ANSWER_WITHIN_NS)

    def _judge(self, move: MoveState, now_ns: int) -> None:
        entry = move.entry
        if move.is_trial:
            move.target = entry.route
        elif entry.route is not move.target:
            entry.own_ports.clear()  # the switches may have rehashed
        after = self._trouble(entry)
        entry.standing = Standing.SETTLED if after is None else Standing.NEWCOMER
        self._end(move, Stage.JUDGED, settle(move, after, now_ns), now_ns, after)
        # A planned move may have to wait for the rest of its chain.
        if (
            after
            and is_worse(after, move.evidence)
            and not move.is_undo
            and move.plan_epoch is None
            and not move.origin.avoided
            and self._scope.may_move(entry.job)
        ):
            self.request(entry, move.origin, move.from_port, after, now_ns, is_undo=True)

    def _end(
        self, move: MoveState, stage: Stage, reason: str, now_ns: int, after: Evidence | None = None
    ) -> None:
        del self.in_flight[move.entry.qp]
        hold_down(move, self._settings, now_ns)
        self._log(move, stage, reason, now_ns, after)

    def _log(
        self, move: MoveState, stage: Stage, reason: str, now_ns: int, after: Evidence | None = None
    ) -> None:
        move.entry.last_decision = f"move {stage}: {reason}"
        self._actions().events.append(move.event(stage, reason, now_ns, after))
