"""One order for links and paths, in which isolation is worse than any health."""

from collections.abc import Container, Mapping
from enum import IntEnum

from hopsteer_proto.health import Tally
from hopsteer_proto.records import Health, LinkStatus
from hopsteer_telemetry import Link

# Paths multiply with hops. Past this, JSON's readers would round the count.
_MAX_COUNT = (1 << 53) - 1


class Grade(IntEnum):
    HEALTHY = 0
    UNKNOWN = 1
    CONGESTED = 2
    DEGRADED = 3
    FAILED = 4
    ISOLATED = 5


GRADES = {health: Grade[health.name] for health in Health}
_FIELDS = {grade: grade.name.lower() for grade in Grade}


def grade_of(status: LinkStatus, isolated: Container[Link]) -> Grade:
    return Grade.ISOLATED if status.link in isolated else GRADES[status.health]


def tally(counts: Mapping[Grade, int]) -> Tally:
    return Tally(**{_FIELDS[grade]: min(count, _MAX_COUNT) for grade, count in counts.items()})


def describe(status: LinkStatus) -> str:
    return f"{status.name or status.link} is {status.health}{status.reason and ': '}{status.reason}"
