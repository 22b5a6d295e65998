"""The periods of one interval, added up by link, by QP and by job."""

import math
from collections import Counter
from collections.abc import Container, Sequence
from itertools import chain

import numpy as np

from hopsteer_controller.diagnosis.period import Delivery, Period
from hopsteer_controller.gauges.register import NOWHERE, Register
from hopsteer_controller.history.roster import MAX_QUEUE_PAIRS, Roster
from hopsteer_controller.slices import Steps, batches
from hopsteer_telemetry import Link, QpKey
from hopsteer_topology.fabric import Floats

# Each is a total and its weight.
TRAFFIC, QUEUE_PAIRS, QUEUE, DELAY, LOSS, PATH_LOSS = range(6)


class Sums:
    def __init__(self, register: Register) -> None:
        self._register = register
        self.totals, self.weights = np.zeros((6, 0)), np.zeros((6, 0))
        self.max_queue_bytes = np.zeros(0)
        self.lost: Counter[QpKey] = Counter()
        self.sent: dict[QpKey, int] = {}
        self.job_rates_bps: dict[str, list[float]] = {}
        self.shed = 0
        # Whether some period held only the rows that the triage picked.
        self.is_partial = False

    def mean(self, figure: int) -> Floats:
        weights = self.weights[figure]
        return np.asarray(np.maximum(self.totals[figure], 0) / np.where(weights > 0, weights, np.nan))

    def add(self, period: Period, suspects: Container[Link], roster: Roster, now_ns: int) -> Steps[None]:
        """The register must have caught up. Loss is blamed on the `suspects` that it crossed."""
        if new := len(self._register.links) - len(self.max_queue_bytes):
            self.totals = _widened(self.totals, new)
            self.weights = _widened(self.weights, new)
            self.max_queue_bytes = np.append(self.max_queue_bytes, np.full(new, np.nan))
            yield
        self.is_partial |= period.is_partial
        for name in () if period.is_partial else list(roster.jobs):
            if name and name in roster.jobs:
                rate_bps = roster.sample_job(name, now_ns, now_ns).rate_bps
                self.job_rates_bps.setdefault(name, []).extend(() if rate_bps is None else [rate_bps])
                yield
        for links in batches(
            [k for k, load in period.links.items() if load.is_one_hop or not period.is_partial]
        ):
            self._add_loads(period, links)
            yield
        for deliveries in batches(period.deliveries):
            # Nothing says which of a shared delivery's links or QPs lost the packets.
            self._add_losses([each for each in deliveries if not each.is_shared], suspects)
            yield

    def _add_loads(self, period: Period, links: Sequence[Link]) -> None:
        register, rows, figures = self._register, [], []
        for link in links:
            if (row := register.row_of(link)) == NOWHERE:
                continue
            load = period.links[link]
            register.stamped_bps[row] = load.speed_bps or math.nan
            # An sFlow agent with no switch ID has uplinks, but is not among the switches.
            is_uplink = load.group is not None and load.group[0] == "out of"
            register.is_uplink[row] = is_uplink and link.switch_id is not None
            traffic_bps = load.throughput_bps.value or period.lasting_bps(link)
            queue, delay, deepest = load.queue_bytes, load.delay_ns, load.max_queue_bytes
            rows.append(row)
            figures += [traffic_bps, len(load.rates_bps), queue.total, delay.total]
            figures += [
                traffic_bps > 0,
                1,
                queue.weight,
                delay.weight,
                math.nan if deepest is None else deepest,
            ]
        columns, at = np.array(figures, np.float64).reshape(-1, 9).T, np.array(rows, np.int64)
        self.totals[:LOSS, at] += columns[:4]
        self.weights[:LOSS, at] += columns[4:8]
        self.max_queue_bytes[at] = np.fmax(self.max_queue_bytes[at], columns[8])

    def _add_losses(self, deliveries: Sequence[Delivery], suspects: Container[Link]) -> None:
        row_of, figures = self._register.row_of, []
        for delivery in deliveries:
            lost, sent, is_located = delivery.lost, delivery.sent, True
            if lost:
                overflowed = delivery.overflowed
                blamed = [overflowed] if overflowed else [k for k in delivery.links if k in suspects]
                for row in map(row_of, blamed):
                    if row != NOWHERE:
                        self.totals[LOSS, row] += lost
                # Until it is located, it neither blames nor clears any link.
                is_located = bool(blamed)
            figures.append((lost, sent, sent * is_located))
            if not delivery.is_probes:
                self._add_to_qp(delivery.queue_pairs[0], lost, sent)
        paths = [delivery.links for delivery in deliveries]
        rows = np.fromiter(map(row_of, chain.from_iterable(paths)), np.int64)
        columns = np.repeat(np.array(figures, np.float64).reshape(-1, 3), list(map(len, paths)), axis=0)
        sums = self.totals[PATH_LOSS], self.weights[PATH_LOSS], self.weights[LOSS]
        for total, column in zip(sums, columns[rows != NOWHERE].T, strict=True):
            np.add.at(total, rows[rows != NOWHERE], column)

    def _add_to_qp(self, qp: QpKey, lost: int, sent: int) -> None:
        if qp not in self.sent and len(self.sent) >= MAX_QUEUE_PAIRS:
            self.shed += 1
            return
        self.sent[qp] = self.sent.get(qp, 0) + sent
        if lost:
            self.lost[qp] += lost


def loss_ratio(lost: int, sent: int) -> float | None:
    """Packets that turn up late can make an interval's loss negative."""
    return min(1.0, max(0, lost) / sent) if sent > 0 else None


def _widened(columns: Floats, count: int) -> Floats:
    wider = np.zeros((len(columns), columns.shape[1] + count))
    wider[:, : columns.shape[1]] = columns
    return wider
