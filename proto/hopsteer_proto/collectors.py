"""What a collector of switch exports says of itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

MAX_NAMED_EXPORTERS = 16


@dataclass(frozen=True, kw_only=True)
class CollectorHealth:
    """Counts are since the collector started. `silent` and `unlisted` name at most 16 addresses each."""

    exporters: int = 0
    silent_count: int = 0
    silent: tuple[str, ...] = ()
    # Addresses that sent datagrams in the last minute and are not on the allow-list.
    unlisted: tuple[str, ...] = ()
    # In the last minute or so. Its own socket's overflow is among them.
    lately_lost: int = 0
    counts: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class CollectorStatus:
    """`in_agent` marks one that reports through its agent's stream, and so only on that host's traffic."""

    name: str
    connected: bool
    age_ns: int
    in_agent: bool
    reports: Mapping[str, int]
    health: CollectorHealth
