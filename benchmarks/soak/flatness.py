"""Whether a process's memory and descriptors stay flat.

The first third of a run is warm-up. Memory's slope over the rest is the median of the slopes between all
pairs of samples (Theil and Sen), which a passing backlog does not move. Descriptors rise and fall with
connections, so the median of the last third is compared with that of the middle one.
"""

import statistics
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

# Over the judged two thirds. SQLite's cache and half an hour's chapters of history still fill then.
MOST_GROWTH_SHARE = 0.05
MOST_MORE_DESCRIPTORS = 2
# Bounded histories and caches take some minutes to fill, so a shorter life says nothing.
SHORTEST_LIFE_S = 600

_MOST_SAMPLES = 400


class Sample(NamedTuple):
    time_s: float
    memory_mb: float
    descriptors: int


class Trend(NamedTuple):
    lived_s: float
    memory_mb: float
    growth_mb: float
    descriptors: int
    more_descriptors: int

    @property
    def is_flat(self) -> bool:
        most_mb = MOST_GROWTH_SHARE * (self.memory_mb - self.growth_mb)
        return self.growth_mb <= most_mb and self.more_descriptors <= MOST_MORE_DESCRIPTORS


def sample(pid: int, time_s: float) -> Sample:
    """Memory is anonymous pages, swapped or not. Mapped files are the kernel's to drop."""
    process = Path("/proc", str(pid))
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    kilobytes = sum(int(status[key].split()[0]) for key in ("RssAnon", "VmSwap"))
    return Sample(time_s, kilobytes * 1024e-6, sum(1 for _ in (process / "fd").iterdir()))


def trend(samples: Sequence[Sample]) -> Trend:
    """It needs six samples or more."""
    third = len(samples) // 3
    judged, middle, last = samples[third:], samples[third:-third], samples[-third:]
    slope = statistics.median(
        (later.memory_mb - earlier.memory_mb) / (later.time_s - earlier.time_s)
        for earlier, later in combinations(judged[:: len(judged) // _MOST_SAMPLES + 1], 2)
    )
    # A slope misses one late step, and floors miss nothing that lasts.
    step_mb = min(s.memory_mb for s in last) - min(s.memory_mb for s in middle)
    descriptors = statistics.median_low(s.descriptors for s in last)
    return Trend(
        lived_s=round(samples[-1].time_s - samples[0].time_s),
        memory_mb=round(samples[-1].memory_mb, 1),
        growth_mb=round(max(slope * (judged[-1].time_s - judged[0].time_s), step_mb), 2),
        descriptors=descriptors,
        more_descriptors=descriptors - statistics.median_low(s.descriptors for s in middle),
    )
