"""The periods of one interval, added up by link, by QP and by job."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import chain

import numpy as np

from hopsteer_controller.diagnosis.period import Delivery, Period
from hopsteer_controller.gauges.register import NOWHERE, Register
from hopsteer_controller.history.roster import MAX_QUEUE_PAIRS, Roster
from hopsteer_controller.slices import Steps, batches
from hopsteer_telemetry import Link, QpKey
from hopsteer_topology.fabric import Floats, Ints

# Each is a total and its weight.
TRAFFIC, QUEUE_PAIRS, QUEUE, DELAY, LOSS, PATH_LOSS = range(6)


class Sums:
    """A link has a slot once a period has shown it, which in a large fleet few are."""

    def __init__(self, register: Register) -> None:
        self._register = register
        self._totals, self._weights = np.zeros((6, 0)), np.zeros((6, 0))
        self._max_queue_bytes = np.zeros(0)
        self._slots: dict[int, int] = {}
        self.lost: Counter[QpKey] = Counter()
        self.sent: dict[QpKey, int] = {}
        self.job_rates_bps: dict[str, list[float]] = {}
        self.shed = 0
        # Whether some period held only the rows that the triage picked.
        self.is_partial = False

    def mean(self, figure: int) -> Floats:
        weights = self._weights[figure]
        return self._by_row(np.maximum(self._totals[figure], 0) / np.where(weights > 0, weights, np.nan))

    def lost_packets(self) -> Floats:
        return np.asarray(np.fmax(self._by_row(self._totals[LOSS]), 0))

    def max_queue_bytes(self) -> Floats:
        return self._by_row(self._max_queue_bytes)

    def _by_row(self, by_slot: Floats) -> Floats:
        figures = np.full(len(self._register.links), np.nan)
        figures[np.fromiter(self._slots, np.int64)] = by_slot[: len(self._slots)]
        return figures

    def _slots_of(self, links: Iterable[Link]) -> Ints:
        """It is `NOWHERE` for a link that has no row."""
        slots, rows = self._slots, map(self._register.row_of, links)
        found = [NOWHERE if row == NOWHERE else slots.setdefault(row, len(slots)) for row in rows]
        if len(slots) > len(self._max_queue_bytes):
            new = 2 * len(slots) - len(self._max_queue_bytes)
            self._totals, self._weights = (
                np.pad(a, ((0, 0), (0, new))) for a in (self._totals, self._weights)
            )
            self._max_queue_bytes = np.append(self._max_queue_bytes, np.full(new, np.nan))
        return np.array(found, np.int64)

    def add(self, period: Period, suspects: Container[Link], roster: Roster, now_ns: int) -> Steps[None]:
        """The register must have caught up. Loss is blamed on the `suspects` that it crossed."""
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
        register, known, figures = self._register, [], []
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
            known.append(link)
            figures += [traffic_bps, len(load.rates_bps), queue.total, delay.total]
            figures += [
                traffic_bps > 0,
                1,
                queue.weight,
                delay.weight,
                math.nan if deepest is None else deepest,
            ]
        columns, at = np.array(figures, np.float64).reshape(-1, 9).T, self._slots_of(known)
        self._totals[:LOSS, at] += columns[:4]
        self._weights[:LOSS, at] += columns[4:8]
        self._max_queue_bytes[at] = np.fmax(self._max_queue_bytes[at], columns[8])

    def _add_losses(self, deliveries: Sequence[Delivery], suspects: Container[Link]) -> None:
        figures = []
        for delivery in deliveries:
            lost, sent, is_located = delivery.lost, delivery.sent, True
            if lost:
                overflowed = delivery.overflowed
                blamed = [overflowed] if overflowed else [k for k in delivery.links if k in suspects]
                slots = self._slots_of(blamed)
                np.add.at(self._totals[LOSS], slots[slots != NOWHERE], lost)
                # Until it is located, it neither blames nor clears any link.
                is_located = bool(blamed)
            figures.append((lost, sent, sent * is_located))
            if not delivery.is_probes:
                self._add_to_qp(delivery.queue_pairs[0], lost, sent)
        paths = [delivery.links for delivery in deliveries]
        slots = self._slots_of(chain.from_iterable(paths))
        columns = np.repeat(np.array(figures, np.float64).reshape(-1, 3), list(map(len, paths)), axis=0)
        sums = self._totals[PATH_LOSS], self._weights[PATH_LOSS], self._weights[LOSS]
        for total, column in zip(sums, columns[slots != NOWHERE].T, strict=True):
            np.add.at(total, slots[slots != NOWHERE], column)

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
