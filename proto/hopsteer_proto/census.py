"""What an agent's host is sending, and for whom. It is how the controller knows of jobs."""

from dataclasses import dataclass
from typing import NamedTuple

from hopsteer_telemetry import Path, QpKey

MAX_COUNTED_QUEUE_PAIRS = 2048
MAX_FOUND_GROUPS = 256
MAX_SYMPTOMS = 16
CENSUS_EVERY_REPORTS = 4


@dataclass(frozen=True, kw_only=True)
class CountedQp:
    """`path` is empty, and the figures are `None`, until telemetry has shown the QP.

    `rate_bps` is the mean since the last census.
    """

    qp: QpKey
    job: str | None
    udp_sport: int
    path: Path = ()
    rate_bps: float | None = None
    seen_ago_ns: int | None = None
    # Why the agent cannot move it, such as "no job has registered it".
    unsteerable: str | None = None
    # Telemetry has never shown it, though probes to its peer come back stamped.
    is_only_probed: bool = False
    # NAMESPACE/NAME, or the pod's UID.
    pod: str | None = None


@dataclass(frozen=True, kw_only=True)
class FoundQps:
    """Connected QPs that only the kernel has told of. It does not tell their peers, ports or rates."""

    address: str
    count: int
    unsteerable: str
    job: str | None = None
    pod: str | None = None


class Symptom(NamedTuple):
    """What a NIC's counters say is wrong, such as "nic_loss" and "412 NAKs in 10 s"."""

    kind: str
    text: str


@dataclass(frozen=True, kw_only=True)
class CountedNic:
    """`packets_per_s` is what its own counters say that it sent lately, or `None` if none can be read."""

    address: str
    packets_per_s: float | None = None
    symptoms: tuple[Symptom, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Census:
    """The busiest QPs; `omitted` counts the others. It replaces the agent's last."""

    queue_pairs: tuple[CountedQp, ...]
    nics: tuple[CountedNic, ...] = ()
    omitted: int = 0
    found: tuple[FoundQps, ...] = ()
