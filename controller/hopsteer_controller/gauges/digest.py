"""Sums up groups of links: a switch's, a host's, a job's or a bundle's. In columns, NaN is unknown."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hopsteer_proto.gauges import Load
from hopsteer_proto.health import Tally
from hopsteer_proto.records import Health
from hopsteer_topology.fabric import Floats, Ints

# A health's code is its place here, so the worst has the highest.
HEALTHS = (Health.UNKNOWN, Health.HEALTHY, Health.CONGESTED, Health.DEGRADED, Health.FAILED)
CODES = {health: code for code, health in enumerate(HEALTHS)}
GRADES = (*HEALTHS, "isolated")
ISOLATED = len(HEALTHS)
TRAFFIC, UTILISATION, MAX_UTILISATION, QUEUE, MAX_QUEUE, DELAY, LOSS, QUEUE_PAIRS = range(len(Load._fields))

# By grade. An isolated link that is not itself faulty comes between the congested and the degraded.
_GRAVITIES = np.array([0, 1, 2, 4, 5, 3])
_TYPICAL_QUEUE_BYTES, _TYPICAL_DELAY_NS = 100_000, 10_000


@dataclass(frozen=True)
class Digest:
    """Each array's last axis is the groups. `worst` is each one's worst row, if it has any."""

    healths: Ints
    tallies: Ints
    loads: Floats
    worst: Ints

    def health(self, group: int) -> Health:
        return HEALTHS[int(self.healths[group])]

    def tally(self, group: int) -> Tally:
        return tally_of(self.tallies[:, group])

    def load(self, group: int) -> Load:
        return load_of(self.loads[:, group])


def tally_of(counts: Ints) -> Tally:
    return Tally(**dict(zip(GRADES, counts.tolist(), strict=True)))


def load_of(figures: Floats) -> Load:
    return Load(*[figure if figure == figure else None for figure in figures.tolist()])


def known(figure: float) -> float | None:
    return float(figure) if figure == figure else None


def total(values: Floats, groups: Ints, count: int) -> Floats:
    """It is unknown only where every value is."""
    is_known = ~np.isnan(values)
    if count == 1:  # the whole fleet, for which grouping would take ten times as long
        return np.array([values.sum(where=is_known) if is_known.any() else np.nan])
    sums = np.bincount(groups[is_known], values[is_known], count)
    return np.where(np.bincount(groups[is_known], minlength=count) > 0, sums, np.nan)


def highest(values: Floats, groups: Ints, count: int) -> Floats:
    if count == 1:
        return np.array([np.fmax.reduce(values, initial=np.nan)])
    found = np.full(count, np.nan)
    np.fmax.at(found, groups, values)
    return found


def combine(loads: Floats, rows: Ints, groups: Ints, count: int) -> Floats:
    """`groups` has an item for each of `rows`. `Load` says how each figure is combined."""
    combined = np.empty((len(loads), count))
    for figure, column in enumerate(loads):
        is_summed = figure in (TRAFFIC, UTILISATION, QUEUE_PAIRS)
        combined[figure] = (total if is_summed else highest)(column[rows], groups, count)
    measured = np.bincount(groups[~np.isnan(loads[UTILISATION][rows])], minlength=count)
    combined[UTILISATION] /= np.maximum(measured, 1)
    return combined


def worst_first(healths: NDArray[np.integer], is_isolated: NDArray[np.integer], loads: Floats) -> Ints:
    """By health, then by loss, and then by queue and utilisation together."""

    def figure(number: int) -> Floats:
        return np.asarray(np.fmax(loads[number], 0))

    queue = np.maximum(figure(QUEUE) / _TYPICAL_QUEUE_BYTES, figure(DELAY) / _TYPICAL_DELAY_NS)
    strain = queue / (queue + 1) + np.minimum(figure(MAX_UTILISATION), 1) / 2
    gravity = np.maximum(_GRAVITIES[healths], is_isolated * _GRAVITIES[ISOLATED])
    return np.argsort(-(4 * gravity + np.where(figure(LOSS) > 0, 2 + figure(LOSS), strain)))
