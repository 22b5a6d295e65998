"""The sender's loop: summaries, plans and acknowledgements in, ports to set and probes to send out."""

from random import Random

from hopsteer_agent.steering.actions import Actions
from hopsteer_agent.steering.blind import BlindRehash
from hopsteer_agent.steering.decider import Decider
from hopsteer_agent.steering.errands import Errands
from hopsteer_agent.steering.moves import Moves
from hopsteer_agent.steering.newsdesk import Newsdesk
from hopsteer_agent.steering.observer import Observer
from hopsteer_agent.steering.plan_keeper import PlanKeeper
from hopsteer_agent.steering.policy import Policy
from hopsteer_agent.steering.prober import Prober
from hopsteer_agent.steering.qp_table import MAX_QUEUE_PAIRS, NOT_REGISTERED, QpTable
from hopsteer_agent.steering.scope import Scope
from hopsteer_agent.steering.settings import Mode, PolicySettings
from hopsteer_agent.steering.trials import Chooser
from hopsteer_agent.steering.trouble import Trouble
from hopsteer_proto.inquiry import Advice, HostNews
from hopsteer_proto.plans import Plan
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link, QpKey

_AGE_EVERY_NS = 5 * SECOND_NS
# Long enough for a controller to restart. One that is gone for good must not rule for ever.
_ADVICE_LIFETIME_NS = 600 * SECOND_NS


class RegistrationError(Exception):
    """The job's fault, or a limit. The message goes back to the job."""


