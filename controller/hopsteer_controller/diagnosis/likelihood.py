"""Locates loss by likelihood over the routes that lost and the routes that did not.

Each suspect is scored by how much likelier the observed loss is if it drops at the rate seen across it
than if it drops at the background rate. The best is blamed, with all that score nearly as well; its
routes are set aside, and the search repeats.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from hopsteer_controller.diagnosis.loss_evidence import RouteLog, Stretch
from hopsteer_proto.plans import CLEARING_EXPECTED_LOSSES
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link, Path

_BACKGROUND_RATE = 1e-7
_MIN_EVENTS = 3
# Loss this plain is reported even when clean routes cross every one of its links.
_UNDENIABLE_EVENTS = 20
_UNSEEN_ONSET_NS = 2 * SECOND_NS
# Hosts' times are rough, and one millisecond of line rate from before the onset would clear a link.
_SLACK_NS = 50 * MS_NS
# A move or a reroute costs a NAK, and a few of those must not date a fault.
_STRAY_EVENTS, _STRAY_SHARE = 4, 0.1
_MIN_SCORE = math.log(1000)
_TIE_SCORE = math.log(100)
_CLEARING_SCORE = math.log(1000)
# One link's loss can differ this many times between flows.
_UNEVEN = 4
# A rival with many times a suspect's routes is no tie, and scoring it for each blame would be quadratic.
_MANY_TIMES, _FEW_ROUTES = 8, 256


class Spell(NamedTuple):
    """The loss and the packets on each route while a suspect would have been dropping."""

    events: dict[Path, int]
    trials: dict[Path, float]
    # Those of the trials that were counted together with the first losses, and may have come before them.
    early_trials: dict[Path, int]
    early_events: dict[Path, int]

    @property
    def rate(self) -> float:
        return sum(self.events.values()) / sum(self.trials.values())

    def after_first_reports(self, routes: Sequence[Path]) -> tuple[int, float]:
        """These routes' events and trials."""
        early_events = sum(self.early_events.get(route, 0) for route in routes)
        trials = sum(self.trials[route] - self.early_trials.get(route, 0) for route in routes)
        return sum(self.events[route] for route in routes) - early_events, trials - early_events

    @property
    def score(self) -> float:
        events, expected = sum(self.events.values()), sum(self.trials.values()) * _BACKGROUND_RATE
        return _poisson_surprise(events, expected) if events > expected > 0 else 0.0


@dataclass(frozen=True)
class Blame:
    """`confidence` is the chance that the best of the suspects is the one.

    It `is_contradicted` if clean packets would have cleared them, had there been another link to blame.
    """

    suspects: frozenset[Link]
    spell: Spell
    confidence: float
    is_contradicted: bool


def locate_loss(evidence: Mapping[Path, RouteLog]) -> Generator[None, None, list[Blame]]:
    """It yields wherever other work may come in between."""
    candidates = {link for route, log in evidence.items() if log.events for link in route}
    crossing: dict[Link, dict[Path, RouteLog]] = {suspect: {} for suspect in candidates}
    for route, log in evidence.items() if candidates else ():
        for suspect in candidates.intersection(route):
            crossing[suspect][route] = log
    left = {suspect: dict(routes) for suspect, routes in crossing.items()}
    blames = []
    for found in chain(_Search(left, may_clear=True).run(), _Search(left, may_clear=False).run()):
        blames += [found] if found else []
        yield
    blamed = {suspect for blame in blames for suspect in blame.suspects}
    kept: list[Blame] = []
    named: set[Link] = set()
    for blame in blames:
        # An earlier blame may have taken over its suspects, on being judged again.
        again = _apart_from(blamed, blame, crossing) if named.isdisjoint(blame.suspects) else blame
        blamed -= blame.suspects - named
        if named.isdisjoint(again.suspects):
            kept.append(again)
            named.update(again.suspects)
            blamed.update(again.suspects)
        yield
    return kept


