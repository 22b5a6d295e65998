"""Keeps the cases of loss that no queue explains."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from hopsteer_controller.diagnosis import wording
from hopsteer_controller.diagnosis.cases import Case, Casebook
from hopsteer_controller.diagnosis.likelihood import Blame, is_borne_out, locate_loss
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.loss_evidence import LossEvidence
from hopsteer_controller.diagnosis.overflow import Overflows
from hopsteer_controller.diagnosis.period import Delivery
from hopsteer_proto.plans import CLEARING_EXPECTED_LOSSES, packets_before_trial
from hopsteer_proto.records import Cause
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link

# Agents stop probing a link once they would try it, so the planner must be ready before they are.
_TRIAL_LEAD_SHARE = 0.7
# A located link is tried only once a clean run has made its repair likely.
_TRIAL_EXPECTED_LOSSES = 4
# Reports can be this late, and a loss must still find the clean packets of its time.
_CLEAN_MEMORY_NS = 5 * SECOND_NS
# A queue can fill, cost this many NAKs and empty again between two samples.
_BURST_NAKS = 20
# The first report of a loss also counts the sound packets before it, and those can be most of all seen.
_EVENTS_FOR_A_RATE, _DILUTED_FACTOR = 10, 1.5
# No setting of `isolation.min_confidence` is this low.
_UNCONFIRMED_CONFIDENCE = 0.49


@dataclass(slots=True, eq=False)
class _Watch:
    case: Case
    # A low estimate, since a few losses give the rate only roughly.
    least_ratio: float
    clean_run: dict[Link, int] = field(default_factory=dict)
    failed_trials: int = 0

    @property
    def _shortest_run(self) -> int:
        return min(self.clean_run.get(suspect, 0) for suspect in self.case.suspects)

    @property
    def is_repaired(self) -> bool:
        return self._shortest_run * self.least_ratio >= CLEARING_EXPECTED_LOSSES * (1 + self.case.relapses)

    @property
    def is_on_trial(self) -> bool:
        if self.case.is_located and self._shortest_run * self.least_ratio < _TRIAL_EXPECTED_LOSSES:
            return False
        return self._shortest_run >= _TRIAL_LEAD_SHARE * packets_before_trial(self.failed_trials)


class SilentLossTracker:
    """Evidence lasts for `remember_ns`, or for ever with `None`.

    A case outlives its evidence: when every QP has left a bad link its samples stop, and that
    is no repair. Only packets that cross it unharmed end the case.
    """

    def __init__(
        self, links: LinkTable, casebook: Casebook, *, remember_ns: int | None, lossless: bool
    ) -> None:
        self._lossless = lossless
        self.evidence = LossEvidence()
        self._overflows = Overflows()
        self._links = links
        self._casebook = casebook
        self._remember_ns = remember_ns
        self._watches: list[_Watch] = []
        self._unjudged_ns: int | None = None
        self._restored: set[int] = set()

    def add(self, deliveries: Sequence[Delivery], congested: set[Link], now_ns: int) -> Iterator[None]:
        for delivery, full in self._overflows.sift(deliveries, congested, now_ns):
            self.evidence.add(delivery, full, now_ns, is_slowed=self._links.columns.pace_ns > 0)
        if self._remember_ns is None:
            self._unjudged_ns = now_ns
            return
        yield
        self.evidence.forget(before_ns=now_ns - self._remember_ns, clean_before_ns=now_ns - _CLEAN_MEMORY_NS)
        yield
        yield from self._judge(now_ns, evidence_since_ns=now_ns - self._remember_ns)
        self._clear_repaired(deliveries)

    def restore(self, case: Case) -> None:
        # With no evidence behind it, it must not be taken as refuted.
        self._watches.append(
            _Watch(case, _least_ratio(case.loss_ratio or 1e-4, max(case.lost, 1)), failed_trials=1)
        )
        self._restored.add(case.id)

    def open_cases(self) -> list[Case]:
        if self._unjudged_ns is not None:
            for _ in self._judge(self._unjudged_ns, evidence_since_ns=0):
                pass
        return [watch.case for watch in self._watches]

    def distrusted(self) -> list[Case]:
        """The open cases, but for those whose links have been so clean that traffic may try them."""
        return [watch.case for watch in self._watches if not watch.is_on_trial]

    def _judge(self, now_ns: int, *, evidence_since_ns: int) -> Iterator[None]:
        self._unjudged_ns = None
        blames = yield from locate_loss(self.evidence.routes)
        earlier, by_suspect = dict.fromkeys(self._watches), self._by_suspect()
        self._watches = []
        for blame in blames:
            if self._may_be_overflow(blame):
                continue
            watch = self._watch(blame)
            related = (known for link in watch.case.suspects for known in by_suspect.get(link, ()))
            if known := next((known for known in related if known in earlier), None):
                del earlier[known]
                watch = self._joined(
                    known, watch, is_fading=self._outlives_evidence(known, evidence_since_ns)
                )
            else:
                self._casebook.open(watch.case, now_ns)
            self._watches.append(watch)
        # The rest have either been refuted by the same evidence, and go, or outlived it, and stay.
        self._watches += [known for known in earlier if self._outlives_evidence(known, evidence_since_ns)]

    def _may_be_overflow(self, blame: Blame) -> bool:
        logs = [self.evidence.routes[route] for route, events in blame.spell.events.items() if events]
        is_brief = all(log.from_naks for log in logs) and sum(blame.spell.events.values()) < _BURST_NAKS
        return (is_brief and not self._lossless) or any(blame.suspects & log.congested for log in logs)

    def _outlives_evidence(self, watch: _Watch, evidence_since_ns: int) -> bool:
        return watch.case.first_ns < evidence_since_ns or watch.case.id in self._restored

    @staticmethod
    def _joined(known: _Watch, fresh: _Watch, *, is_fading: bool) -> _Watch:
        old, new = known.case, fresh.case
        # Fading evidence must not blur a sharper answer.
        if (
            is_fading
            and not set(new.suspects) < set(old.suspects)
            and (new.last_ns <= old.last_ns or set(new.suspects) > set(old.suspects))
        ):
            old.last_ns = max(old.last_ns, new.last_ns)
            old.note_hit(new.queue_pairs)
            return known
        new.id, new.relapses = old.id, old.relapses
        if is_fading or old.relapses:
            new.first_ns = min(new.first_ns, old.first_ns)
            new.note_hit(old.queue_pairs)
        fresh.clean_run, fresh.failed_trials = known.clean_run, known.failed_trials
        return fresh

    def _by_suspect(self) -> dict[Link, list[_Watch]]:
        by_suspect: dict[Link, list[_Watch]] = {}
        for watch in self._watches:
            for suspect in watch.case.suspects:
                by_suspect.setdefault(suspect, []).append(watch)
        return by_suspect

    def _clear_repaired(self, deliveries: Sequence[Delivery]) -> None:
        by_suspect = self._by_suspect()
        on_trial = [watch for watch in self._watches if watch.is_on_trial]
        crossings = [
            (d, crossed) for d in deliveries if by_suspect and (crossed := by_suspect.keys() & d.links)
        ]
        for delivery, crossed in sorted(crossings, key=lambda crossing: crossing[0].last_ns):
            watches = [(link, watch) for link in crossed for watch in by_suspect[link]]
            # Loss on a route across two cases may be the other's.
            if delivery.is_shared or (delivery.lost > 0 and len({watch for _, watch in watches}) > 1):
                continue
            for link, watch in watches:
                if delivery.lost > 0:
                    watch.clean_run[link] = 0
                elif delivery.first_ns >= watch.case.last_ns:
                    watch.clean_run[link] = watch.clean_run.get(link, 0) + delivery.delivered
        for watch in on_trial:
            watch.failed_trials += not watch.is_on_trial
        if repaired := [watch.case for watch in self._watches if watch.is_repaired]:
            self._watches = [watch for watch in self._watches if not watch.is_repaired]
            self.evidence.discard_crossing([link for case in repaired for link in case.suspects])
            for case in repaired:
                self._restored.discard(case.id)
                self._casebook.close(case)

    def _watch(self, blame: Blame) -> _Watch:
        logs = {route: self.evidence.routes[route] for route, events in blame.spell.events.items() if events}
        stretches = [stretch for log in logs.values() for stretch in log.stretches if stretch.events]
        lost, events = sum(stretch.lost for stretch in stretches), sum(blame.spell.events.values())
        sent = lost - events + round(sum(blame.spell.trials.values()))
        # A shared counter's packets did not all cross the link, so routes of their own give the better rate.
        own = [route for route in blame.spell.events if not self.evidence.routes[route].is_shared]
        own_events = sum(blame.spell.events[route] for route in own)
        is_shared = len(own) < len(blame.spell.events)
        ratio = (
            own_events / sum(blame.spell.trials[r] for r in own)
            if is_shared and own_events >= 3
            else lost / sent
        )
        later_events, later_trials = blame.spell.after_first_reports(own)
        is_diluted = (
            self._remember_ns is not None
            and later_events >= _EVENTS_FOR_A_RATE
            and later_events > _DILUTED_FACTOR * ratio * later_trials
        )
        if is_diluted:
            ratio, events = later_events / later_trials, later_events
        suspects = tuple(
            {link: None for route in sorted(logs, key=str) for link in route if link in blame.suspects}
        )
        is_unconfirmed = bool(self._links.cut_off_nic(suspects)) and not is_borne_out(
            blame, self.evidence.routes
        )
        case = Case(
            cause=Cause.SILENT_LOSS,
            suspects=suspects,
            first_ns=min(stretch.first_ns for stretch in stretches),
            last_ns=max(stretch.last_ns for stretch in stretches),
            lost=lost,
            loss_ratio=ratio,
            confidence=min(blame.confidence, _UNCONFIRMED_CONFIDENCE if is_unconfirmed else 1.0),
            is_unconfirmed=is_unconfirmed,
            is_located=len(suspects) == 1,
            description=wording.silent_loss(
                list(map(self._links.name, suspects)),
                lost=lost,
                sent=None if is_diluted or any(log.from_naks for log in logs.values()) else sent,
                ratio=ratio,
                queues_unseen=any(log.queues_unseen for log in logs.values()),
            )
            + wording.UNCONFIRMED * is_unconfirmed,
        )
        case.note_hit(sorted(qp for log in logs.values() for qp in log.queue_pairs))
        return _Watch(case, _least_ratio(ratio, events))


def _least_ratio(ratio: float, events: int) -> float:
    return ratio / (1 + 1.5 / math.sqrt(events))
