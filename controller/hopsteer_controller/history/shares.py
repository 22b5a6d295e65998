"""What the roster holds: hosts, jobs, and each job's share of a host."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from hopsteer_controller.history.samples import Group
from hopsteer_proto.census import Symptom
from hopsteer_telemetry import Link, QpKey

NO_JOB = ""


@dataclass(slots=True)
class Share:
    """One job's QPs on one host. The `quiet` have no telemetry because they are not sending.

    `shown_to` are the hosts that telemetry shows it sending to, and `only_probed` counts by host the QPs
    that it has never shown though it shows their probes.
    """

    job: str
    queue_pairs: int
    seen: int
    quiet: int
    rate_bps: float | None
    links: frozenset[Link]
    nics: frozenset[str]
    peers: frozenset[str]
    shown_to: frozenset[str]
    only_probed: Mapping[str, int]
    unsteerable: tuple[Group, ...] = ()


@dataclass(slots=True)
class Host:
    heard_ns: int
    shares: dict[str, Share] = field(default_factory=dict)
    jobs: dict[QpKey, str] = field(default_factory=dict)
    # By NIC: since when no telemetry has shown its traffic, and the packets that it has sent since.
    unshown: dict[str, tuple[int, float]] = field(default_factory=dict)
    dark_nics: tuple[str, ...] = ()
    uncounted_nics: tuple[str, ...] = ()
    symptoms: tuple[tuple[str, Symptom], ...] = ()
    omitted: int = 0


@dataclass(slots=True)
class Job:
    """`used` gathers the links on which telemetry showed it, until the chronicle takes them."""

    first_ns: int
    shares: dict[str, Share] = field(default_factory=dict)
    links: Counter[Link] = field(default_factory=Counter)
    used: set[Link] = field(default_factory=set)
    is_lost: bool = False

    def hosts(self) -> set[str]:
        return set(self.shares).union(*(share.peers for share in self.shares.values()))
