"""Every link's figures for one interval, in columns. Once made it never changes, so threads may read it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import overload

import numpy as np

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.gauges import digest, sums
from hopsteer_controller.gauges.digest import CODES, GRADES, HEALTHS, ISOLATED, Digest, known, load_of
from hopsteer_controller.gauges.register import NOWHERE, Register
from hopsteer_controller.history.shares import Job
from hopsteer_controller.slices import Steps, batches
from hopsteer_proto.gauges import LinkFigures, Load
from hopsteer_proto.records import Health
from hopsteer_telemetry import Link
from hopsteer_topology.fabric import Ints

DIRECTIONS = ("down", "across", "up")
MAX_LISTED_JOBS = 16
NO_ROWS = np.zeros(0, np.int64)


class Sheet:
    """`blanks` are the fabric's links that have no row. Where a row is asked for, `~index` stands for one."""

    def __init__(self, register: Register) -> None:
        self._register, self.places, self.size = register, register.places, len(register.links)
        self.indexes = np.array(register.places.indexes, np.int64)
        self.healths, self.is_isolated = np.zeros(self.size, np.int8), np.zeros(self.size, np.int8)
        self.loads = np.empty((len(Load._fields), self.size))
        self.speeds_bps = np.array(register.stamped_bps)
        self.blanks = self.order = self.ranks = NO_ROWS
        self.job_rows: dict[str, Ints] = {}
        self._jobs: list[str] = []
        self._uses = NO_ROWS

    def fill(self, interval: sums.Sums, diagnoser: Diagnoser, isolated: Sequence[Link]) -> Steps[None]:
        for rows in batches(range(self.size), 4096):
            links = self._register.links[rows[0] : rows[-1] + 1]
            self.healths[rows[0] : rows[-1] + 1] = [CODES[diagnoser.health_of(link)] for link in links]
            yield
        self.is_isolated[self.rows_of(isolated)] = True
        if fabric := self.places.fabric:
            is_placed, is_blank = self.indexes != NOWHERE, np.ones(fabric.link_count, np.bool_)
            is_blank[self.indexes[is_placed]] = is_blank[self.places.covered] = False
            self.blanks = np.flatnonzero(is_blank)
            is_unstamped = is_placed & np.isnan(self.speeds_bps) & fabric.is_cabled
            self.speeds_bps[is_unstamped] = fabric.link_gbps[self.indexes[is_unstamped]] * 1e9
            yield
        loads = self.loads
        traffic_bps = interval.mean(sums.TRAFFIC)
        # QPs' rates are estimates, from spans that need not coincide, so their sum can pass the speed.
        loads[digest.TRAFFIC] = np.where(traffic_bps > self.speeds_bps, self.speeds_bps, traffic_bps)
        loads[digest.UTILISATION] = loads[digest.MAX_UTILISATION] = loads[digest.TRAFFIC] / self.speeds_bps
        loads[digest.QUEUE_PAIRS] = interval.mean(sums.QUEUE_PAIRS)
        yield
        loads[digest.QUEUE], loads[digest.MAX_QUEUE] = interval.mean(sums.QUEUE), interval.max_queue_bytes
        loads[digest.DELAY] = interval.mean(sums.DELAY)
        yield
        loads[digest.LOSS] = np.minimum(interval.mean(sums.LOSS), 1)
        self._lost = np.maximum(interval.totals[sums.LOSS], 0)
        self._path_loss = np.minimum(interval.mean(sums.PATH_LOSS), 1)
        yield
        self.order = digest.worst_first(self.healths, self.is_isolated, loads)
        yield
        self.ranks = np.empty(self.size, np.int64)
        self.ranks[self.order] = np.arange(self.size)

    def add_jobs(self, jobs: Mapping[str, Job]) -> Steps[None]:
        for name, job in jobs.items():
            parts = [NO_ROWS]
            for links in batches(list(job.links), 4096):
                parts.append(self.rows_of(links))
                yield
            self.job_rows[name] = np.concatenate(parts)
        self._jobs = sorted(jobs)
        uses = [self.job_rows[name] * len(jobs) + number for number, name in enumerate(self._jobs)]
        self._uses = np.sort(np.concatenate([NO_ROWS, *uses]))

    def rows_of(self, links: Sequence[Link]) -> Ints:
        """Those of the links that have one."""
        rows = map(self._register.rows.get, links)
        return np.array([row for row in rows if row is not None and row < self.size], np.int64)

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
        count, fabric = len(self._jobs), self.places.fabric
        first, last = self._uses.searchsorted([row * count, (row + 1) * count]).tolist()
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
            jobs=tuple(self._jobs[use % count] for use in self._uses[first:last][:MAX_LISTED_JOBS].tolist()),
            job_count=last - first,
        )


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
