"""Decides for each QP in its turn: follow the plan, leave its trouble, or stay."""

from collections.abc import Callable
from dataclasses import replace

from hopsteer_agent.steering.agenda import Agenda
from hopsteer_agent.steering.moves import Moves
from hopsteer_agent.steering.path_map import Route, Step
from hopsteer_agent.steering.policy import Policy
from hopsteer_agent.steering.prober import Prober
from hopsteer_agent.steering.qp_table import Lease, QpEntry, Standing
from hopsteer_agent.steering.scope import Scope
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_agent.steering.stays import Stay, stay_event
from hopsteer_agent.steering.trials import Chooser
from hopsteer_agent.steering.trouble import Trouble
from hopsteer_proto.plans import FULL_LOAD
from hopsteer_proto.records import Evidence, Move
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.units import MS_NS, SECOND_NS

_DECISIONS_PER_TICK = 8
# A plan's moves land one by one, and QPs collide until the last has.
_LANDING_PATIENCES, _LANDING_PATIENCES_BY_TRIAL = 8, 40
_SHUN_FOR_NS = 30 * SECOND_NS
_LONGEST_LOOK_AWAY_NS = 2 * SECOND_NS
# A move lands in time only if the job stays idle for this much longer.
_IDLE_ENOUGH_NS = 2 * MS_NS
_FRUITLESS = (Stay.NO_BETTER_PATH, Stay.SHARED, Stay.FROZEN, Stay.EXPLORING, Stay.NO_TRIALS)


