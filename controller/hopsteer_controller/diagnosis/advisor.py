"""Decides what to tell each agent: the links to keep off, and its share of the probes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_proto.inquiry import MAX_AVOIDED_LINKS, MAX_ERRANDS, Advice, Errand
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link

# Well within the 10 s that an agent runs errands for, and the 10 minutes that it avoids links for.
_REPEAT_ERRANDS_NS, _REPEAT_LINKS_NS = 4 * SECOND_NS, 120 * SECOND_NS
# A larger fleet is gone through whole only this often, and when the links to avoid change.
_FEW_AGENTS, _REVIEW_ALL_NS = 1024, 30 * SECOND_NS


class Advisor:
    """`owner_of` gives the agent that has an address."""

    def __init__(self, diagnoser: Diagnoser, owner_of: Callable[[str], str | None]) -> None:
        self._diagnoser = diagnoser
        self._owner_of = owner_of
        self._common = Advice()
        self._told: dict[str, tuple[Advice, int]] = {}
        # Until then, only those who are new or have errands can be due anything.
        self._review_all_ns = 0
        self._unsettled: set[str | None] = set()

    def forget(self, agent: str) -> None:
        self._told.pop(agent, None)
        self._unsettled.add(agent)

    def due(
        self, agents: Collection[str], *, isolated: Sequence[Link], on_trial: Iterable[Link], now_ns: int
    ) -> Iterator[tuple[str, Advice]]:
        """Agents with no errands share one object, so a caller need encode it only once."""
        # Of several suspects most are sound, and agents that kept off them all would hide which is not.
        bad = self._diagnoser.links_to_avoid(located_only=True)
        common = Advice(tuple(bad[:MAX_AVOIDED_LINKS]), tuple(isolated[:MAX_AVOIDED_LINKS]))
        if common != self._common:
            self._common, self._review_all_ns = common, 0
        errands: dict[str | None, list[Errand]] = {}
        for errand in self._diagnoser.errands(on_trial, now_ns):
            errands.setdefault(self._owner_of(errand.src), []).append(errand)
        earlier, unsettled, self._unsettled = self._told, self._unsettled | {*errands}, {*errands}
        if len(agents) <= _FEW_AGENTS or now_ns >= self._review_all_ns:
            self._told, self._review_all_ns = {}, now_ns + _REVIEW_ALL_NS
        else:
            agents = [agent for agent in unsettled if agent is not None and agent in agents]
        for agent in agents:
            advice = self._common
            if agent in errands:
                advice = advice._replace(errands=tuple(errands[agent][:MAX_ERRANDS]))
            told, told_ns = earlier.get(agent, (None, 0))
            repeat_ns = _REPEAT_ERRANDS_NS if advice.errands else _REPEAT_LINKS_NS
            is_due = advice != told or (any(advice) and now_ns - told_ns >= repeat_ns)
            self._told[agent] = (advice, now_ns if is_due else told_ns)
            if is_due:
                yield agent, advice
