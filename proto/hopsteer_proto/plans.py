"""What the two loops say to each other: an agent's offer, and the controller's plan and orders."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from hopsteer_telemetry import Path, QpKey

MAX_OFFERED_QUEUE_PAIRS = 1024
MAX_OFFERED_PATHS = 64
MAX_MAPS_PER_OFFER = 64
MAX_MOVES_PER_MESSAGE = 256
# Demand is an estimate, so a link this little over its capacity counts as merely full.
FULL_LOAD = 1.03
# A suspect link is cleared by a loss-free run in which its old rate would have lost this many packets.
CLEARING_EXPECTED_LOSSES = 14

Pair = tuple[str, str]


class OfferedQp(NamedTuple):
    qp: QpKey
    job: str | None
    path: Path
    troubled: bool


@dataclass(frozen=True, kw_only=True)
class Offer:
    """Only changes are sent: `queue_pairs` is `None` if they are as before, and so is a map left out."""

    sequence: int
    plan_epoch: int
    queue_pairs: Sequence[OfferedQp] | None
    path_maps: Mapping[Pair, Sequence[Path]]


class Assignment(NamedTuple):
    """The loads are demand over capacity on the QP's busiest link."""

    qp: QpKey
    path: Path
    load_before: float
    load_after: float


@dataclass(frozen=True, kw_only=True)
class Plan:
    """It expires `lifetime_ns` after the agent made the offer that it answers."""

    epoch: int
    offer_sequence: int
    lifetime_ns: int
    assignments: Sequence[Assignment]


class Orders(NamedTuple):
    """What the operator's rules mean for one agent."""

    frozen_jobs: tuple[str, ...] = ()
    canary_jobs: tuple[str, ...] = ()


def packets_before_trial(failed_trials: int) -> int:
    """The loss-free run after which a suspect link may be given traffic again, whatever it had lost.

    QPs leave so soon that the rate of loss is known only roughly, and probes would need hours to rule out a
    low one. The first run rules out 1%. Traffic then tests the rest in milliseconds.
    """
    return 1400 << 2 * min(failed_trials, 16)


def matches(name: str | None, patterns: Iterable[str]) -> bool:
    """A name that looks like a pattern, such as a Slurm array's, still matches itself."""
    return any(name == pattern or fnmatchcase(name or "", pattern) for pattern in patterns)
