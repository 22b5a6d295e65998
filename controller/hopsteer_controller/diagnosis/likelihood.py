"""Locates loss by likelihood over the paths that lost and the paths that did not.

Each suspect is scored by how much likelier the observed loss is if it drops at the rate seen across it
than if it drops at the background rate. The best is blamed, with all that score nearly as well; its
paths are set aside, and the search repeats. Loss comes in bursts, so a gap is one event however wide.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from hopsteer_controller.diagnosis.period import PathLoss
from hopsteer_proto.plans import CLEARING_EXPECTED_LOSSES
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link, Path

# A sender's address stands for its link to the first switch, which no hop record names.
Suspect = Link | str
Route = tuple[str, Path]


_BACKGROUND_RATE = 1e-7
_MIN_EVENTS = 3
# Loss this plain is reported even when clean paths cross every one of its links.
_UNDENIABLE_EVENTS = 20
_UNSEEN_ONSET_NS = 2 * SECOND_NS
_MIN_SCORE = math.log(1000)
_TIE_SCORE = math.log(20)
_CLEARING_SCORE = math.log(1000)


@dataclass(frozen=True)
class Blame:
    suspects: frozenset[Suspect]
    routes: frozenset[Route]


def suspects_on(route: Route) -> tuple[Suspect, ...]:
    return (route[0], *route[1])


def locate_loss(evidence: Mapping[Route, PathLoss]) -> list[Blame]:
    candidates = {s for route, loss in evidence.items() if _events(loss) for s in suspects_on(route)}
    crossing: dict[Suspect, set[Route]] = {suspect: set() for suspect in candidates}
    for route in evidence if candidates else ():
        for suspect in candidates.intersection(suspects_on(route)):
            crossing[suspect].add(route)
    return [blame for may_clear in (True, False) for blame in _Search(evidence, crossing, may_clear).run()]


@dataclass
class _Search:
    """Blames suspects, and takes the routes that they explain out of `crossing`."""

    evidence: Mapping[Route, PathLoss]
    crossing: dict[Suspect, set[Route]]
    may_clear: bool

    def run(self) -> Iterator[Blame]:
        # Each round blames every suspect that shares no route with a better one, so rounds are few.
        scores: dict[Suspect, float] = {}
        stale = set(self.crossing)
        while stale:
            scores |= {suspect: self._score(suspect) for suspect in stale}
            stale = set()
            ranked = [suspect for suspect, score in scores.items() if score >= _MIN_SCORE]
            for best in sorted(ranked, key=lambda suspect: (scores[suspect], str(suspect)), reverse=True):
                if best not in stale:
                    yield self._blame(best, scores, stale)

    def _blame(self, best: Suspect, scores: dict[Suspect, float], stale: set[Suspect]) -> Blame:
        routes = frozenset(self.crossing[best])
        shared_events: Counter[Suspect] = Counter()
        for route in routes:
            shared_events.update(dict.fromkeys(suspects_on(route), _events(self.evidence[route])))
        # A tie must explain the same loss. A second fault that merely scores alike gets its own turn.
        rivals = [suspect for suspect, events in shared_events.items() if 2 * events > shared_events[best]]
        for rival in stale.intersection(rivals):
            # A suspect with many more routes is no tie, and rescoring it each time would be quadratic.
            scores[rival] = self._score(rival) if len(self.crossing[rival]) <= 8 * len(routes) else 0.0
        ties = frozenset(rival for rival in rivals if scores[rival] > scores[best] - _TIE_SCORE)
        for route in routes:
            for suspect in self.crossing.keys() & suspects_on(route):
                self.crossing[suspect].discard(route)
                stale.add(suspect)
        return Blame(ties, routes)

    def _score(self, suspect: Suspect) -> float:
        losses = {route: self.evidence[route] for route in self.crossing[suspect]}
        events = sum(map(_events, losses.values()))
        if events < (_MIN_EVENTS if self.may_clear else _UNDENIABLE_EVENTS):
            return 0.0
        delivered = delivered_during_the_fault(losses.values())
        trials_by_route = {r: _events(losses[r]) + count for r, count in zip(losses, delivered, strict=True)}
        trials = sum(trials_by_route.values())
        if events < trials * _BACKGROUND_RATE:
            return 0.0
        if self.may_clear and _has_cleaner_part(losses, trials_by_route, events / trials):
            return 0.0
        return _poisson_surprise(events, trials * _BACKGROUND_RATE)


def _events(loss: PathLoss) -> int:
    return max(0, min(loss.gaps, loss.lost))


def delivered_during_the_fault(losses: Collection[PathLoss]) -> Iterator[float]:
    """Packets that crossed a link before it began to drop, or after it stopped, do not speak for it."""
    lossy = [loss for loss in losses if _events(loss)]
    start_ns = min(loss.first_loss_ns or 0 for loss in lossy)
    if min(loss.first_ns for loss in lossy) >= start_ns:
        start_ns -= _UNSEEN_ONSET_NS  # no lossy path has been seen to work, so the fault may be older
    events, after = sum(map(_events, lossy)), sum(loss.delivered_after for loss in lossy)
    during = events + sum(map(_delivered_while_losing, lossy))
    has_recovered = after * events >= CLEARING_EXPECTED_LOSSES * during
    end_ns = max(loss.last_loss_ns for loss in lossy) if has_recovered else math.inf
    for loss in losses:
        overlap_ns = min(loss.last_ns, end_ns) - max(loss.first_ns, start_ns)
        span_ns = loss.last_ns - loss.first_ns
        share = max(0.0, overlap_ns / span_ns) if span_ns > 0 else float(overlap_ns >= 0)
        if _events(loss):
            yield _delivered_while_losing(loss) + (0 if has_recovered else loss.delivered_after)
        else:
            yield share * loss.delivered


def _delivered_while_losing(loss: PathLoss) -> int:
    return max(0, loss.delivered - loss.delivered_before - loss.delivered_after)


def _poisson_surprise(events: float, expected: float) -> float:
    """The log-likelihood ratio of the observed rate against the expected one."""
    return expected - events + (events * math.log(events / expected) if events else 0.0)


def _has_cleaner_part(losses: Mapping[Route, PathLoss], trials: Mapping[Route, float], rate: float) -> bool:
    """A lossy link drops on every path across it.

    Without this test, two bad spines would be blamed on the one healthy link that their paths share.
    """
    parts: defaultdict[Suspect, list[float]] = defaultdict(lambda: [0, 0])
    for route, loss in losses.items():
        for other in suspects_on(route):
            parts[other][0] += _events(loss)
            parts[other][1] += trials[route]
    threshold = _CLEARING_SCORE + math.log(len(parts))  # many looks need a stricter test
    # Real loss is uneven between flows, so a part must lose at under a quarter of the rate to count.
    return any(
        4 * events < rate * tried and _poisson_surprise(events, rate * tried) > threshold
        for events, tried in parts.values()
    )
