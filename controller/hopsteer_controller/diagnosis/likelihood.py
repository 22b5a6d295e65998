"""Locates loss by likelihood over the paths that lost and the paths that did not.

Each suspect is scored by how much likelier the observed loss is if it drops at the rate seen across it
than if it drops at the background rate. The best is blamed, with all that score nearly as well; its
paths are set aside, and the search repeats. Loss comes in bursts, so a gap is one event however wide.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from hopsteer_controller.diagnosis.period import PathLoss
from hopsteer_telemetry import Link, Path

# A sender's address stands for its link to the first switch, which no hop record names.
Suspect = Link | str
Route = tuple[str, Path]

_BACKGROUND_RATE = 1e-7
_MIN_EVENTS = 3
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
    scores = {suspect: _score(routes, evidence) for suspect, routes in crossing.items()}
    blames = []
    while scores := {suspect: score for suspect, score in scores.items() if crossing[suspect]}:
        best = max(scores, key=lambda suspect: (scores[suspect], str(suspect)))
        if scores[best] < _MIN_SCORE:
            break
        routes = frozenset(crossing[best])
        touched = candidates.intersection(suspect for route in routes for suspect in suspects_on(route))
        # A tie must explain the same loss. A second fault that merely scores alike gets its own turn.
        events = _totals(routes, evidence)[0]
        ties = {
            suspect
            for suspect in touched
            if scores[suspect] > scores[best] - _TIE_SCORE
            and 2 * _totals(crossing[suspect] & routes, evidence)[0] > events
        }
        blames.append(Blame(frozenset(ties), routes))
        for suspect in touched:
            crossing[suspect] -= routes
            scores[suspect] = _score(crossing[suspect], evidence)
    return blames


def _events(loss: PathLoss) -> int:
    return max(0, min(loss.gaps, loss.lost))


def _totals(routes: set[Route] | frozenset[Route], evidence: Mapping[Route, PathLoss]) -> tuple[int, int]:
    events = sum(_events(evidence[route]) for route in routes)
    return events, events + sum(evidence[route].delivered for route in routes)


def _poisson_surprise(events: int, expected: float) -> float:
    """The log-likelihood ratio of the observed rate against the expected one."""
    return expected - events + (events * math.log(events / expected) if events else 0.0)


def _score(routes: set[Route], evidence: Mapping[Route, PathLoss]) -> float:
    events, trials = _totals(routes, evidence)
    if events < max(_MIN_EVENTS, trials * _BACKGROUND_RATE) or _has_cleaner_part(
        routes, evidence, events / trials
    ):
        return 0.0
    return _poisson_surprise(events, trials * _BACKGROUND_RATE)


def _has_cleaner_part(routes: set[Route], evidence: Mapping[Route, PathLoss], rate: float) -> bool:
    """A lossy link drops on every path across it.

    Without this test, two bad spines would be blamed on the one healthy link that their paths share.
    """
    parts: defaultdict[Suspect, list[int]] = defaultdict(lambda: [0, 0])
    for route in routes:
        events = _events(evidence[route])
        for other in suspects_on(route):
            parts[other][0] += events
            parts[other][1] += events + evidence[route].delivered
    threshold = _CLEARING_SCORE + math.log(len(parts))  # many looks need a stricter test
    # Real loss is uneven between flows, so a part must lose at under a quarter of the rate to count.
    return any(
        4 * events < rate * trials and _poisson_surprise(events, rate * trials) > threshold
        for events, trials in parts.values()
    )
