"""What limits sight or steering, in words, and what to do about each."""

from collections.abc import Iterable, Sequence

from hopsteer_controller.history.samples import MAX_EXAMPLES, Group
from hopsteer_proto.defaults import NO_TELEMETRY_ADVICE
from hopsteer_proto.insight import Concern
from hopsteer_runtime.units import count_of

# By kind, the gravest first: what is counted, what is wrong with it, and the cure.
_WORDS = {
    "no_telemetry": (
        "NIC",
        "Traffic but no telemetry on {}",
        NO_TELEMETRY_ADVICE,
    ),
    "agent_gone": (
        "agent",
        "{} gone",
        "Restart `hopsteer agent` there. Jobs go on without it, but unseen and unsteered.",
    ),
    "agent_awaited": (
        "agent",
        "{} not yet back since the controller started",
        "Agents try again at least every 15 s.",
    ),
    "agent_stale": (
        "agent",
        "{} connected but silent for over 10 s",
        "See whether the host or its agent has stalled.",
    ),
    "planner_down": (
        "planner",
        "{} down, so agents steer alone",
        "The controller restarts it within 30 s. If it stays down, see the controller's log.",
    ),
    "collector_gone": (
        "collector",
        "{} gone, or silent for over 10 s",
        "Restart `hopsteer collector` there. Until then its switches' exports reach no agent.",
    ),
    "exporter_silent": (
        "exporter",
        "{} silent",
        "An idle switch may export nothing. Otherwise check its export settings and route to the collector.",
    ),
    "exporter_unlisted": (
        "sender",
        "{} of exports not on a collector's allow-list",
        "If it is your switch, add it to collector.exporters there.",
    ),
    "exports_lost": (
        "collector",
        "{} lost exports in the last minute",
        "That is not counted as the fabric's loss. `hopsteer collector status` there says where they went.",
    ),
    "no_agent": ("host", "{} with no agent", "Run `hopsteer agent` on every host that sends or receives."),
    "no_census": (
        "agent",
        "{} sent no census of QPs",
        "If that lasts, upgrade the agent: until then its host's jobs are unknown.",
    ),
    "unknown_switch": (
        "switch ID",
        "{} in telemetry that the topology lacks",
        "Add the switches to the topology file, or correct their IDs.",
    ),
    "unknown_port": (
        "port",
        "{} in telemetry with no cable in the topology",
        "Compare the topology file with the cabling.",
    ),
    "miscabled": (
        "place",
        "{} where telemetry contradicts the topology file",
        "`hopsteer topology live` says what the file has there, and what telemetry shows.",
    ),
    "refused_reports": (
        "report",
        "{} refused, in whole or part",
        "The controller's log has the first of each kind, and `hopsteer links --json` the counts.",
    ),
    "no_counters": (
        "NIC",
        "{} with no counters, so loss under sampling is unseen but by probes",
        "`hopsteer doctor` there says why the NIC's counters cannot be read. Or stamp every packet.",
    ),
    "uncounted": ("QP", "{} left out of a full census", "Only each host's busiest QPs are joined to jobs."),
    "shared_token": (
        "agent",
        "{} on the shared agent.token",
        "Any of them can report as another. Give each its own with `hopsteer credentials issue`.",
    ),
}


def named(kind: str, names: Sequence[str]) -> list[Group]:
    return [Group(kind, len(names), tuple(names[:MAX_EXAMPLES]))] if names else []


def blind_spots(groups: Iterable[Group]) -> tuple[Concern, ...]:
    by_kind = {group.reason: group for group in groups}
    return tuple(
        Concern(
            kind=kind,
            count=group.size,
            text=text.format(count_of(group.size, noun)),
            examples=group.examples,
            advice=advice,
        )
        for kind, (noun, text, advice) in _WORDS.items()
        if (group := by_kind.get(kind))
    )


def unsteerable(groups: Iterable[Group]) -> tuple[Concern, ...]:
    return tuple(
        Concern(
            kind="unsteerable",
            count=size,
            text=f"{count_of(size, 'QP')} cannot be steered: {reason}",
            examples=examples,
            advice="Only its owner can move a QP, so the job must register it: start it with `hopsteer run`."
            if "regist" in reason
            else "",
        )
        for reason, size, examples in groups
    )