class Steering:
    def __init__(self, settings: PolicySettings, mode: Mode | Scope, rng: Random) -> None:
        self.table = QpTable()
        self.scope = mode if isinstance(mode, Scope) else Scope(mode)
        self.plans = PlanKeeper(self.table, self.scope)
        self._settings = settings
        self._actions = Actions()
        self._aged_ns = 0
        trouble = Trouble(settings)
        self._moves = Moves(settings, self.scope, trouble.of, lambda: self._actions)
        self._prober = Prober(settings.probes_per_s, rng, may_guess=settings.blind_rehash)
        # Its own draws, so that errands change none of steering's.
        self.errands = Errands(Random(str(rng.getstate()[1][:4])), lambda: self._observer.hop_format)
        self.newsdesk = Newsdesk(self.table)
        self._advice_expires_ns = 0
        policy = Policy(settings, trouble, rng)
        self._decider = Decider(
            settings,
            self.scope,
            trouble,
            policy,
            Chooser(policy, rng),
            self._moves,
            self._prober,
            lambda event: self._actions.events.append(event),
        )
        self._observer = Observer(
            settings,
            self.table,
            trouble,
            self._moves,
            self._prober,
            self.errands,
            self.newsdesk,
            consider=self._decider.consider,
            revoke=self._revoke,
        )
        self.blind = BlindRehash(
            settings,
            self.scope,
            self.table,
            self._moves,
            self._decider.budget,
            Random(str(rng.getstate()[1][4:8])),
            lambda event: self._actions.events.append(event),
        )
        self.links = self._observer.links
        self.trouble = trouble.of
        self.observe = self._observer.observe
        self.observe_counters = self._observer.observe_counters
        self.observe_drop = self._observer.observe_drop
        self.skip_counters = self._observer.skip_counters
        self.note_obstacles = self._prober.note_obstacles
        self.acknowledge = self._moves.acknowledge

    def register(
        self, qp: QpKey, udp_sport: int, now_ns: int, *, job: str | None = None, local_qp: int | None = None
    ) -> None:
        entry = self.table.find_or_add(qp, udp_sport)
        if entry is None:
            raise RegistrationError(f"the agent already tracks {MAX_QUEUE_PAIRS:,} QPs")
        if entry.registered:
            raise RegistrationError("this QP is already registered")
        if entry.udp_sport != udp_sport:
            if entry.seen_ns is not None and now_ns - entry.seen_ns < SECOND_NS:
                raise RegistrationError("telemetry shows this QP being sent from another socket")
            entry.place(None, 0.0)
        entry.udp_sport, entry.job, entry.local_qp = udp_sport, job, local_qp
        entry.registered, entry.confirmed, entry.unsteerable = True, False, None
        entry.forget_decisions()
        if local_qp is not None:
            self._observer.by_local_qp[qp.src, local_qp] = entry
        self._prober.add_queue_pair(entry.paths, unseen_port=None if entry.route else udp_sport)

    def unregister(self, qp: QpKey, now_ns: int) -> None:
        entry = self.table.entries.get(qp)
        if entry is not None and entry.registered:
            self._moves.fail(qp, "the job has gone", now_ns)
            self._observer.note_closed(entry, now_ns)
            self._prober.remove_queue_pair(entry.paths, entry.udp_sport)
            if entry.local_qp is not None:
                self._observer.by_local_qp.pop((qp.src, entry.local_qp), None)
            entry.registered, entry.job, entry.unsteerable = False, None, NOT_REGISTERED
            entry.forget_decisions()

    def note_idle(self, qp: QpKey, for_ns: int, now_ns: int) -> None:
        """The job has nothing in flight on the QP. Call `take_actions` next: a move may have been waiting."""
        if entry := self.table.entries.get(qp):
            self._decider.note_idle(entry, for_ns, now_ns)

    def take_plan(self, plan: Plan, now_ns: int) -> None:
        for entry in self.plans.take(plan, now_ns):
            if entry.lease and entry.route and entry.lease.assignment.path == entry.route.path:
                entry.lease.is_followed = True
            self._decider.consider(entry, now_ns)

    def take_advice(self, advice: Advice, now_ns: int) -> None:
        # The silence of probes that never left would count against the link.
        self.errands.take([e for e in advice.errands if e.src not in self._prober.obstacles], now_ns)
        self._advice_expires_ns = now_ns + _ADVICE_LIFETIME_NS
        self._avoid(frozenset(advice.bad + advice.isolated), now_ns)

    def take_news(self, now_ns: int) -> HostNews | None:
        return self.newsdesk.take(self.errands.take_silences(now_ns), now_ns)

    def _avoid(self, links: frozenset[Link], now_ns: int) -> None:
        if links == self.links.avoided:
            return
        self.links.avoided = links
        for paths in self.table.path_maps.values():
            for route in paths.routes.values():
                route.avoided = self.links.avoided_on(paths.src, route.path)
        for entry in self.table.entries.values():
            if entry.route and entry.route.avoided:
                self._decider.consider(entry, now_ns)

    def is_settled(self, now_ns: int) -> bool:
        """Whether no move is under way or likely, and no suspect is on its way to being cleared."""
        lately_ns = now_ns - self._settings.longest_hold_down_ms * MS_NS
        return not (
            self._moves.in_flight
            or self.errands.is_busy
            or any(
                entry.moved_ns > lately_ns and self.trouble(entry) for entry in self.table.entries.values()
            )
            or any(record.is_recovering for record in self.links.records.values())
        )

    def tick(self, now_ns: int) -> Actions:
        for entry in self._moves.advance(now_ns):
            self._decider.consider(entry, now_ns)
        self._decider.decide_due(now_ns)
        if "*" not in self.scope.frozen_jobs:
            self._actions.probes, black_holes = self._prober.plan(now_ns)
            for paths, port in black_holes:
                self._observer.note_black_hole(paths, port, now_ns)
            if self.errands:
                probes = self.errands.plan(self._prober.spare(now_ns), now_ns)
                self._prober.spend(len(probes))
                self._actions.probes += probes
        if now_ns - self._aged_ns >= _AGE_EVERY_NS:
            self._aged_ns = now_ns
            if now_ns >= self._advice_expires_ns:
                self._avoid(frozenset(), now_ns)
            self.table.age(now_ns, path_lifetime_ns=self._settings.path_lifetime_s * SECOND_NS)
        return self.take_actions()

    def take_actions(self) -> Actions:
        actions, self._actions = self._actions, Actions()
        return actions

    def _revoke(self, qp: QpKey, now_ns: int) -> None:
        self.unregister(qp, now_ns)
        self._actions.revoked.append(qp)
