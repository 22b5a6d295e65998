"""Decisions that move nothing: declines, and the moves of shadow mode.

A lasting trouble brings the same decision many times a second, and would wash the real moves out of
the log. So repeats are counted, and logged at growing intervals.
"""

from enum import StrEnum

from hopsteer_agent.steering.path_map import Step
from hopsteer_agent.steering.qp_table import QpEntry, Repeats
from hopsteer_proto.records import Evidence, Move, Stage
from hopsteer_runtime.units import SECOND_NS

_FIRST_INTERVAL_NS = 10 * SECOND_NS
_LONGEST_INTERVAL_NS = 600 * SECOND_NS


class Stay(StrEnum):
    """Reasons not to move."""

    SHARED = "every path shares the trouble"
    DRAINING = "the queue is already draining"
    RESTING = "another QP of this host has just left or joined the link"
    EXPLORING = "probes have not yet found another path"
    NO_BETTER_PATH = "no path is better by the margin"
    LOST_THE_DRAW = "left to the other QPs on the link"
    NO_BUDGET = "the budget of moves is spent"
    NO_TRIALS = "probes cannot predict a path, and the QP has used up its trials"
    FROZEN = "steering is frozen"
    BAD_PLAN = "the planned path is suspect or unknown"


def stay_event(
    entry: QpEntry, reason: str, evidence: Evidence, now_ns: int, would_take: Step | None
) -> Move | None:
    entry.last_decision = f"would move: {reason}" if would_take else f"stays: {reason}"
    earlier = entry.stays.get(reason)
    interval_ns = _FIRST_INTERVAL_NS
    if earlier is not None and (earlier.links == evidence.links or now_ns < earlier.logged_ns + SECOND_NS):
        if now_ns < earlier.logged_ns + earlier.interval_ns:
            earlier.count += 1
            return None
        if earlier.count:
            interval_ns = min(3 * earlier.interval_ns, _LONGEST_INTERVAL_NS)
    entry.stays[reason] = Repeats(evidence.links, now_ns, interval_ns)
    return Move(
        time_ns=now_ns,
        qp=entry.qp,
        job=entry.job,
        stage=Stage.SHADOW if would_take else Stage.DECLINED,
        reason=reason,
        evidence=evidence,
        from_port=entry.udp_sport,
        from_path=entry.route.path if entry.route else (),
        to_port=would_take.udp_sport if would_take else None,
        to_path=would_take.route.path if would_take and would_take.route else (),
        repeats=earlier.count if earlier else 0,
    )
