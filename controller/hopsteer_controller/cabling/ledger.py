"""Cables that have their ends to themselves, in columns. As objects, 200,000 would take 250 MB.

Each end has a row, in the order of a key made of its device and port. The ledger only keeps times and speeds
up to date: a cable that meets a rival is taken out, and the survey judges between them.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hopsteer_controller.cabling.cables import CONFIRMING_NS, CONFIRMING_PERIODS, Cable, End
from hopsteer_controller.diagnosis.link_load import Ends
from hopsteer_topology.fabric import MAX_GBPS, MIN_GBPS, Ints

NO_PORT = -1

# Below a key's device is its port plus one; or, for a switch with no ports, this flag and the far device.
_DEVICE_SHIFT, _PORTLESS = 34, 1 << 33
_STRANGER = -1
_CABLES_AT_ONCE = 4096
_ROW = np.dtype(
    [
        ("far_key", np.int64),
        ("first_ns", np.int64),
        ("last_ns", np.int64),
        ("speed_bps", np.int64),
        ("periods", np.int8),
        ("is_confirmed", np.bool_),
        ("side", np.int8),
    ]
)


class Crossings(NamedTuple):
    """Links in columns. `devices` and `ports` have a row for the near ends and one for the far.

    A device is a switch's ID, or `~n` for the nth of `addresses`. An unknown speed is 0.
    """

    devices: Ints
    ports: Ints
    last_ns: Ints
    speeds_bps: Ints
    addresses: Sequence[str]

    def named(self, devices: Ints) -> list[int | str]:
        return [device if device >= 0 else self.addresses[~device] for device in devices.tolist()]

    def only(self, at: Ints) -> "Crossings":
        columns = self.devices[:, at], self.ports[:, at], self.last_ns[at], self.speeds_bps[at]
        return Crossings(*columns, self.addresses)

    def sightings(self) -> list[tuple[Ends, int, int | None]]:
        near, far = (
            zip(self.named(devices), [None if p == NO_PORT else p for p in ports.tolist()], strict=True)
            for devices, ports in zip(self.devices, self.ports, strict=True)
        )
        ends = zip(near, far, strict=True)
        return list(zip(ends, self.last_ns.tolist(), self.speeds_bps.tolist(), strict=True))


class Ledger:
    def __init__(self) -> None:
        self._devices: list[int | str] = []
        self._numbers: dict[int | str, int] = {}
        self._keys: Ints = np.zeros(0, np.int64)
        self._rows = np.zeros(0, _ROW)

    @property
    def cable_count(self) -> int:
        return len(self._keys) // 2

    @property
    def device_count(self) -> int:
        return len(self._devices)

    def copy(self) -> "Ledger":
        twin = Ledger()
        twin._devices, twin._numbers = self._devices.copy(), self._numbers.copy()
        twin._keys, twin._rows = self._keys, _plain(self._rows).copy().view(_ROW)
        return twin

    def note(self, crossings: Crossings) -> tuple[Ints, bool]:
        """Returns the places of the links that it lacks, and whether a picture of the rest would change."""
        keys = _keys_in(crossings, lambda name: self._numbers.get(name, _STRANGER))
        at, is_known = self._find(keys[0])
        is_known[is_known] = self._rows["far_key"][at[is_known]] == keys[1, is_known]
        at, speeds_bps = at[is_known], crossings.speeds_bps[is_known]
        rows = self._rows[at]
        rows["last_ns"] = np.maximum(rows["last_ns"], crossings.last_ns[is_known])
        rows["periods"] = np.minimum(rows["periods"] + 1, CONFIRMING_PERIODS)
        is_stamped = _are_speeds(speeds_bps)
        is_faster_or_slower = is_stamped & (speeds_bps != rows["speed_bps"])
        has_lasted = (rows["periods"] == CONFIRMING_PERIODS) & (
            rows["last_ns"] - rows["first_ns"] >= CONFIRMING_NS
        )
        has_changed = (is_faster_or_slower | (has_lasted & ~rows["is_confirmed"])).any()
        rows["is_confirmed"] |= has_lasted
        self._rows[at] = rows
        # Apart, since several links may spell one cable, and only some of them stamp.
        self._rows["speed_bps"][at[is_stamped]] = speeds_bps[is_stamped]
        return np.flatnonzero(~is_known), bool(has_changed)

    def put_lone(self, crossings: Crossings) -> Ints:
        """Files the new cables whose ends no other has, here or among these. Returns the rest's places."""
        keys, (near, far) = _keys_in(crossings, self._number_for), crossings.devices
        # As in a Cable, a NIC's end comes first, or else the lower switch's.
        sides = ((far < 0) | (near > far)).astype(np.int64)
        firsts, seconds = np.where(sides, keys[::-1], keys)
        _, shown_by, cable_of = np.unique(
            _ranks(firsts) * len(sides) + _ranks(seconds), return_index=True, return_inverse=True
        )
        ends = np.array([firsts[shown_by], seconds[shown_by]])
        ranks = _ranks(ends.ravel())
        is_taken = (np.bincount(ranks)[ranks] > 1) | self._find(ends.ravel())[1]
        is_lone = ~is_taken.reshape(2, -1).any(axis=0) & (near != far)[shown_by]
        rows = np.zeros(ends.shape, _ROW)
        rows["first_ns"], rows["periods"] = crossings.last_ns[shown_by], 1
        np.maximum.at(rows["last_ns"][0], cable_of, crossings.last_ns)
        rows["last_ns"][1] = rows["last_ns"][0]
        stamped = _are_speeds(crossings.speeds_bps)
        rows["speed_bps"][sides[stamped], cable_of[stamped]] = crossings.speeds_bps[stamped]
        self._insert(ends[:, is_lone], rows[:, is_lone])
        return np.flatnonzero(~is_lone[cable_of])

    def put(self, cables: Sequence[Cable]) -> None:
        """No other cable may be on any of their ends."""
        if not cables:
            return
        for device in {end.device: None for cable in cables for end in cable.ends}:
            self._number_for(device)
        keys, rows = self._keys_at([cable.ends for cable in cables]), np.zeros((2, len(cables)), _ROW)
        for name in ("first_ns", "last_ns", "periods", "is_confirmed"):
            rows[name] = [getattr(cable, name) for cable in cables]
        rows["speed_bps"] = [[cable.speeds_bps[side] or 0 for cable in cables] for side in (0, 1)]
        self._insert(keys, rows)

    def _number_for(self, device: int | str) -> int:
        if (number := self._numbers.setdefault(device, len(self._devices))) == len(self._devices):
            self._devices.append(device)
        return number

    def _insert(self, keys: Ints, rows: NDArray[np.void]) -> None:
        """Both have a row for the cables' first ends and one for their second."""
        if not keys.size:
            return
        rows["far_key"], rows["side"] = keys[::-1], [[0], [1]]
        order = np.argsort(keys, axis=None)
        at = self._keys.searchsorted(keys.ravel()[order])
        self._keys = np.insert(self._keys, at, keys.ravel()[order])
        self._rows = np.insert(_plain(self._rows), at, _plain(rows.ravel()[order])).view(_ROW)

    def take_at(self, ends: Sequence[tuple[End, End]]) -> list[Cable]:
        """Removes the cables on any of these ends, and returns them."""
        if not (ends and self.cable_count):
            return []
        at, is_known = self._find(self._keys_at(ends).ravel())
        return self._take(at[is_known])

    def take_idle(self, before_ns: int, limit: int) -> list[Cable]:
        last_ns = self._rows["last_ns"]
        idle = np.flatnonzero(last_ns < before_ns)
        return self._take(idle[last_ns[self._far(idle)] < before_ns][:limit])

    def cables(self) -> Iterator[Cable]:
        nears = np.flatnonzero(self._rows["side"] == 0)
        for start in range(0, len(nears), _CABLES_AT_ONCE):
            yield from self._cables(nears[start : start + _CABLES_AT_ONCE])

    def _take(self, at: Ints) -> list[Cable]:
        if not len(at):
            return []
        at = np.union1d(at, self._far(at))
        cables = self._cables(at[self._rows["side"][at] == 0])
        self._keys, self._rows = np.delete(self._keys, at), np.delete(_plain(self._rows), at).view(_ROW)
        return cables

    def _cables(self, nears: Ints) -> list[Cable]:
        near, far = self._rows[nears], self._rows[self._far(nears)]
        columns = (
            np.maximum(near["last_ns"], far["last_ns"]),
            near["is_confirmed"] | far["is_confirmed"],
            *(near["first_ns"], near["speed_bps"], far["speed_bps"]),
        )
        ends = zip(self._ends(self._keys[nears]), self._ends(near["far_key"]), strict=True)
        return [
            Cable(both, first_ns, last_ns, is_confirmed, [near_bps or None, far_bps or None])
            for both, last_ns, is_confirmed, first_ns, near_bps, far_bps in zip(
                ends, *(column.tolist() for column in columns), strict=True
            )
        ]

    def _ends(self, keys: Ints) -> list[End]:
        numbers, ports = np.divmod(keys, 1 << _DEVICE_SHIFT)
        return [
            End(self._devices[number], port - 1 if 0 < port < _PORTLESS else None)
            for number, port in zip(numbers.tolist(), ports.tolist(), strict=True)
        ]

    def _far(self, at: Ints) -> Ints:
        return self._keys.searchsorted(self._rows["far_key"][at])

    def _find(self, keys: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        at = self._keys.searchsorted(keys)
        is_known = at < len(self._keys)
        is_known[is_known] = self._keys[at[is_known]] == keys[is_known]
        return at, is_known

    def _keys_at(self, ends: Sequence[tuple[End, End]]) -> Ints:
        number_of = self._numbers.get
        figures = [
            (number_of(device, _STRANGER), NO_PORT if port is None else port, isinstance(device, str))
            for both in ends
            for device, port in both
        ]
        numbers, ports, is_nic = np.array(figures, np.int64).reshape(-1, 2, 3).T
        return _keys_of(numbers, ports, is_nic > 0)


class Inventory(NamedTuple):
    """All of a survey's cables, at one time."""

    loose: list[Cable]
    ledger: Ledger

    @property
    def cable_count(self) -> int:
        return len(self.loose) + self.ledger.cable_count

    def cables(self) -> Iterator[Cable]:
        return chain(self.loose, self.ledger.cables())


def _ranks(values: Ints) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def _keys_in(crossings: Crossings, number_of: Callable[[int | str], int]) -> Ints:
    devices, inverse = np.unique(crossings.devices, return_inverse=True)
    numbers = np.array(list(map(number_of, crossings.named(devices))), np.int64)
    return _keys_of(numbers[inverse].reshape(2, -1), crossings.ports, crossings.devices < 0)


def _keys_of(numbers: Ints, ports: Ints, is_nic: NDArray[np.bool_]) -> Ints:
    """Each argument has a row for the near ends and one for the far. An unknown end's key is negative."""
    has_no_port = (ports == NO_PORT) & ~is_nic
    is_portless = has_no_port | (has_no_port[::-1] & ~is_nic)
    return np.asarray(numbers << _DEVICE_SHIFT | np.where(is_portless, _PORTLESS | numbers[::-1], ports + 1))


def _are_speeds(bps: Ints) -> NDArray[np.bool_]:
    return (bps >= MIN_GBPS * 1e9) & (bps <= MAX_GBPS * 1e9)


def _plain(rows: NDArray[np.void]) -> NDArray[np.void]:
    """Numpy copies rows many times faster if it cannot see their fields."""
    return rows.view(f"V{_ROW.itemsize}")
