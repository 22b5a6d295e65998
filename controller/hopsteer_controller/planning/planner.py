"""Plans once a period, from the receivers' summaries and the senders' offers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.planning import PLAN_LIFETIME_S
from hopsteer_controller.planning.background import Background
from hopsteer_controller.planning.capacity import Capacities, TooManyLinksError
from hopsteer_controller.planning.offers import Offerer
from hopsteer_controller.planning.problem import Movable, Solution, solve
from hopsteer_controller.planning.traffic import Traffic
from hopsteer_proto.plans import FULL_LOAD, Assignment, Offer, Plan
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link, QpSummary

_OFFER_LIFETIME_NS = 3 * SECOND_NS
_HELD_FOR_NS = 60 * SECOND_NS


class Planner:
    """It is not safe for two threads at once."""

    def __init__(
        self,
        *,
        queue_bytes: int,
        lifetime_ns: int = PLAN_LIFETIME_S * SECOND_NS,
        names: LinkNames | None = None,
    ) -> None:
        self.epoch = 0
        self.counters: Counter[str] = Counter()
        self._lifetime_ns = lifetime_ns
        self._capacities = Capacities(names)
        self._traffic = Traffic(self._capacities, queue_bytes=queue_bytes)
        self._agents: dict[str, Offerer] = {}
        # By job, or by NIC for QPs with no job label.
        self._troubled_ns: dict[str, int] = {}

    def take_offer(self, agent: str, offer: Offer, now_ns: int) -> None:
        try:
            self._agents.setdefault(agent, Offerer(agent)).update(offer, self._capacities, now_ns)
        except TooManyLinksError:
            self.counters["shed_offers"] += 1
            self.forget(agent)

    def forget(self, agent: str) -> None:
        self._agents.pop(agent, None)

    def observe(self, summaries: Iterable[QpSummary]) -> None:
        """Summaries that are taken as they come leave less for `plan` to do."""
        if self._agents:
            self._traffic.add(summaries)

    @property
    def links(self) -> Sequence[Link]:
        """In the order of their numbers."""
        return self._capacities.links

    def plan(
        self,
        summaries: Iterable[QpSummary],
        degraded: Sequence[Link],
        now_ns: int,
        background: Background | None = None,
        pace_ns: int = 0,
    ) -> dict[str, Plan]:
        """Takes the rest of the period's summaries, and returns a plan for each agent that needs one.

        With a `background`, the summaries need not be all. `pace_ns` is a slowed fleet's.
        """
        lifetime_ns = _OFFER_LIFETIME_NS + pace_ns
        agents = [a for a in self._agents.values() if a.queue_pairs and now_ns - a.offered_ns <= lifetime_ns]
        if background:
            self._capacities.note_speeds(background.speeds_bps)
            # A link whose load has not come yet would pass for an empty one.
            agents = [agent for agent in agents if agent.link_count <= len(background.rates_bps)]
        self.observe(summaries)
        offered = {qp for agent in agents for qp in agent.queue_pairs}
        self._traffic.close_period(offered, now_ns)
        self.counters["shed_summaries"] = self._traffic.shed
        if not (self._note_trouble(agents, now_ns) or degraded):
            return {}
        try:
            by_agent = {agent: list(self._movables(agent, now_ns)) for agent in agents}
        except TooManyLinksError:
            self.counters["shed_plans"] += 1
            return {}
        if not any(by_agent.values()):
            return {}
        solution = solve(
            [movable for movables in by_agent.values() for movable in movables],
            [(qp, flow) for qp, flow in self._traffic.flows.items() if qp not in offered and flow.is_lasting],
            self._capacities.in_bps(),
            self._capacities.slowdowns(degraded),
            seed=now_ns,
            carried_bps=background.rates_bps if background else None,
        )
        return self._plans(by_agent, solution, now_ns)

    def _note_trouble(self, agents: list[Offerer], now_ns: int) -> bool:
        troubled = {
            item.job or item.qp.src
            for agent in agents
            for item, _, _ in agent.queue_pairs.values()
            if item.troubled
        }
        self._troubled_ns = {key: ns for key, ns in self._troubled_ns.items() if now_ns - ns < _HELD_FOR_NS}
        self._troubled_ns |= dict.fromkeys(troubled, now_ns)
        return bool(troubled)

    def _movables(self, agent: Offerer, now_ns: int) -> Iterator[Movable]:
        # An offer that crossed a plan on the wire says where QPs were, and the plan where they will be.
        is_behind = agent.taken_epoch < agent.sent_epoch and now_ns - agent.sent_ns < _OFFER_LIFETIME_NS
        for (qp, job, path, is_troubled), choices, row in agent.queue_pairs.values():
            if flow := self._traffic.flows.get(qp):
                if is_behind and qp in agent.sent and agent.sent[qp].path != path:
                    path = agent.sent[qp].path
                    choices, row = agent.choices_for(qp, path, self._capacities)
                yield Movable(qp, path, flow, choices, row, is_troubled, (job or qp.src) in self._troubled_ns)

    def _plans(
        self, by_agent: dict[Offerer, list[Movable]], solution: Solution, now_ns: int
    ) -> dict[str, Plan]:
        plans, epoch = {}, max(self.epoch + 1, now_ns // MS_NS)
        results = zip(*solution, strict=True)
        for agent, movables in by_agent.items():
            rows = list(zip(movables, islice(results, len(movables)), strict=True))
            if not any(
                is_affected or (movable.is_troubled and self._is_news(agent, movable, after, now_ns))
                for movable, (_, _, after, is_affected) in rows
            ):
                continue
            agent.sent, agent.sent_ns, self.epoch = {}, now_ns, epoch
            for movable, (row, before, after, _) in rows:
                path = movable.path
                if row != movable.row:
                    path = movable.choices.path(row, self._capacities)
                    self.counters["moves"] += 1
                agent.sent[movable.qp] = Assignment(movable.qp, path, before, after)
            # After a restart with the clock set back, an agent is ahead. Its word counts only for itself,
            # or one wild epoch would spread to the whole fleet.
            agent.sent_epoch = max(epoch, agent.taken_epoch + 1, agent.sent_epoch + 1)
            plans[agent.name] = Plan(
                epoch=agent.sent_epoch,
                offer_sequence=agent.sequence,
                lifetime_ns=self._lifetime_ns,
                assignments=list(agent.sent.values()),
            )
        return plans

    def _is_news(self, agent: Offerer, staying: Movable, load: float, now_ns: int) -> bool:
        """An agent must know which of its QPs' trouble no path can cure, or it would go on searching."""
        sent = agent.sent.get(staying.qp) if now_ns - agent.sent_ns < self._lifetime_ns // 2 else None
        knows = sent is not None and sent.path == staying.path and sent.load_after > FULL_LOAD
        return (load > FULL_LOAD) != knows
