"""Keeps the evidence of loss that no queue explains, and the findings that it leads to."""

from collections import deque
from dataclasses import dataclass, field, replace

from hopsteer_controller.diagnosis import wording
from hopsteer_controller.diagnosis.likelihood import (
    Blame,
    Route,
    Suspect,
    delivered_during_the_fault,
    locate_loss,
    suspects_on,
)
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.period import PathLoss
from hopsteer_proto.plans import CLEARING_EXPECTED_LOSSES, packets_before_trial
from hopsteer_proto.records import MAX_LISTED_QUEUE_PAIRS, Cause, Finding
from hopsteer_telemetry import Link

MAX_ROUTES = 500_000
_MAX_ENDED = 1000
# Agents stop probing a link once they would try it, so the planner must be ready before they are.
_TRIAL_LEAD_SHARE = 0.7


@dataclass(slots=True, eq=False)
class _Incident:
    suspects: frozenset[Suspect]
    finding: Finding
    loss_ratio: float
    clean_run: dict[Suspect, int] = field(default_factory=dict)
    failed_trials: int = 0

    @property
    def _shortest_run(self) -> int:
        return min(self.clean_run.get(suspect, 0) for suspect in self.suspects)

    @property
    def is_repaired(self) -> bool:
        return self._shortest_run * self.loss_ratio >= CLEARING_EXPECTED_LOSSES

    @property
    def is_on_trial(self) -> bool:
        return self._shortest_run >= _TRIAL_LEAD_SHARE * packets_before_trial(self.failed_trials)


