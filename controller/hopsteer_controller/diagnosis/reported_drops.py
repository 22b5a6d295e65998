"""Keeps the cases of drops that a switch has reported, and that were not for want of buffer."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from hopsteer_controller.diagnosis import wording
from hopsteer_controller.diagnosis.cases import MAX_QUEUE_PAIRS, Case, Casebook, Pair, count_reason
from hopsteer_controller.diagnosis.link_table import LinkTable
from hopsteer_controller.diagnosis.period import Period
from hopsteer_controller.diagnosis.single_hops import Switch, switch_of, way_out
from hopsteer_proto.records import Cause
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import DropKind, DropReport, Link

_MAX_CASES = 4096
_MAX_SUSPECTS = 16
# Hosts and switches tell of the same loss at most this far apart.
_APART_NS = 10 * SECOND_NS


@dataclass(slots=True)
class _Spell:
    case: Case
    switch: Switch
    heard_ns: int
    reasons: Counter[str] = field(default_factory=Counter)
    pairs: set[Pair] = field(default_factory=set)


class ReportedDropTracker:
    """One case for each switch and kind of reason. It ends `remember_ns` after the last report.

    Hosts see the same drops as loss, and that inquiry goes on, since it keeps traffic off the path and
    watches for the repair. Its case is only hidden behind the switch's, which stays open for as long.
    """

    def __init__(self, links: LinkTable, casebook: Casebook, *, remember_ns: int | None) -> None:
        self.shed = 0
        self._links, self._casebook, self._remember_ns = links, casebook, remember_ns
        self._spells: dict[tuple[object, ...], _Spell] = {}
        self._restored: list[tuple[Case, int]] = []
        self._hidden: LruTable[int, int] = LruTable(_MAX_CASES)

    def open_cases(self) -> list[Case]:
        return [*(spell.case for spell in self._spells.values()), *(case for case, _ in self._restored)]

    def restore(self, case: Case, now_ns: int) -> None:
        case.is_dead = False  # even where every packet was lost, the cable is sound
        self._restored.append((case, now_ns))

    def add(self, drops: Iterable[DropReport], period: Period, now_ns: int) -> None:
        for drop in drops:
            link = self._link_of(drop, period)
            if drop.qp is None or link is None:
                continue
            key = (switch_of(drop), drop.kind, link if drop.kind is DropKind.CORRUPT else None)
            if key not in self._spells and len(self._spells) >= _MAX_CASES:
                self.shed += 1
                continue
            if key not in self._spells:
                self._spells[key] = _Spell(self._opened(drop, link, now_ns), switch_of(drop), now_ns)
            spell = self._spells[key]
            case, spell.heard_ns = spell.case, now_ns
            case.last_ns, case.lost = max(case.last_ns, drop.last_ns), case.lost + drop.packets
            case.note_hit([drop.qp])
            count_reason(spell.reasons, drop)
            if link not in case.suspects and len(case.suspects) < _MAX_SUSPECTS:
                case.suspects += (link,)
            if len(spell.pairs) < MAX_QUEUE_PAIRS:
                spell.pairs.add(drop.qp[:2])
        for spell in self._spells.values():
            if spell.heard_ns == now_ns:
                self._describe(spell)

    def close_quiet(self, inferred: Iterable[Case], now_ns: int) -> None:
        if self._remember_ns is None or not (self._spells or self._restored):
            return
        inferred = list(inferred)
        self.unexplained(inferred)
        held = {self._hidden.get(case.id) for case in inferred}
        for key, spell in list(self._spells.items()):
            if now_ns - spell.heard_ns > self._remember_ns and spell.case.id not in held:
                self._casebook.close(self._spells.pop(key).case)
        while self._restored and now_ns - self._restored[0][1] > self._remember_ns:
            self._casebook.close(self._restored.pop(0)[0])

    def unexplained(self, inferred: Iterable[Case]) -> list[Case]:
        """Leaves out the cases of loss that a switch has owned up to."""
        cases = list(inferred)
        for case in cases if self._spells else ():
            if not case.active or case.cause is not Cause.SILENT_LOSS or case.drop_kind:
                continue
            self._hidden.pop(case.id, None)
            if spell := next((s for s in self._spells.values() if self._explains(s, case)), None):
                self._hidden.touch(case.id, int)
                self._hidden[case.id] = spell.case.id
                spell.case.loss_ratio = case.loss_ratio
                spell.case.spares_host = spell.case.drop_kind != DropKind.CORRUPT or case.is_unconfirmed
        return [case for case in cases if case.id not in self._hidden]

    def _explains(self, spell: _Spell, loss: Case) -> bool:
        ways = (way for link in loss.suspects for way in (link, self._links.reverse(link)) if way)
        return (
            spell.case.first_ns - _APART_NS <= loss.first_ns
            and loss.last_ns <= spell.case.last_ns + _APART_NS
            and any(way.switch_id == spell.switch for way in ways)
            and 2 * len(spell.pairs.intersection(loss.pairs)) >= len(loss.pairs) > 0
        )

    def _link_of(self, drop: DropReport, period: Period) -> Link | None:
        """A corrupt frame was spoiled on its way in."""
        if drop.kind is DropKind.CORRUPT and drop.switch_id is not None and drop.ingress_port is not None:
            way_in = self._links.reverse(Link(drop.switch_id, drop.ingress_port))
            return way_in or Link(
                None, None, f"the link into switch {drop.switch_id} port {drop.ingress_port}"
            )
        return way_out(drop, period)

    def _opened(self, drop: DropReport, link: Link, now_ns: int) -> Case:
        for index, (case, _) in enumerate(self._restored):
            if case.drop_kind == drop.kind and link in case.suspects:
                return self._restored.pop(index)[0]
        case = Case(
            cause=Cause.SILENT_LOSS,
            suspects=(link,),
            first_ns=drop.first_ns,
            last_ns=drop.last_ns,
            drop_kind=drop.kind.value,
            spares_host=True,
        )
        return self._casebook.open(case, now_ns)

    def _describe(self, spell: _Spell) -> None:
        case, switch = spell.case, spell.switch
        case.drop_reasons = tuple(reason for reason, _ in spell.reasons.most_common())
        case.description = wording.reported_drops(
            case,
            list(map(self._links.name, case.suspects)),
            switch=self._links.switch_name(switch) if isinstance(switch, int) else f"switch {switch}",
        )
