"""Every cable that telemetry has crossed, and still stands by. It does no I/O.

An idle cable sends no telemetry, so only months of silence remove one. Otherwise it goes when another takes
one of its ends: the newcomer must last, while the old one is seen no more.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from hopsteer_controller.cabling.cables import CONFIRMING_NS, CONFIRMING_PERIODS, Cable, End
from hopsteer_controller.cabling.ledger import Crossings, Inventory, Ledger
from hopsteer_controller.diagnosis.link_load import Ends, LinkLoad
from hopsteer_controller.diagnosis.link_table import MAX_LINKS, SLACK_NS
from hopsteer_controller.slices import Steps, batches
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Link
from hopsteer_topology.fabric import MAX_GBPS, MIN_GBPS, UNKNOWN_ID_BASE

MAX_CABLES = MAX_LINKS // 2

_NEWCOMER_LAPSES_NS = 120 * SECOND_NS
_CONTESTED_FOR_NS = 3600 * SECOND_NS
_FORGOTTEN_AFTER_NS = 90 * 86_400 * SECOND_NS
# So that one burst of nonsense cannot fill the survey for months.
_FORGOTTEN_WHEN_FULL_NS = 3600 * SECOND_NS
# Pods come and go on a NIC, each with an address of its own.
_MAX_ON_ONE_END = 32
_MAX_SWEPT_FROM_LEDGER = 1024


class Survey:
    """`revision` changes with the cables. `shed` counts the sightings that found no room.

    They are in `cables`, but for those that `add_columns` has filed in the ledger.
    """

    def __init__(self, owner_of: Callable[[str], str | None], *, capacity: int = MAX_CABLES) -> None:
        self.cables: dict[tuple[End, End], Cable] = {}
        self.revision = self.shed = 0
        self._owner_of, self._capacity = owner_of, capacity
        self._newcomers: dict[tuple[End, End], Cable] = {}
        # The cable that a link's ends spell, and which of its ends feeds that link.
        self._spelt: dict[Ends, tuple[Cable, int]] = {}
        self._on_end: dict[End, list[Cable]] = {}
        self._swept_ns = self._swept_shed = 0
        self._ledger = Ledger()

    @property
    def cable_count(self) -> int:
        return len(self.cables) + self._ledger.cable_count

    @property
    def has_filed(self) -> bool:
        return self._ledger.cable_count > 0

    def inventory(self) -> Inventory:
        return Inventory(list(self.cables.values()), self._ledger.copy())

    def restore(self, inventory: Inventory) -> None:
        self._ledger = inventory.ledger
        self.revision += 1
        for cable in inventory.loose:
            self._stand(cable)

    def restore_filed(self, cables: Sequence[Cable]) -> None:
        """It may be called for one part of them after another."""
        self._unfile(self._ledger.take_at([cable.ends for cable in cables]))
        for cable in cables:
            self._stand(cable)
        self.file(cables)

    def live(self, cables: Iterable[Cable]) -> dict[tuple[End, End], Cable]:
        """The survey's own in place of these copies, so that their times stay up to date."""
        wanted = [cable.ends for cable in cables]
        self._unfile(self._ledger.take_at(wanted))
        return {ends: self.cables[ends] for ends in wanted if ends in self.cables}

    def add(self, loads: Mapping[Link, LinkLoad], now_ns: int) -> None:
        self._sweep(now_ns)
        self._see(((load.ends, load.last_ns, load.speed_bps) for load in loads.values() if load.ends), now_ns)

    def add_columns(self, crossings: Crossings, now_ns: int) -> Steps[None]:
        """Takes some of one period's links. Only cables with rivals, or loose ones, become objects."""
        self._sweep(now_ns)
        unfiled, has_changed = self._ledger.note(crossings)
        self.revision += has_changed
        if len(unfiled):
            yield
            for sightings in batches(self._file_new(crossings.only(unfiled)).sightings()):
                yield
                self._add_loose(sightings, now_ns)

    def _file_new(self, crossings: Crossings) -> Crossings:
        """Returns those that need judging."""
        room = self._capacity - self.cable_count - len(self._newcomers)
        if len(crossings.last_ns) > room or self._ledger.device_count >= 2 * self._capacity:
            return crossings
        is_loose = np.array([self._meets_loose(ends) for ends, _, _ in crossings.sightings()])
        if is_loose.all():
            return crossings
        new, count = np.flatnonzero(~is_loose), self._ledger.cable_count
        rivals = new[self._ledger.put_lone(crossings.only(new))]
        self.revision += self._ledger.cable_count > count
        return crossings.only(np.union1d(np.flatnonzero(is_loose), rivals))

    def _meets_loose(self, spelling: Ends) -> bool:
        near, far = spelling
        if near in self._on_end or far in self._on_end or spelling in self._spelt:
            return True
        if near[1] is not None and far[1] is not None:
            return (far, near) in self._spelt
        ends = _ends_of(spelling)
        return any(way in self.cables or way in self._newcomers for way in (ends, ends[::-1]))

    def _add_loose(self, sightings: Sequence[tuple[Ends, int, int | None]], now_ns: int) -> None:
        self._unfile(self._ledger.take_at([_ends_of(ends) for ends, _, _ in sightings]))
        new = [ends for ends, _, _ in sightings if ends not in self._spelt]
        self._see(sightings, now_ns)
        met = dict.fromkeys(self._spelt[ends][0] for ends in new if ends in self._spelt)
        self.file(cable for cable in met if not cable.was_filed)

    def file(self, cables: Iterable[Cable]) -> None:
        """Moves to the ledger those that have their ends to themselves."""
        if self._ledger.device_count >= 2 * self._capacity:
            return
        lone = [
            cable
            for cable in cables
            if cable.ends in self.cables
            and cable.contested_ns is None
            and all(rival is cable for rival in self._rivals(cable))
        ]
        revision = self.revision
        for cable in lone:
            self._drop(cable)
        self._ledger.put(lone)
        self.revision = revision

    def _unfile(self, cables: Iterable[Cable]) -> None:
        revision = self.revision
        for cable in cables:
            cable.was_filed = True
            self._stand(cable)
        self.revision = revision

    def _see(self, sightings: Iterable[tuple[Ends, int, int | None]], now_ns: int) -> None:
        unconfirmed = []
        for ends, last_ns, speed_bps in sightings:
            if not (found := self._spelt.get(ends) or self._meet(ends, last_ns)):
                continue
            cable, side = found
            cable.last_ns = max(cable.last_ns, last_ns)
            if speed_bps != cable.speeds_bps[side] and _is_a_speed(speed_bps):
                cable.speeds_bps[side] = speed_bps
                self.revision += cable.ends in self.cables
            if cable.contested_ns is not None and cable.last_ns - cable.contested_ns > _CONTESTED_FOR_NS:
                cable.contested_ns, self.revision = None, self.revision + 1
            if not cable.is_confirmed and cable.counted_ns != now_ns:
                cable.periods, cable.counted_ns = cable.periods + 1, now_ns
                unconfirmed.append(cable)
        for cable in unconfirmed:
            if cable.periods >= CONFIRMING_PERIODS and cable.last_ns - cable.first_ns >= CONFIRMING_NS:
                self._confirm(cable)

    def _meet(self, spelling: Ends, time_ns: int) -> tuple[Cable, int] | None:
        near, far = _ends_of(spelling)
        if near.device == far.device or not (_is_sound(near) and _is_sound(far)):
            return None
        side = int(far.is_nic or (not near.is_nic and near > far))
        ends = (far, near) if side else (near, far)
        cable = self.cables.get(ends) or self._newcomers.get(ends)
        if len(self._spelt) >= 2 * self._capacity or (
            cable is None and self.cable_count + len(self._newcomers) >= self._capacity
        ):
            self.shed += 1
            return None
        if cable is None:
            cable = Cable(ends, time_ns, time_ns)
            if self._rivals(cable):
                self._newcomers[ends] = cable
            else:
                self._stand(cable)
        cable.spellings.append(spelling)
        self._spelt[spelling] = cable, side
        return cable, side

    def _confirm(self, cable: Cable) -> None:
        if cable.ends in self._newcomers and not self._admit(cable):
            cable.first_ns, cable.periods, cable.was_retried = cable.last_ns, 0, True
            return
        cable.is_confirmed = True
        self.revision += 1

    def _admit(self, newcomer: Cable) -> bool:
        """A NIC may have several cables, and a port several NICs, if they are twice seen in use together."""
        rivals = [rival for rival in self._rivals(newcomer) if not self._is_same_nic(rival, newcomer)]
        live = [rival for rival in rivals if _is_seen_during(rival, newcomer)]
        if live and not newcomer.was_retried:
            return False
        trunks = [rival for rival in live if not rival.ends[0].is_nic]
        for trunk in trunks:
            self.revision += trunk.contested_ns is None
            trunk.contested_ns = newcomer.last_ns
        if trunks or (live and not newcomer.ends[0].is_nic):
            return False
        for rival in rivals:
            # A NIC's other addresses have left with it.
            for other in [] if rival in live else [rival, *self._on_end.get(rival.ends[1], ())]:
                if not _is_seen_during(other, newcomer):
                    self._drop(other)
        self._stand(self._newcomers.pop(newcomer.ends))
        return True

    def _rivals(self, cable: Cable) -> list[Cable]:
        return [rival for end in cable.ends for rival in self._on_end.get(end, ())]

    def _is_same_nic(self, one: Cable, other: Cable) -> bool:
        """Two addresses on one port are taken for one NIC's, unless they are two agents'."""
        addresses = {end.device for end in (one.ends[0], other.ends[0]) if isinstance(end.device, str)}
        return len(addresses) == 2 and len({*map(self._owner_of, addresses)} - {None}) < 2

    def _stand(self, cable: Cable) -> None:
        for end in cable.ends:
            if end.is_nic or end.port is not None:
                if len(others := self._on_end.get(end, [])) >= _MAX_ON_ONE_END:
                    self._drop(min(others, key=self._worth))
                self._on_end.setdefault(end, []).append(cable)
        self.cables[cable.ends] = cable
        self.revision += 1

    def _worth(self, cable: Cable) -> tuple[bool, int]:
        return self._owner_of(str(cable.ends[0].device)) is not None, cable.last_ns

    def _drop(self, cable: Cable) -> None:
        while cable.spellings:
            del self._spelt[cable.spellings.pop()]
        if self._newcomers.pop(cable.ends, None) or not self.cables.pop(cable.ends, None):
            return
        self.revision += 1
        for end in cable.ends:
            if others := [other for other in self._on_end.pop(end, ()) if other is not cable]:
                self._on_end[end] = others

    def _sweep(self, now_ns: int) -> None:
        if now_ns - self._swept_ns < _NEWCOMER_LAPSES_NS // 2:
            return
        is_full, self._swept_ns, self._swept_shed = self.shed > self._swept_shed, now_ns, self.shed
        kept_ns = _FORGOTTEN_WHEN_FULL_NS if is_full else _FORGOTTEN_AFTER_NS
        self._unfile(self._ledger.take_idle(now_ns - kept_ns, _MAX_SWEPT_FROM_LEDGER))
        lapsed = [cable for cable in self._newcomers.values() if now_ns - cable.last_ns > _NEWCOMER_LAPSES_NS]
        lapsed += [cable for cable in self.cables.values() if now_ns - cable.last_ns > kept_ns]
        for cable in lapsed:
            # A host that has left the graph can get no job, and so would never come back to it.
            if cable.ends in self._newcomers or not cable.is_confirmed or not self._worth(cable)[0]:
                self._drop(cable)


def _ends_of(spelling: Ends) -> tuple[End, End]:
    near, far = End(*spelling[0]), End(*spelling[1])
    if (near.port is None or far.port is None) and not (near.is_nic or far.is_nic):
        return End(near.device), End(far.device)  # one port alone would not match the way back
    return near, far


def _is_seen_during(old: Cable, newcomer: Cable) -> bool:
    return old.last_ns > newcomer.first_ns + SLACK_NS


def _is_a_speed(bps: int | None) -> bool:
    return bps is not None and MIN_GBPS <= bps / 1e9 <= MAX_GBPS


def _is_sound(end: End) -> bool:
    """Whether a wire format could have carried it, and so whether a topology file can."""
    return isinstance(end.device, str) or (
        0 <= end.device < UNKNOWN_ID_BASE and 0 <= (end.port or 0) < 1 << 32
    )
