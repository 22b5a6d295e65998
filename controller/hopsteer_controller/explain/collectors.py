"""What keeps switch exports from reaching the controller."""

from collections.abc import Sequence

from hopsteer_controller.diagnosis.diagnoser import UNKNOWN_AFTER_NS
from hopsteer_controller.explain import concerns
from hopsteer_controller.history.samples import MAX_EXAMPLES, Group
from hopsteer_proto.collectors import CollectorStatus


def collector_groups(collectors: Sequence[CollectorStatus]) -> list[Group]:
    """One that is in an agent goes with its agent, which has concerns of its own."""
    live = [c for c in collectors if c.connected and c.age_ns <= UNKNOWN_AFTER_NS]
    names = {(c.name, c.in_agent) for c in live}
    gone = [c.name for c in collectors if not c.in_agent and (c.name, False) not in names]
    silent = [f"{address} at {c.name}" for c in live for address in c.health.silent]
    unlisted = [f"{address} at {c.name}" for c in live for address in c.health.unlisted]
    losing = [f"{c.name} {c.health.lately_lost:,}" for c in live if c.health.lately_lost]
    groups = [
        *concerns.named("collector_gone", gone),
        Group("exporter_silent", sum(c.health.silent_count for c in live), tuple(silent[:MAX_EXAMPLES])),
        *concerns.named("exporter_unlisted", unlisted),
        *concerns.named("exports_lost", losing),
    ]
    return [group for group in groups if group.size]
