"""A case is a finding while it is being worked on: it has its suspects as links, and all of its QPs."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import nsmallest

from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_proto.nic_links import nic_end, nic_link
from hopsteer_proto.records import MAX_LISTED_QUEUE_PAIRS, Cause, Finding
from hopsteer_runtime.units import SECOND_NS, count_of
from hopsteer_telemetry import PROBE_QP, DropReport, Link, QpKey

Pair = tuple[str, str]

_MAX_ENDED = 1000
MAX_QUEUE_PAIRS = 16_384
_MAX_PAIRS = 16
MAX_REASONS = 8
# A fault that returns this soon is the same incident, so that a flapping cable makes one.
_RELAPSE_WITHIN_NS = 300 * SECOND_NS


@dataclass(slots=True, eq=False, kw_only=True)
class Case:
    id: int = 0
    cause: Cause
    suspects: tuple[Link, ...]
    first_ns: int
    last_ns: int
    description: str = ""
    active: bool = True
    queue_pairs: set[QpKey] = field(default_factory=set)
    lost: int = 0
    loss_ratio: float | None = None
    speed_bps: float | None = None
    confidence: float = 1.0
    # Whether every suspect is at fault, and not merely one of them.
    is_located: bool = True
    # Whether it would cost a host its place, on evidence that probes have yet to bear out.
    is_unconfirmed: bool = False
    # Whether nothing crosses its links.
    is_dead: bool = False
    # Set if the suspects are the cables of one dead switch.
    switch_id: int | None = None
    # Set if a switch reported the drops itself.
    drop_kind: str | None = None
    drop_reasons: tuple[str, ...] = ()
    # Whether its links may be sound, so that no host is to be isolated for it.
    spares_host: bool = False
    relapses: int = 0
    # Addresses between which probes can cross the suspects.
    pairs: list[Pair] = field(default_factory=list)
    # Kept once it is over, since it can change no more.
    last_finding: Finding | None = None

    def note_hit(self, queue_pairs: Iterable[QpKey]) -> None:
        for qp in queue_pairs:
            if qp.dest_qp != PROBE_QP and len(self.queue_pairs) < MAX_QUEUE_PAIRS:
                self.queue_pairs.add(qp)
            if len(self.pairs) < _MAX_PAIRS and qp[:2] not in self.pairs:
                self.pairs.append(qp[:2])


def count_reason(reasons: Counter[str], drop: DropReport) -> None:
    reason = f"{drop.reason}: {drop.detail}" if drop.detail else drop.reason
    if reason in reasons or len(reasons) < MAX_REASONS:
        reasons[reason] += drop.packets


class Casebook:
    """Numbers the cases, and keeps those that have ended."""

    def __init__(self, links: LinkTable) -> None:
        self.ended: deque[Case] = deque(maxlen=_MAX_ENDED)
        self._links = links
        self._last_id = 0

    def new_id(self, now_ns: int) -> int:
        """Unix microseconds, so that no restart repeats one and JavaScript still holds it."""
        self._last_id = max(self._last_id + 1, now_ns // 1000)
        return self._last_id

    def open(self, case: Case, now_ns: int) -> Case:
        """Gives it a number: that of its earlier self, if this is a relapse."""
        for earlier in reversed(self.ended if case.is_located else ()):
            is_alike = earlier.cause is case.cause and earlier.drop_kind == case.drop_kind
            is_same = is_alike and set(earlier.suspects) == set(case.suspects)
            if is_same and case.first_ns - earlier.last_ns < _RELAPSE_WITHIN_NS:
                self.ended.remove(earlier)
                case.id, case.first_ns, case.relapses = earlier.id, earlier.first_ns, earlier.relapses + 1
                case.note_hit(earlier.queue_pairs)
                return case
        case.id = self.new_id(now_ns)
        return case

    def close(self, case: Case) -> None:
        case.active = False
        self.ended.append(case)

    def ended_since(self, time_ns: int) -> list[Case]:
        return [case for case in self.ended if case.last_ns >= time_ns]

    def finding(self, case: Case) -> Finding:
        if case.active or case.last_finding is None or case.last_finding.active:
            case.last_finding = self._finding(case)
        return case.last_finding

    def _finding(self, case: Case) -> Finding:
        from_nics = [link for link in case.suspects if nic_end(link)]
        links = [link for link in case.suspects if not nic_end(link)]
        returns = f" It has come back {count_of(case.relapses, 'time')}."
        may_cut_off = case.cause.is_fault and not case.spares_host
        return Finding(
            id=case.id,
            cause=case.cause,
            links=tuple(links),
            host_links=tuple(self._links.nic_on(link) or "" for link in from_nics),
            link_names=tuple(map(self._links.named, links + from_nics)) if self._links.names else (),
            queue_pairs=tuple(nsmallest(MAX_LISTED_QUEUE_PAIRS, case.queue_pairs)),
            queue_pair_count=len(case.queue_pairs),
            lost=case.lost,
            loss_ratio=case.loss_ratio,
            speed_bps=case.speed_bps,
            first_ns=case.first_ns,
            last_ns=case.last_ns,
            active=case.active,
            description=case.description + returns * bool(case.relapses),
            confidence=round(case.confidence, 3),
            cut_off_nic=self._links.cut_off_nic(case.suspects) if may_cut_off else None,
            drop_kind=case.drop_kind,
            drop_reasons=case.drop_reasons,
        )

    def restored(self, finding: Finding) -> Case:
        """The reverse of `finding`."""
        self._last_id = max(self._last_id, finding.id)
        from_nics = [
            self._links.links_from_nic(address) or [nic_link(address, None)] for address in finding.host_links
        ]
        case = Case(
            id=finding.id,
            cause=finding.cause,
            suspects=(*finding.links, *(link for links in from_nics for link in links)),
            first_ns=finding.first_ns,
            last_ns=finding.last_ns,
            description=finding.description.partition(" It has come back ")[0],
            lost=finding.lost,
            loss_ratio=finding.loss_ratio,
            speed_bps=finding.speed_bps,
            confidence=finding.confidence or 1.0,
            is_located=(finding.confidence or 1.0) > 0.9,
            is_dead=finding.cause in (Cause.LINK_DOWN, Cause.PFC_STORM) or finding.loss_ratio == 1,
            drop_kind=finding.drop_kind,
            drop_reasons=finding.drop_reasons,
            spares_host=bool(finding.drop_kind) and not finding.cut_off_nic,
        )
        case.note_hit(finding.queue_pairs)
        return case
