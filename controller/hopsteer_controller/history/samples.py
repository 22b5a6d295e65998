"""How a job or a host fared over a stretch of time, and how well it could be seen."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

MAX_EXAMPLES = 4
MAX_GROUPS = 8
# Below this share, finding nothing says too little to clear the network.
GOOD_SHARE = 0.9


class Group(NamedTuple):
    """`count` things to which one `reason` applies."""

    reason: str
    size: int
    examples: tuple[str, ...] = ()


def joined(groups: Iterable[Group]) -> tuple[Group, ...]:
    """One for each reason, the largest first."""
    if not (groups := list(groups)):
        return ()
    sizes: Counter[str] = Counter()
    examples: dict[str, tuple[str, ...]] = {}
    for reason, size, some in groups:
        sizes[reason] += size
        if len(known := examples.get(reason, ())) < MAX_EXAMPLES:
            examples[reason] = tuple(dict.fromkeys(known + some))[:MAX_EXAMPLES]
    worst = sizes.most_common(MAX_GROUPS)
    return _shared(tuple(Group(reason, size, examples[reason]) for reason, size in worst))


@lru_cache(maxsize=1024)
def _shared(groups: tuple[Group, ...]) -> tuple[Group, ...]:
    """Half an hour's samples are held, and most repeat the same few groups."""
    return groups


def largest(groups: Iterable[Group]) -> tuple[Group, ...]:
    """Each reason at its worst."""
    by_reason = {group.reason: group for group in sorted(groups, key=lambda group: group.size)}
    return joined(by_reason.values())


@dataclass(frozen=True, kw_only=True, slots=True)
class Sample:
    """`share` is of the busy QPs that telemetry showed, and is `None` if nothing was sent.

    It and `rate_bps` are means. `lost` counts packets for which no link has been blamed.
    """

    first_ns: int
    last_ns: int
    share: float | None
    rate_bps: float | None = None
    queue_pairs: int = 0
    seen: int = 0
    quiet: int = 0
    hosts: int = 0
    lost: int = 0
    jobs: tuple[str, ...] = ()
    blind: tuple[Group, ...] = ()
    unsteerable: tuple[Group, ...] = ()
    symptoms: tuple[Group, ...] = ()

    @property
    def is_good(self) -> bool | None:
        return None if self.share is None else self.share >= GOOD_SHARE

    def followed_by(self, later: "Sample") -> "Sample":
        weight = (later.last_ns - later.first_ns + 1) / (later.last_ns - self.first_ns + 1)

        def mean(before: float | None, after: float | None) -> float | None:
            if before is None or after is None:
                return after if before is None else before
            return float(f"{before + (after - before) * min(1.0, weight):.5g}")

        return replace(
            later if later.queue_pairs >= self.queue_pairs else self,
            first_ns=self.first_ns,
            last_ns=later.last_ns,
            share=mean(self.share, later.share),
            rate_bps=mean(self.rate_bps, later.rate_bps),
            lost=max(self.lost, later.lost),
            jobs=later.jobs if later.jobs == self.jobs else tuple(sorted({*self.jobs, *later.jobs}))[:64],
            blind=later.blind if later.blind == self.blind else largest(self.blind + later.blind),
            symptoms=largest(self.symptoms + later.symptoms) if later.symptoms else self.symptoms,
        )
