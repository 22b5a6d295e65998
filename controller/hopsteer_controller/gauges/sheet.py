"""Every link's figures for one interval, in columns. Once made it never changes, so threads may read it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import overload

import numpy as np

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.gauges import digest, sums
from hopsteer_controller.gauges.digest import GRADES, HEALTHS, ISOLATED, Digest, known, load_of
from hopsteer_controller.gauges.readings import Readings
from hopsteer_controller.gauges.register import NOWHERE, Register
from hopsteer_controller.history.shares import Job
from hopsteer_controller.slices import Steps
from hopsteer_proto.gauges import LinkFigures, Load
from hopsteer_proto.records import Health
from hopsteer_telemetry import Link
from hopsteer_topology.fabric import Floats, Ints

DIRECTIONS = ("down", "across", "up")
MAX_LISTED_JOBS = 16
NO_ROWS = np.zeros(0, np.int64)

_ROWS_PER_STEP = 8192
_SUMMED = {
    digest.TRAFFIC: sums.TRAFFIC,
    digest.QUEUE_PAIRS: sums.QUEUE_PAIRS,
    digest.QUEUE: sums.QUEUE,
    digest.DELAY: sums.DELAY,
    digest.LOSS: sums.LOSS,
}


class Sheet:
    """`blanks` are the fabric's links that have no row. Where a row is asked for, `~index` stands for one."""

    def __init__(self, register: Register) -> None:
        self._register, self.places, self.size = register, register.places, len(register.links)
        self.indexes = np.array(register.places.indexes, np.int64)
        self.healths, self.is_isolated = np.zeros(self.size, np.int8), np.zeros(self.size, np.int8)
        self.loads = np.empty((len(Load._fields), self.size))
        self.speeds_bps = np.zeros(0)
        self.blanks = self.order = self.ranks = NO_ROWS
        self.job_rows: dict[str, Ints] = {}
        self._jobs: list[str] = []
        # The numbers of the jobs on each row, one row after another, and where each row's begin.
        self._uses, self._first_uses = np.zeros(0, np.int16), np.zeros(self.size + 1, np.int32)

    def fill(
        self,
        interval: sums.Sums,
        diagnoser: Diagnoser,
        isolated: Sequence[Link],
        readings: Readings,
        now_ns: int,
    ) -> Steps[None]:
        loads = self.loads
        for figure, summed in _SUMMED.items():
            loads[figure] = interval.mean(summed)
            yield
        loads[digest.MAX_QUEUE] = interval.max_queue_bytes()
        self._lost = interval.lost_packets()
        self._path_loss = interval.mean(sums.PATH_LOSS)
        if interval.is_partial:
            yield from readings.take(loads, now_ns - diagnoser.unknown_after_ns)
            is_sent = readings.sent > 0
            loads[digest.LOSS, np.isnan(loads[digest.LOSS]) & is_sent & (readings.lost <= 0)] = 0
            self._path_loss[is_sent] = np.maximum(readings.lost[is_sent], 0) / readings.sent[is_sent]
        else:
            readings.miss()
        yield
        self.speeds_bps, at = np.array(self._register.stamped_bps), np.array(self._register.column_rows)
        self.healths[at != NOWHERE] = diagnoser.columns.healths()[at[at != NOWHERE]]
        self.is_isolated[self.rows_of(isolated)] = True
        if fabric := self.places.fabric:
            is_placed, is_blank = self.indexes != NOWHERE, np.ones(fabric.link_count, np.bool_)
            is_blank[self.indexes[is_placed]] = is_blank[self.places.covered] = False
            self.blanks = np.flatnonzero(is_blank)
            is_unstamped = is_placed & np.isnan(self.speeds_bps) & fabric.is_cabled
            self.speeds_bps[is_unstamped] = fabric.link_gbps[self.indexes[is_unstamped]] * 1e9
            yield
        traffic_bps = loads[digest.TRAFFIC]
        # QPs' rates are estimates, from spans that need not coincide, so their sum can pass the speed.
        loads[digest.TRAFFIC] = np.where(traffic_bps > self.speeds_bps, self.speeds_bps, traffic_bps)
        loads[digest.UTILISATION] = loads[digest.MAX_UTILISATION] = loads[digest.TRAFFIC] / self.speeds_bps
        for ratios in (loads[digest.LOSS], self._path_loss):
            np.minimum(ratios, 1, out=ratios)
        yield
        self.order = digest.worst_first(self.healths, self.is_isolated, loads)
        yield
        self.ranks = np.empty(self.size, np.int64)
        self.ranks[self.order] = np.arange(self.size)

    def add_jobs(self, jobs: Mapping[str, Job]) -> Steps[None]:
        for name, job in jobs.items():
            self.job_rows[name] = yield from self._register.rows_in(job.links)
            yield
        self._jobs = sorted(jobs)
        counts = np.zeros(self.size + 1, np.int32)
        for rows in self.job_rows.values():
            counts[rows + 1] += 1
            yield
        self._first_uses = np.cumsum(counts, dtype=np.int32)
        self._uses, free = np.empty(self._first_uses[-1], np.int16), self._first_uses.copy()
        for number, name in enumerate(self._jobs):
            rows = self.job_rows[name]
            self._uses[free[rows]] = number
            free[rows] += 1
            yield

    def rows_of(self, links: Sequence[Link]) -> Ints:
        """Those of the links that have one."""
        return np.array([row for row in map(self._register.row_of, links) if 0 <= row < self.size], np.int64)

    def digest(self, rows: Ints, groups: Ints, count: int) -> Digest:
        healths, ranks = np.zeros(count, np.int8), np.full(count, self.size)
        np.maximum.at(healths, groups, self.healths[rows])
        np.minimum.at(ranks, groups, self.ranks[rows])
        grades = np.where(self.is_isolated[rows], ISOLATED, self.healths[rows]).astype(np.int64)
        return Digest(
            healths=healths.astype(np.int64),
            tallies=np.bincount(grades * count + groups, minlength=len(GRADES) * count).reshape(
                len(GRADES), count
            ),
            loads=digest.combine(self.loads, rows, groups, count),
            worst=np.append(self.order, NOWHERE)[ranks],
        )

    def digest_in_steps(self, row_lists: Sequence[Ints]) -> Steps[Digest]:
        """Each list is a group."""
        parts, first, size = [], 0, 0
        for last, rows in enumerate(row_lists, 1):
            if (size := size + len(rows)) >= _ROWS_PER_STEP and last < len(row_lists):
                parts.append(self.digest(*joined(row_lists[first:last]), last - first))
                first, size = last, 0
                yield
        parts.append(self.digest(*joined(row_lists[first:]), len(row_lists) - first))
        return Digest(*(np.concatenate(each, axis=-1) for each in zip(*map(_arrays_of, parts), strict=True)))

    def levels(self, indexes: Ints) -> tuple[Ints, Ints]:
        """The tier of each of the fabric's links, and its place in `DIRECTIONS`."""
        fabric = self.places.fabric
        assert fabric
        near, far = fabric.tiers[fabric.link_sources[indexes]], fabric.tiers[fabric.link_targets[indexes]]
        return np.maximum(np.maximum(near, far), 0), np.sign(far - near) + 1

    def link_at(self, row: int) -> Link:
        return self._register.links[row] if row >= 0 else self.places.link_at(~row)

    def subject_at(self, row: int) -> str:
        return self.places.subject_of(self.link_at(row))

    def figures_at(self, row: int) -> LinkFigures:
        link, index, is_blank = self.link_at(row), int(self.indexes[row]) if row >= 0 else ~row, row < 0
        tier = direction = None
        if index != NOWHERE:
            tiers, directions = self.levels(np.array([index]))
            tier, direction = int(tiers[0]), DIRECTIONS[int(directions[0])]
        fabric = self.places.fabric
        first, last = (0, 0) if is_blank else self._first_uses[row : row + 2].tolist()
        load = Load() if is_blank else load_of(self.loads[:, row])
        return LinkFigures(
            link=link,
            name=self.places.name_of(link, index),
            subject=self.places.subject_of(link),
            tier=tier,
            direction=direction,
            health=Health.UNKNOWN if is_blank else HEALTHS[self.healths[row]],
            is_isolated=not is_blank and bool(self.is_isolated[row]),
            speed_bps=known(fabric.link_gbps[index] * 1e9 if fabric and is_blank else self.speeds_bps[row]),
            load=load,
            lost_packets=None if load.loss_ratio is None else int(self._lost[row]),
            path_loss_ratio=None if is_blank else known(self._path_loss[row]),
            jobs=tuple(self._jobs[use] for use in self._uses[first:last][:MAX_LISTED_JOBS].tolist()),
            job_count=last - first,
        )


