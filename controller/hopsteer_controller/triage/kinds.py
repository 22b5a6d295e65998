"""What the triage takes and gives."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from hopsteer_proto.records import Health
from hopsteer_telemetry import Link, QpSummary

# Rows to a period. The diagnosis takes about 0.1 ms over each.
DEFAULT_BUDGET_ROWS = 4096

# By their codes in the columns.
HEALTHS = (Health.UNKNOWN, Health.HEALTHY, Health.CONGESTED, Health.DEGRADED, Health.FAILED)
HEALTH_CODES = {health: code for code, health in enumerate(HEALTHS)}


class Place(IntEnum):
    """Where a link lies. ECMP chooses among those `UP` out of one switch, or `DOWN` into one."""

    UNKNOWN = 0
    FROM_NIC = 1
    TO_HOST = 2
    UP = 3
    DOWN = 4


class Figures(NamedTuple):
    """One link's columns. `address` is the NIC that feeds it, or that it leads to."""

    place: int = 0
    far_switch_id: int | None = None
    far_port: int | None = None
    address: str | None = None
    # When the period that last had it was closed, and when a packet last crossed it; or 0.
    seen_ns: int = 0
    crossed_ns: int = 0
    queue_pairs: int = 0
    rate_bps: float = 0
    throughput_bps: int | None = None
    speed_bps: int | None = None
    best_bps: float = 0
    mean_queue_bytes: int | None = None
    max_queue_bytes: int | None = None
    mean_delay_ns: int | None = None
    max_delay_ns: int | None = None
    # Its number and its speed in the topology file.
    stated: int | None = None
    built_bps: float | None = None


class Picks(NamedTuple):
    """`recalled` are earlier rows that were not picked at the time: a path and clean packets, no more.

    Of the report's `rows`, the `foreign` were dropped, and the `untimed` lost their spans.
    """

    summaries: Sequence[QpSummary]
    recalled: Sequence[QpSummary] = ()
    rows: int = 0
    foreign: int = 0
    untimed: int = 0


class Watch(NamedTuple):
    """The diagnosis wants every row across `links`, a path across each of the `witnessed`, and the probes
    that `addresses` send.
    """

    links: tuple[Link, ...] = ()
    witnessed: tuple[Link, ...] = ()
    addresses: tuple[str, ...] = ()