class Decider:
    def __init__(
        self,
        settings: PolicySettings,
        scope: Scope,
        trouble: Trouble,
        policy: Policy,
        chooser: Chooser,
        moves: Moves,
        prober: Prober,
        log: Callable[[Move], None],
    ) -> None:
        self._patience_ns = settings.patience_ms * MS_NS
        self._idle_wait_ns = settings.idle_wait_ms * MS_NS
        self._scope = scope
        self._trouble = trouble
        self._policy = policy
        self._chooser = chooser
        self._moves = moves
        self._prober = prober
        self._log = log
        self.budget = TokenBucket(per_s=settings.moves_per_s, burst=max(1.0, settings.moves_per_s))
        self._agenda = Agenda()

    def consider(self, entry: QpEntry, now_ns: int) -> None:
        """Puts the QP on the agenda if there is anything to decide."""
        route, lease = entry.route, entry.lease_at(now_ns)
        if route is None or entry.qp in self._moves.in_flight:
            return
        if lease and not lease.is_followed and not entry.awaits_idle:
            self._agenda.add(entry, now_ns)
        # This runs for every summary, so it stops early where nothing could change.
        if (
            entry.was_troubled
            and not (route.loss_ratio or route.avoided)
            and (entry in self._agenda.due_ns or now_ns < entry.look_after_ns or _is_foreseen(entry, now_ns))
        ):
            return
        evidence = self._trouble.of(entry)
        if evidence is None:
            self._policy.note_calm(entry, now_ns)
            entry.fruitless_looks *= entry.standing is not Standing.SETTLED
            return
        entry.was_troubled, entry.calm_since_ns = True, None
        if evidence.is_fault:  # unlike a burst, counted loss does not pass
            self._schedule(entry, now_ns, max(now_ns, entry.loss_hold.until_ns))
        elif entry not in self._agenda.due_ns and not _is_foreseen(entry, now_ns):
            landed_ns = self._landed_ns(entry, lease) if lease else 0
            if now_ns >= max(entry.look_after_ns, landed_ns, entry.held_until_ns - 2 * self._patience_ns):
                self._schedule(entry, now_ns, max(now_ns + self._policy.wait_ns(entry), entry.held_until_ns))

    def note_idle(self, entry: QpEntry, for_ns: int, now_ns: int) -> None:
        entry.idle_ns, entry.idle_until_ns = now_ns, now_ns + for_ns
        if entry.awaits_idle:
            self._agenda.due_ns.pop(entry, None)
            self._decide(entry, now_ns)

    def decide_due(self, now_ns: int) -> None:
        for _ in range(_DECISIONS_PER_TICK):
            if (entry := self._agenda.pop_due(now_ns)) is None:
                return
            self._decide(entry, now_ns)

    def _schedule(self, entry: QpEntry, now_ns: int, due_ns: int) -> None:
        self._agenda.add(entry, due_ns)
        # Probes are no use to a QP that could not move soon, or whose trouble no path avoids.
        could_move = entry.unsteerable is None and not self._scope.is_frozen(entry.job)
        if could_move and due_ns < now_ns + SECOND_NS and not entry.trouble_is_shared:
            self._prober.hurry(entry.paths, now_ns, due_ns + 2 * self._patience_ns)

    def _decide(self, entry: QpEntry, now_ns: int) -> None:
        entry.awaits_idle = False
        if entry.route is None or entry.qp in self._moves.in_flight:
            return
        evidence, lease = self._trouble.of(entry), entry.lease_at(now_ns)
        if lease and lease.assignment.path == entry.route.path:
            lease.is_followed = True
        if evidence and evidence.is_fault:
            if now_ns >= entry.loss_hold.until_ns:
                self._leave_trouble(entry, entry.route, evidence, now_ns)
            else:
                self._agenda.add(entry, entry.loss_hold.until_ns)
        elif lease and not lease.is_followed:
            if not self._waits_for_idle(entry, now_ns):
                self._follow(entry, lease, evidence, now_ns)
        elif evidence and not _is_foreseen(entry, now_ns) and now_ns >= entry.held_until_ns:
            if lease and now_ns < self._landed_ns(entry, lease):
                return
            if self._waits_for_idle(entry, now_ns):
                self._schedule(entry, now_ns, self._agenda.due_ns[entry])
            else:
                self._leave_trouble(entry, entry.route, evidence, now_ns)

    def _landed_ns(self, entry: QpEntry, lease: Lease) -> int:
        patiences = _LANDING_PATIENCES_BY_TRIAL if entry.paths.foresight.is_misled else _LANDING_PATIENCES
        return lease.since_ns + patiences * self._patience_ns

    def _waits_for_idle(self, entry: QpEntry, now_ns: int) -> bool:
        """A job that has not been idle lately is in a long transfer, which a move repays at once."""
        if (
            entry.idle_ns is None
            or now_ns == entry.idle_ns
            or now_ns + _IDLE_ENOUGH_NS <= entry.idle_until_ns
        ):
            return False
        deadline_ns = max(entry.idle_ns, entry.idle_until_ns) + self._idle_wait_ns
        entry.awaits_idle = now_ns < deadline_ns
        if entry.awaits_idle:
            self._agenda.add(entry, deadline_ns)
        return entry.awaits_idle

    def _follow(self, entry: QpEntry, lease: Lease, trouble: Evidence | None, now_ns: int) -> None:
        assignment = lease.assignment
        target = entry.paths.routes.get(assignment.path)
        evidence = Evidence(signal="plan", links=(), contention=0, qp_bps=entry.rate_bps)
        evidence = replace(
            trouble or evidence,
            signal="plan",
            sending_bps=entry.sending_bps,
            contention=assignment.load_before,
            planned_load=assignment.load_after,
        )
        if entry.unsteerable is not None or not self._scope.may_move(entry.job):
            entry.lease = None
        elif target is None or not target.suits_plans(now_ns):
            entry.lease = None
            self._stay(entry, Stay.BAD_PLAN, evidence, now_ns)
        elif self.budget.take(now_ns):
            lease.is_followed, lease.since_ns = True, now_ns
            step = self._chooser.step_to(entry, target)
            self._moves.request(entry, step.route, step.udp_sport, evidence, now_ns, plan_epoch=lease.epoch)
        else:
            self._agenda.add(entry, now_ns + self._patience_ns)

    def _leave_trouble(self, entry: QpEntry, route: Route, evidence: Evidence, now_ns: int) -> None:
        if entry.unsteerable is not None or self._scope.is_frozen(entry.job):
            reason = f"not steerable: {entry.unsteerable}" if entry.unsteerable else Stay.FROZEN
            self._stay(entry, reason, evidence, now_ns)
            self._look_again(entry, evidence, Stay.FROZEN, now_ns)
            return
        choice = self._chooser.choose(entry, route, evidence, now_ns)
        entry.trouble_is_shared = choice is Stay.SHARED
        if entry.standing is Standing.NEWCOMER:
            entry.standing = Standing.UNPROVEN  # its haste is good for one decision
        if isinstance(choice, Step) and self._scope.is_shadowed(entry.job):
            self._stay(entry, evidence.signal, evidence, now_ns, choice)
            self._look_again(entry, evidence, Stay.FROZEN, now_ns)
        elif isinstance(choice, Step) and self.budget.take(now_ns):
            if entry.lease_at(now_ns):
                entry.lease, route.shunned_until_ns = None, now_ns + _SHUN_FOR_NS
            entry.fruitless_looks = 0
            self._moves.request(
                entry, choice.route, choice.udp_sport, evidence, now_ns, is_sidestep=choice.is_sidestep
            )
        else:
            reason = Stay.NO_BUDGET if isinstance(choice, Step) else choice
            self._stay(entry, reason, evidence, now_ns)
            self._look_again(entry, evidence, reason, now_ns)

    def _look_again(self, entry: QpEntry, evidence: Evidence, reason: Stay, now_ns: int) -> None:
        """Looks that find nothing grow rarer, since each costs probes."""
        entry.fruitless_looks += reason in _FRUITLESS
        away_ns = min(
            self._patience_ns * ((1 << min(entry.fruitless_looks, 16)) - 1) // 8, _LONGEST_LOOK_AWAY_NS
        )
        entry.look_after_ns = now_ns + away_ns
        # Fresh telemetry brings a QP back to the agenda, but little comes out of a lossy path.
        if evidence.is_fault and entry.registered:
            self._schedule(entry, now_ns, now_ns + max(1, away_ns))

    def _stay(
        self, entry: QpEntry, reason: str, evidence: Evidence, now_ns: int, would_take: Step | None = None
    ) -> None:
        if event := stay_event(entry, str(reason), evidence, now_ns, would_take):
            self._log(event)


def _is_foreseen(entry: QpEntry, now_ns: int) -> bool:
    """A planner that is offered no path, as when all share a suspect link, cannot know of a better one."""
    lease = entry.lease_at(now_ns)
    if lease is None or lease.assignment.load_after <= FULL_LOAD:
        return False
    return any(route.suits_plans(now_ns) for route in entry.paths.by_port.values())