def joined(row_lists: Sequence[Ints]) -> tuple[Ints, Ints]:
    """All the rows, and the list that each came from."""
    lengths = np.array(list(map(len, row_lists)), np.int64)
    return np.concatenate([NO_ROWS, *row_lists]), np.repeat(np.arange(len(row_lists)), lengths)


def grouped(groups: Ints, count: int) -> list[Ints]:
    """The reverse: the places of each group's items. Those of a negative group are left out."""
    # Numpy sorts numbers of 16 bits in one pass, ten times as fast.
    order = np.argsort(groups.astype(np.int16) if count < 1 << 15 else groups, kind="stable")
    starts = groups[order].searchsorted(np.arange(count + 1)).tolist()
    return [order[start:end] for start, end in pairwise(starts)]


def _arrays_of(part: Digest) -> tuple[Ints, Ints, Floats, Ints]:
    return part.healths, part.tallies, part.loads, part.worst


class LinkList(Sequence[LinkFigures]):
    """Some rows, the worst first, and then some blanks. Records of all 400,000 would take seconds to make."""

    def __init__(self, sheet: Sheet, rows: Ints, blanks: Ints = NO_ROWS) -> None:
        self._sheet, self._rows, self._blanks = sheet, rows, blanks

    def __len__(self) -> int:
        return len(self._rows) + len(self._blanks)

    @overload
    def __getitem__(self, at: int) -> LinkFigures: ...
    @overload
    def __getitem__(self, at: slice) -> list[LinkFigures]: ...
    def __getitem__(self, at: int | slice) -> LinkFigures | list[LinkFigures]:
        if isinstance(at, slice):
            return list(map(self._sheet.figures_at, self._sorted[at].tolist()))
        return self._sheet.figures_at(int(self._sorted[at]))

    @cached_property
    def _sorted(self) -> Ints:
        return np.concatenate([self._sheet.order[np.sort(self._sheet.ranks[self._rows])], ~self._blanks])
