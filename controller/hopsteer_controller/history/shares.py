"""What the roster holds: hosts, jobs, and each job's share of a host."""

from array import array
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field

from hopsteer_controller.history._census import LinkNumbers, key_of
from hopsteer_controller.history.link_sets import LinkSet
from hopsteer_controller.history.samples import Group
from hopsteer_proto.census import Symptom
from hopsteer_telemetry import QpKey

NO_JOB = ""


@dataclass(slots=True)
class Share:
    """One job's QPs on one host. The `quiet` have no telemetry because they are not sending.

    `shown_to` are the hosts that telemetry shows it sending to, and `only_probed` counts by host the QPs
    that it has never shown though it shows their probes. `links` is a part of a `LinkSet`.
    """

    job: str
    queue_pairs: int
    seen: int
    quiet: int
    rate_bps: float | None
    links: bytes
    nics: tuple[str, ...]
    peers: tuple[str, ...]
    shown_to: tuple[str, ...]
    only_probed: Mapping[str, int]
    unsteerable: tuple[Group, ...] = ()


@dataclass(slots=True)
class Host:
    heard_ns: int
    shares: dict[str, Share] = field(default_factory=dict)
    # Its QPs' keys, share by share, and where each share's end.
    keys: "array[int]" = field(default_factory=lambda: array("Q"))
    ends: tuple[int, ...] = ()
    # By NIC: since when no telemetry has shown its traffic, and the packets that it has sent since.
    unshown: dict[str, tuple[int, float]] = field(default_factory=dict)
    dark_nics: tuple[str, ...] = ()
    uncounted_nics: tuple[str, ...] = ()
    symptoms: tuple[tuple[str, Symptom], ...] = ()
    omitted: int = 0

    def job_of(self, qp: QpKey) -> str | None:
        try:
            place = self.keys.index(key_of(*qp))
        except ValueError:
            return None
        return next(job for job, end in zip(self.shares, self.ends, strict=False) if place < end)

    def labelled_keys(self) -> set[int]:
        spans = zip(self.shares, (0, *self.ends), self.ends, strict=False)
        return {key for job, start, end in spans if job for key in self.keys[start:end]}


class Job:
    """`used` gathers the links on which telemetry showed it, until the chronicle takes them."""

    __slots__ = ("_hosts", "_links", "_numbers", "first_ns", "is_lost", "shares", "used")

    def __init__(self, first_ns: int, numbers: LinkNumbers) -> None:
        self.first_ns, self.is_lost, self.used = first_ns, False, LinkSet(numbers)
        self.shares: dict[str, Share] = {}
        self._numbers = numbers
        self._links: LinkSet | None = None
        self._hosts: frozenset[str] | None = None

    def put(self, host: str, share: Share) -> None:
        before, self.shares[host] = self.shares.get(host), share
        if before is None or before.links != share.links:
            self._links = None
        if not self._hosts or (before and before.peers == share.peers):
            return
        if before and len(self._hosts) > len(self.shares):  # some are there only as peers
            self._hosts = None
        elif not self._hosts.issuperset((host, *share.peers)):
            self._hosts = self._hosts.union((host, *share.peers))

    def name_peers(self, host_at: Callable[[str], str | None]) -> None:
        """A census may come before its peers' agents do, and then knows them only by their addresses."""
        hosts = self.hosts()
        if named := {peer: host for peer in hosts - self.shares.keys() if (host := host_at(peer))}:
            self._hosts = frozenset(hosts - named.keys()).union(named.values())

    def remove(self, host: str) -> None:
        del self.shares[host]
        self._links = self._hosts = None

    def forget_used(self) -> None:
        self.used = LinkSet(self._numbers)

    @property
    def links(self) -> LinkSet:
        if self._links is None:
            self._links = LinkSet(self._numbers, (share.links for share in self.shares.values()))
        return self._links

    def hosts(self) -> Set[str]:
        if not self._hosts:
            self._hosts = frozenset(self.shares).union(*(share.peers for share in self.shares.values()))
        return self._hosts
