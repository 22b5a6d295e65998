"""Plans once a period, from the receivers' summaries and the senders' offers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.planning import PLAN_LIFETIME_S
from hopsteer_controller.planning.capacity import Capacities, TooManyLinksError
from hopsteer_controller.planning.offers import Offerer
from hopsteer_controller.planning.problem import Movable, Solution, solve
from hopsteer_controller.planning.traffic import Traffic
from hopsteer_proto.plans import FULL_LOAD, Assignment, Offer, Plan
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link, Path, QpSummary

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
        # Epochs come from the clock; this keeps them rising across a restart with the clock set back.
        self.epoch = max(self.epoch, offer.plan_epoch)
        try:
            self._agents.setdefault(agent, Offerer(agent)).update(offer, self._capacities, now_ns)
        except TooManyLinksError:
            self.counters["shed_offers"] += 1
            self.forget(agent)

    def forget(self, agent: str) -> None:
        self._agents.pop(agent, None)

    def plan(self, summaries: Iterable[QpSummary], degraded: Sequence[Link], now_ns: int) -> dict[str, Plan]:
        """Takes the period's summaries, and returns a plan for each agent that needs one."""
        agents = [
            a for a in self._agents.values() if a.queue_pairs and now_ns - a.offered_ns <= _OFFER_LIFETIME_NS
        ]
        if not agents:
            return {}
        self._traffic.add(summaries, now_ns)
        offered = {item.qp for agent in agents for item in agent.queue_pairs}
        self._traffic.forget_ended(offered, now_ns)
        if not (self._note_trouble(agents, now_ns) or degraded):
            return {}
        try:
            rows = [row for agent in agents for row in self._movables(agent, now_ns)]
        except TooManyLinksError:
            self.counters["shed_plans"] += 1
            return {}
        if not rows:
            return {}
        solution = solve(
            [movable for _, _, movable in rows],
            [(qp, flow) for qp, flow in self._traffic.flows.items() if qp not in offered and flow.is_lasting],
            self._capacities.in_bps(),
            self._capacities.slowdowns(degraded),
            seed=now_ns,
        )
        return self._plans(rows, solution, now_ns)

    def _note_trouble(self, agents: list[Offerer], now_ns: int) -> bool:
        troubled = {
            item.job or item.qp.src for agent in agents for item in agent.queue_pairs if item.troubled
        }
        self._troubled_ns = {key: ns for key, ns in self._troubled_ns.items() if now_ns - ns < _HELD_FOR_NS}
        self._troubled_ns |= dict.fromkeys(troubled, now_ns)
        return bool(troubled)

    def _movables(self, agent: Offerer, now_ns: int) -> Iterator[tuple[Offerer, Path, Movable]]:
        # An offer that crossed a plan on the wire says where QPs were, and the plan where they will be.
        is_behind = agent.taken_epoch < agent.sent_epoch and now_ns - agent.sent_ns < _OFFER_LIFETIME_NS
        for qp, job, path, is_troubled in agent.queue_pairs:
            if flow := self._traffic.flows.get(qp):
                if is_behind and qp in agent.sent:
                    path = agent.sent[qp].path
                choices, row = agent.choices_for(qp, path, self._capacities)
                yield (
                    agent,
                    path,
                    Movable(qp, flow, choices, row, is_troubled, (job or qp.src) in self._troubled_ns),
                )

    def _plans(
        self, rows: list[tuple[Offerer, Path, Movable]], solution: Solution, now_ns: int
    ) -> dict[str, Plan]:
        plans, epoch = {}, max(self.epoch + 1, now_ns // MS_NS)
        for agent, group in groupby(zip(rows, *solution, strict=True), key=lambda item: item[0][0]):
            assignments, is_needed = {}, False
            is_fresh = now_ns - agent.sent_ns < self._lifetime_ns // 2
            for (_, path, movable), row, before, after, is_affected in group:
                if row != movable.row:
                    path = movable.choices.path(row, self._capacities)
                    self.counters["moves"] += 1
                assignments[movable.qp] = Assignment(movable.qp, path, before, after)
                # An agent must know which of its QPs' trouble no path can cure, or it would go on searching.
                sent = agent.sent.get(movable.qp)
                knows = is_fresh and sent is not None and sent.path == path and sent.load_after > FULL_LOAD
                is_needed |= is_affected or (movable.is_troubled and (after > FULL_LOAD) != knows)
            if is_needed:
                self.epoch = agent.sent_epoch = epoch
                agent.sent, agent.sent_ns = assignments, now_ns
                plans[agent.name] = Plan(
                    epoch=epoch,
                    offer_sequence=agent.sequence,
                    lifetime_ns=self._lifetime_ns,
                    assignments=list(assignments.values()),
                )
        return plans