class SilentLossTracker:
    """Evidence lasts for `remember_ns`, or for ever with `None`.

    A finding outlives its evidence: when every QP has left a bad link its samples stop, and that
    is no repair. Only packets that cross it unharmed end the finding.
    """

    def __init__(self, links: LinkTable, *, remember_ns: int | None) -> None:
        self.shed = 0
        self._links = links
        self._remember_ns = remember_ns
        self._evidence: dict[Route, PathLoss] = {}
        self._history: deque[tuple[int, dict[Route, PathLoss]]] = deque()
        self._incidents: list[_Incident] = []
        self._ended: deque[Finding] = deque(maxlen=_MAX_ENDED)
        self._unjudged = False

    def add(self, paths: dict[Route, PathLoss], now_ns: int) -> None:
        kept = {route: loss for route, loss in paths.items() if self._remember(route, loss)}
        self._unjudged = True
        if self._remember_ns is None:
            return
        self._history.append((now_ns, kept))
        while self._history[0][0] < now_ns - self._remember_ns:
            self._forget(self._history.popleft()[1])
        self._judge(evidence_since_ns=now_ns - self._remember_ns)
        self._clear_repaired(paths)

    def findings(self) -> list[Finding]:
        if self._unjudged:
            self._judge(evidence_since_ns=0)
        return [*(incident.finding for incident in self._incidents), *self._ended]

    def links_to_avoid(self) -> list[Link]:
        return [link for known in self._incidents if not known.is_on_trial for link in known.finding.links]

    def _remember(self, route: Route, loss: PathLoss) -> bool:
        if route not in self._evidence and len(self._evidence) >= MAX_ROUTES:
            self.shed += 1
            return False
        total = self._evidence.setdefault(route, PathLoss(first_ns=loss.first_ns))
        total.last_ns = max(total.last_ns, loss.last_ns)
        if total.first_loss_ns is None:
            total.delivered_before = total.delivered
        total.delivered += loss.delivered
        total.delivered_after = 0 if loss.lost > 0 else total.delivered_after + loss.delivered
        total.lost += loss.lost
        total.gaps += loss.gaps
        if loss.first_loss_ns is not None:
            total.queue_pairs |= loss.queue_pairs
            total.from_naks |= loss.from_naks
            total.queues_unseen, total.congested = loss.queues_unseen, loss.congested
            total.first_loss_ns = loss.first_loss_ns if total.first_loss_ns is None else total.first_loss_ns
            total.last_loss_ns = loss.last_loss_ns
        return True

    def _forget(self, paths: dict[Route, PathLoss]) -> None:
        for route, loss in paths.items():
            total = self._evidence.pop(route, PathLoss())
            delivered, lost, gaps = (
                total.delivered - loss.delivered,
                total.lost - loss.lost,
                total.gaps - loss.gaps,
            )
            if gaps > 0:
                self._evidence[route] = replace(
                    total,
                    delivered=delivered,
                    lost=lost,
                    gaps=gaps,
                    first_ns=loss.last_ns,
                    delivered_before=max(0, total.delivered_before - loss.delivered),
                )
            elif delivered > 0 or lost:
                self._evidence[route] = PathLoss(
                    delivered, lost, first_ns=loss.last_ns, last_ns=total.last_ns
                )

    def _judge(self, *, evidence_since_ns: int) -> None:
        self._unjudged = False
        earlier, by_suspect = dict.fromkeys(self._incidents), self._incidents_by_suspect()
        self._incidents = []
        for blame in locate_loss(self._evidence):
            if any(blame.suspects & self._evidence[route].congested for route in blame.routes):
                continue
            incident = self._incident(blame)
            related = (known for s in sorted(blame.suspects, key=str) for known in by_suspect.get(s, ()))
            known = next((known for known in related if known in earlier), None)
            if known is not None:
                del earlier[known]
                if incident.finding.last_ns <= known.finding.last_ns and not blame.suspects < known.suspects:
                    incident = known  # fading evidence must not blur a sharper answer
                first_ns = min(incident.finding.first_ns, known.finding.first_ns)
                incident.finding = replace(incident.finding, first_ns=first_ns)
                incident.clean_run, incident.failed_trials = known.clean_run, known.failed_trials
            self._incidents.append(incident)
        # The rest have either been refuted by the same evidence, and go, or outlived it, and stay.
        self._incidents += [known for known in earlier if known.finding.first_ns < evidence_since_ns]

    def _incidents_by_suspect(self) -> dict[Suspect, list[_Incident]]:
        by_suspect: dict[Suspect, list[_Incident]] = {}
        for incident in self._incidents:
            for suspect in incident.suspects:
                by_suspect.setdefault(suspect, []).append(incident)
        return by_suspect

    def _clear_repaired(self, paths: dict[Route, PathLoss]) -> None:
        by_suspect = self._incidents_by_suspect()
        crossings = [
            (s, loss) for route, loss in paths.items() for s in by_suspect.keys() & suspects_on(route)
        ]
        on_trial = [incident for incident in self._incidents if incident.is_on_trial]
        for suspect, loss in sorted(crossings, key=lambda crossing: crossing[1].lost > 0):
            for incident in by_suspect[suspect]:
                run = incident.clean_run.get(suspect, 0) + loss.delivered
                incident.clean_run[suspect] = 0 if loss.lost > 0 else run
        for incident in on_trial:
            incident.failed_trials += not incident.is_on_trial
        if repaired := [incident for incident in self._incidents if incident.is_repaired]:
            self._incidents = [incident for incident in self._incidents if not incident.is_repaired]
            self._ended += [replace(incident.finding, active=False) for incident in repaired]
            self._discard_evidence(frozenset().union(*(incident.suspects for incident in repaired)))

    def _discard_evidence(self, suspects: frozenset[Suspect]) -> None:
        for route in [route for route in self._evidence if not suspects.isdisjoint(suspects_on(route))]:
            del self._evidence[route]
            for _, paths in self._history:
                paths.pop(route, None)

    def _incident(self, blame: Blame) -> _Incident:
        losses = [self._evidence[route] for route in blame.routes]
        lost = sum(max(0, loss.lost) for loss in losses)
        sent = lost + round(sum(delivered_during_the_fault(losses)))
        in_path_order = dict.fromkeys(link for route in sorted(blame.routes, key=str) for link in route[1])
        links = tuple(link for link in in_path_order if link in blame.suspects)
        links += tuple(s for s in blame.suspects if isinstance(s, Link) and s not in links)
        host_links = tuple(sorted(suspect for suspect in blame.suspects if isinstance(suspect, str)))
        queue_pairs = sorted({qp for loss in losses for qp in loss.queue_pairs})
        names = [*map(self._links.name, host_links), *map(self._links.name, links)]
        finding = Finding(
            cause=Cause.SILENT_LOSS,
            links=links,
            host_links=host_links,
            queue_pairs=tuple(queue_pairs[:MAX_LISTED_QUEUE_PAIRS]),
            queue_pair_count=len(queue_pairs),
            lost=lost,
            first_ns=min(loss.first_loss_ns for loss in losses if loss.first_loss_ns is not None),
            last_ns=max(loss.last_loss_ns for loss in losses),
            active=True,
            description=wording.silent_loss(
                names,
                lost=lost,
                sent=None if any(loss.from_naks for loss in losses) else sent,
                queues_unseen=any(loss.queues_unseen for loss in losses),
            ),
        )
        return _Incident(blame.suspects, finding, lost / sent)
