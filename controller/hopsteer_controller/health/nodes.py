"""Judges a host by its own links and its agent."""

from collections.abc import Callable, Collection, Mapping, Set

from hopsteer_controller.diagnosis.diagnoser import UNKNOWN_AFTER_NS
from hopsteer_controller.diagnosis.wording import link_order
from hopsteer_controller.health.grades import GRADES, Grade, describe, tally
from hopsteer_proto.health import NodeStatus
from hopsteer_proto.records import AgentStatus, Health, LinkStatus
from hopsteer_runtime.units import format_duration
from hopsteer_telemetry import Link


def node_health(links: Collection[Health], agent: AgentStatus | None) -> Health:
    """A fault shows whatever the agent does. A port with no traffic is no fault, and no sign of health."""
    for health in (Health.FAILED, Health.DEGRADED):
        if health in links:
            return health
    if _silence(agent):
        return Health.UNKNOWN
    return next((health for health in (Health.CONGESTED, Health.HEALTHY) if health in links), Health.UNKNOWN)


def node_status(
    node: str,
    links: Mapping[Link, Health],
    agent: AgentStatus | None,
    *,
    isolation_reason: str | None,
    isolated_links: Set[Link],
    status_of: Callable[[Link], LinkStatus],
) -> NodeStatus:
    healths = list(links.values())
    health = node_health(healths, agent)
    grades = {GRADES[each]: healths.count(each) for each in set(healths)}
    for link in () if isolated_links.isdisjoint(links) else isolated_links & links.keys():
        grades[GRADES[links[link]]] -= 1
        grades[Grade.ISOLATED] = grades.get(Grade.ISOLATED, 0) + 1
    worst = None
    if health is Health.UNKNOWN:
        reason = _silence(agent) or "no telemetry has crossed its links lately"
    elif health is Health.HEALTHY:
        idle = healths.count(Health.UNKNOWN)
        reason = f"no telemetry lately on {idle} of its {len(links)} links" if idle else ""
    else:
        worst = status_of(min((link for link in links if links[link] is health), key=link_order))
        reason = describe(worst)
    return NodeStatus(
        node=node,
        health=health,
        reason=reason,
        finding_id=worst.finding_id if worst else None,
        is_isolated=isolation_reason is not None,
        isolation_reason=isolation_reason,
        is_agent_connected=agent is not None and agent.connected,
        agent_age_ns=agent.age_ns if agent else None,
        links=tally(grades),
    )


def _silence(agent: AgentStatus | None) -> str | None:
    if agent is None:
        return "no agent has connected for it"
    if not agent.connected:
        return f"its agent is disconnected, and was last heard {format_duration(agent.age_ns)} ago"
    return (
        f"its agent has been silent for {format_duration(agent.age_ns)}"
        if agent.age_ns > UNKNOWN_AFTER_NS
        else None
    )
