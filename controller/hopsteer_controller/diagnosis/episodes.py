"""An episode is one link's spell of congestion, and what each of its periods showed."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field
from typing import NamedTuple

from hopsteer_controller.diagnosis.cases import MAX_QUEUE_PAIRS, count_reason
from hopsteer_controller.diagnosis.link_load import Group, LinkLoad
from hopsteer_proto.records import Cause
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import Link, Path, QpKey

_CALM_NS = 1500 * MS_NS
_MAX_SCENES = 32
# Two or more uplinks would take five hash draws the same way at most one time in sixteen.
_DRAWS_THAT_IMPLY_ONE_PATH = 5


class _Scene(NamedTuple):
    """What one period showed of a congested link. The cause also depends on the alternatives known."""

    senders: int
    shared: bool
    many_draws: bool
    equally_full: frozenset[Link]


@dataclass(slots=True)
class Episode:
    id: int
    link: Link
    group: Group | None
    first_ns: int
    # The queue was there by this time.
    certain_ns: int
    last_ns: int = 0
    judged_ns: int = 0
    # The edges of an episode can look like another cause, so its periods vote, weighted by queueing.
    scenes: Counter[_Scene] = field(default_factory=Counter)
    queue_pairs: set[QpKey] = field(default_factory=set)
    # The path that each QP came by when the queue first formed.
    first_paths: dict[QpKey, Path] = field(default_factory=dict)
    group_senders: int = 0
    max_queue_bytes: int = 0
    max_delay_ns: int = 0
    lost: int = 0
    # Of the drops that the switch reported, which hosts may have counted in `lost` too.
    reported: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    is_place_guessed: bool = False

    def is_superseded_by(self, load: LinkLoad) -> bool:
        """A queue that other QPs make, after a calm, has another cause."""
        calm_ns = load.first_queued_ns - self.last_ns
        return calm_ns > _CALM_NS and not self.queue_pairs.issuperset(load.rates_bps)

    def add(self, load: LinkLoad, equally_full: frozenset[Link]) -> None:
        # The link's own byte counter shows sharers that this telemetry does not.
        hidden_sharers = (load.throughput_bps.value or 0) > 1.5 * sum(load.rates_bps.values()) > 0
        scene = _Scene(
            senders=len({qp.src for qp in load.rates_bps}),
            shared=max(len(load.rates_bps), load.sharers) > 1 or hidden_sharers,
            many_draws=len(load.hash_inputs) >= _DRAWS_THAT_IMPLY_ONE_PATH,
            equally_full=equally_full,
        )
        self.scenes[scene] += 1 + round(load.backlog_bytes * load.samples)
        if len(self.scenes) > _MAX_SCENES:
            del self.scenes[self.scenes.most_common()[-1][0]]
        if len(self.queue_pairs) >= MAX_QUEUE_PAIRS:  # those that have come and gone make way
            self.queue_pairs = set()
        self.queue_pairs.update(load.rates_bps)
        # A QP that came and went is not why the queue is still there.
        if len(load.rates_bps) > 1:
            self.first_paths = {qp: path for qp, path in self.first_paths.items() if qp in load.rates_bps}
        self.max_queue_bytes = max(self.max_queue_bytes, load.max_queue_bytes or 0)
        self.max_delay_ns = max(self.max_delay_ns, load.max_delay_ns or 0)
        self.lost += load.overflow_lost
        for drop in load.buffer_drops:
            self.reported += drop.packets
            count_reason(self.reasons, drop)
        if self.is_place_guessed:  # more traffic may have shown what the link leads to
            self.group, self.is_place_guessed = load.group, load.is_place_guessed

    @property
    def is_shared(self) -> bool:
        return self.scenes.most_common(1)[0][0].shared

    def cause(self, alternatives: Set[Link]) -> Cause:
        votes: Counter[Cause] = Counter()
        for scene, weight in self.scenes.items():
            votes[self._classify(scene, alternatives)] += weight
        return votes.most_common(1)[0][0]

    def _classify(self, scene: _Scene, alternatives: Set[Link]) -> Cause:
        """An idle link sends no telemetry, so an alternative first seen later counts as having had room."""
        if self.group is None:
            return Cause.INCAST if scene.senders > 1 else Cause.OVERLOAD
        if not scene.shared:
            return Cause.OVERLOAD
        if alternatives:
            return Cause.OVERLOAD if {self.link, *alternatives} <= scene.equally_full else Cause.COLLISION
        return Cause.OVERLOAD if scene.many_draws else Cause.COLLISION