def is_borne_out(blame: Blame, evidence: Mapping[Path, RouteLog]) -> bool:
    """Whether no clean packets contradict it, and receivers have seen the loss that senders' NAKs tell of.

    A port's NAKs may be those of traffic that telemetry does not show, or of two faults beyond one link.
    """
    logs = {route: evidence[route] for route, events in blame.spell.events.items() if events}
    if blame.is_contradicted or not any(log.from_naks for log in logs.values()):
        return not blame.is_contradicted
    # NAKs of one path at a time are plain, unless two paths that lose could have a fault each.
    if sum(log.from_naks for log in logs.values()) != 2 and not any(log.is_shared for log in logs.values()):
        return True
    gaps: Counter[Link] = Counter()
    for route, log in logs.items():
        seen = sum(stretch.events for stretch in log.stretches if stretch.is_probes or not log.from_naks)
        gaps.update(dict.fromkeys(route, seen))
    # They must not all lie on another link too. One that is on every lossy route has lost on its score.
    beaten = set.intersection(*map(set, logs))
    others = gaps.keys() - blame.suspects - beaten
    elsewhere = max((gaps[link] for link in others), default=0)
    return max(gaps[suspect] for suspect in blame.suspects) >= max(_MIN_EVENTS, elsewhere + 1)


def _apart_from(blamed: set[Link], blame: Blame, crossing: dict[Link, dict[Path, RouteLog]]) -> Blame:
    """Judges it again with no other fault's routes, whose losses can break a tie or misdate the onset."""
    shared_events: Counter[Link] = Counter()
    for route, events in blame.spell.events.items():
        shared_events.update(dict.fromkeys(route if events else (), events))
    total = sum(blame.spell.events.values())
    most_routes = max(_FEW_ROUTES, _MANY_TIMES * len(blame.spell.events))
    rivals = [
        link
        for link, events in shared_events.items()
        if 2 * events > total and (len(crossing[link]) <= most_routes or link in blame.suspects)
    ]
    own = blame.suspects.union(rivals)
    apart = {
        link: {route: log for route, log in crossing[link].items() if blamed.intersection(route) <= own}
        for link in rivals
    }
    if all(len(routes) == len(crossing[link]) for link, routes in apart.items()):
        return blame
    again = next(filter(None, _Search(apart, may_clear=True).run()), None)
    if again is None or 2 * sum(again.spell.events.values()) <= total:
        return blame
    # Loss far above a link's own rate is a second fault on the same path.
    expected = again.spell.rate * sum(blame.spell.trials.values())
    return (
        blame
        if total > _UNEVEN * expected and _poisson_surprise(total, expected) > _CLEARING_SCORE
        else again
    )


@dataclass
class _Search:
    """Blames suspects, and takes the routes that they explain out of `crossing`."""

    crossing: dict[Link, dict[Path, RouteLog]]
    may_clear: bool

    def run(self) -> Iterator[Blame | None]:
        """It gives `None` after each score."""
        # Each round blames every suspect that shares no route with a better one, so rounds are few.
        scores: dict[Link, float] = {}
        stale = set(self.crossing)
        while stale:
            for suspect in stale:
                scores[suspect] = self._score(suspect)
                yield None
            stale = set()
            ranked = [suspect for suspect, score in scores.items() if score >= _MIN_SCORE]
            for best in sorted(ranked, key=lambda suspect: (scores[suspect], str(suspect)), reverse=True):
                if best not in stale and (blame := self._blame(best, scores, stale)):
                    yield blame

    def _blame(self, best: Link, scores: dict[Link, float], stale: set[Link]) -> Blame | None:
        routes = dict(self.crossing[best])
        shared_events: Counter[Link] = Counter()
        for route, log in routes.items():
            if log.events:
                shared_events.update(dict.fromkeys(route, log.events))
        # A tie must explain the same loss. A second fault that merely scores alike gets its own turn.
        rivals = [
            s for s, events in shared_events.items() if 2 * events > shared_events[best] and s in scores
        ]
        for rival in stale.intersection(rivals):
            is_alike = len(self.crossing[rival]) <= _MANY_TIMES * len(routes)
            scores[rival] = self._score(rival) if is_alike else 0.0
        # A rival that an earlier fault had masked takes the next round.
        if any(scores[rival] > scores[best] for rival in stale.intersection(rivals)):
            return None
        ties = frozenset(rival for rival in rivals if scores[rival] >= scores[best] - _TIE_SCORE)
        odds = sum(math.exp(min(0.0, scores[rival] - scores[best])) for rival in rivals)
        for route in routes:
            for suspect in self.crossing.keys() & route:
                del self.crossing[suspect][route]
                stale.add(suspect)
        spell, confidence = _spell(routes), 1 / (odds + math.exp(_MIN_SCORE - scores[best]))
        return Blame(ties, spell, confidence, not self.may_clear and _has_cleaner_part(spell, routes))

    def _score(self, suspect: Link) -> float:
        routes = self.crossing[suspect]
        if sum(log.events for log in routes.values()) < (
            _MIN_EVENTS if self.may_clear else _UNDENIABLE_EVENTS
        ):
            return 0.0
        spell = _spell(routes)
        return 0.0 if self.may_clear and _has_cleaner_part(spell, routes) else spell.score


