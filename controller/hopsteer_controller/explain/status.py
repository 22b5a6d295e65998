"""Sums up the fleet's agents, and what keeps the controller from seeing or steering."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from hopsteer_controller.explain import concerns, symptoms
from hopsteer_controller.explain.collectors import collector_groups
from hopsteer_controller.history.roster import silence_of
from hopsteer_controller.history.samples import MAX_EXAMPLES, Group, Sample
from hopsteer_proto.collectors import CollectorStatus
from hopsteer_proto.insight import Concern
from hopsteer_proto.records import AgentStatus
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link

_RECONNECTED_WITHIN_NS = 20 * SECOND_NS
AGENT_STATES = {None: "fresh", "agent_stale": "stale", "agent_gone": "gone"}
# A resent report is routine, and one that was missed was never refused.
_NOT_REFUSED = ("ingested", "repeated", "missed", "refused_addresses")


def count_agents(agents: Sequence[AgentStatus], unheard: int) -> tuple[Mapping[str, int], Mapping[str, int]]:
    """By state, and the fresh by mode. The `unheard` were known before the controller started."""
    states = Counter(AGENT_STATES[silence_of(agent)] for agent in agents) + Counter(gone=unheard)
    modes = Counter(agent.mode for agent in agents if not silence_of(agent))
    return {state: states[state] for state in AGENT_STATES.values()}, dict(modes)


def list_concerns(
    fleet: Sample,
    agents: Sequence[AgentStatus],
    collectors: Sequence[CollectorStatus] = (),
    *,
    unheard: Sequence[str],
    uptime_ns: int,
    hosts_without_agent: Sequence[str],
    unnamed_links: Sequence[Link],
    switch_ids: Collection[int],
    miscabled: Sequence[str],
    sharing_token: Sequence[str],
    planner_failure: str | None,
) -> tuple[Concern, ...]:
    strangers = sorted({k.switch_id for k in unnamed_links if k.switch_id is not None} - {*switch_ids})
    ports = [
        str(link) for link in unnamed_links if link.switch_id in switch_ids and link.egress_port is not None
    ]
    awaited, unheard = (unheard, ()) if uptime_ns < _RECONNECTED_WITHIN_NS else ((), unheard)
    gone = sorted([*unheard, *(agent.name for agent in agents if not agent.connected)])
    groups = [
        *(group for group in fleet.blind if group.reason not in ("agent_gone", "no_agent")),
        *concerns.named("agent_gone", gone),
        *concerns.named("agent_awaited", awaited),
        *concerns.named("no_agent", hosts_without_agent),
        *concerns.named("unknown_switch", list(map(str, strangers))),
        *concerns.named("unknown_port", ports),
        *concerns.named("miscabled", miscabled),
        *collector_groups(collectors),
        *_refusals([*agents, *(collector for collector in collectors if not collector.in_agent)]),
        *concerns.named("shared_token", sharing_token),
        *concerns.named("planner_down", [planner_failure] if planner_failure else []),
    ]
    limits = concerns.blind_spots(groups) + concerns.unsteerable(fleet.unsteerable)
    return symptoms.in_words(fleet.symptoms) + limits


def _refusals(agents: Sequence[AgentStatus | CollectorStatus]) -> list[Group]:
    counts = Counter(
        {
            (agent.name, outcome): count
            for agent in agents
            for outcome, count in agent.reports.items()
            if count and outcome not in _NOT_REFUSED
        }
    )
    worst = (
        f"{name} {count:,} {why.replace('_', ' ')}" for (name, why), count in counts.most_common(MAX_EXAMPLES)
    )
    return [Group("refused_reports", counts.total(), tuple(worst))] if counts else []