def _spell(routes: Mapping[Path, RouteLog]) -> Spell:
    """Packets that crossed a link before it began to drop, or after it stopped, do not speak for it."""
    lossy = sorted(
        (stretch for log in routes.values() if log.events for stretch in log.stretches if stretch.events),
        key=lambda stretch: stretch.first_ns,
    )
    spells, strays = [_spell_from(lossy, routes)], 0
    most_strays = min(_STRAY_EVENTS, _STRAY_SHARE * sum(stretch.events for stretch in lossy))
    for index, stretch in enumerate(lossy[:-1]):
        if (strays := strays + stretch.events) > most_strays:
            break
        spells.append(_spell_from(lossy[index + 1 :], routes))
    return max(spells, key=lambda spell: spell.score)


def _spell_from(lossy: list[Stretch], routes: Mapping[Path, RouteLog]) -> Spell:
    onset_ns, last_ns = lossy[0].first_ns, max(stretch.last_ns for stretch in lossy)
    counts = {
        route: sum(stretch.events for stretch in log.stretches if stretch.first_ns >= onset_ns)
        if log.events
        else 0
        for route, log in routes.items()
    }
    witnesses = [stretch for route, log in routes.items() if counts[route] for stretch in log.stretches]
    # If no lossy route has been seen to work, the fault may be older.
    # A shared counter has no route until it first loses, so its lack of a past says nothing.
    # Nor does a slowed fleet's, where clean rows are mostly not kept.
    may_be_older = (
        not lossy[0].ends_at_loss
        and min(stretch.first_ns for stretch in witnesses) >= onset_ns
        and not any(log.is_shared for route, log in routes.items() if counts[route])
    )
    start_ns = onset_ns - _UNSEEN_ONSET_NS if may_be_older else min(map(_losing_by_ns, lossy)) + _SLACK_NS

    def delivered(stretches: list[Stretch], end_ns: float) -> float:
        return sum(
            [
                s.delivered if s.events and s.first_ns >= onset_ns else s.delivered_between(start_ns, end_ns)
                for s in stretches
            ]
        )

    events = sum(counts.values())
    during = events + delivered(witnesses, last_ns)
    after = sum(
        stretch.delivered for stretch in witnesses if stretch.first_ns >= last_ns and not stretch.events
    )
    end_ns = last_ns - _SLACK_NS if after * events >= CLEARING_EXPECTED_LOSSES * during else math.inf
    trials = {route: counts[route] + delivered(log.stretches, end_ns) for route, log in routes.items()}
    early = {
        route: [s for s in log.stretches if s.events and onset_ns <= s.first_ns < start_ns]
        for route, log in routes.items()
        if counts[route]
    }
    early_trials = {route: sum(s.delivered for s in stretches) for route, stretches in early.items()}
    early_events = {route: sum(s.events for s in stretches) for route, stretches in early.items()}
    return Spell(counts, trials, early_trials, early_events)


def _losing_by_ns(stretch: Stretch) -> float:
    """The first of its losses has all but surely happened by then."""
    if stretch.ends_at_loss:
        return stretch.last_ns
    return stretch.first_ns + (stretch.last_ns - stretch.first_ns) * min(1.0, 5 / stretch.events)


def _poisson_surprise(events: float, expected: float) -> float:
    """The log-likelihood ratio of the observed rate against the expected one."""
    return expected - events + (events * math.log(events / expected) if events else 0.0)


def _has_cleaner_part(spell: Spell, routes: Mapping[Path, RouteLog]) -> bool:
    """A lossy link drops on every route across it.

    Without this test, two bad spines would be blamed on the one healthy link that their routes share.
    """
    rate = spell.rate
    parts: defaultdict[Link, list[float]] = defaultdict(lambda: [0, 0])
    for route, log in routes.items():
        # Few of a shared counter's packets may have crossed the link, so its low rate clears nothing.
        for other in () if log.is_shared else route:
            parts[other][0] += spell.events[route]
            parts[other][1] += spell.trials[route] - spell.early_trials.get(route, 0)
    threshold = _CLEARING_SCORE + math.log(len(parts) or 1)  # many looks need a stricter test
    return any(
        _UNEVEN * events < rate * tried and _poisson_surprise(events, rate * tried) > threshold
        for events, tried in parts.values()
    )
