"""Choosing a path where switches give byte counters, so that every link's load is known."""

from random import Random
from typing import NamedTuple

from hopsteer_agent.steering.link_view import LinkRecord, Links
from hopsteer_agent.steering.path_map import Route
from hopsteer_agent.steering.qp_table import QpEntry
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_agent.steering.stays import Stay
from hopsteer_agent.steering.trouble import Trouble
from hopsteer_runtime.units import MS_NS

# Loads are known far better than queues, so they need only this part of the margin.
_MARGIN_SHARE = 0.25
_NOISE = 0.1
_DRAW_POWER = 4
_LOOKS_FOR_A_RATE = 4
_SIDESTEP_CHANCE = 0.3
_SIDESTEP_REST_PATIENCES = 5
# Sidesteps could go on for ever on a fabric that has no perfect answer, so only a new QP makes them.
_SIDESTEP_FOR_PATIENCES = 50


class Sidestep(NamedTuple):
    """A move to a path that is as busy, but at another hop. The QP that it meets there may have a way out."""

    route: Route


class _Option(NamedTuple):
    load: float
    route: Route


class LoadChooser:
    def __init__(self, settings: PolicySettings, trouble: Trouble, rng: Random) -> None:
        self._margin = settings.margin * _MARGIN_SHARE
        self._patience_ns = settings.patience_ms * MS_NS
        self._trouble = trouble
        self._rng = rng

    def choose(
        self,
        entry: QpEntry,
        links: Links,
        troubled: LinkRecord,
        others: list[tuple[Route, Links]],
        now_ns: int,
    ) -> Route | Sidestep | Stay | None:
        """`links` are those that the QP could avoid. None means that loads are not known."""
        assert entry.route is not None
        load = self._load(links, entry)
        if not load:
            return None
        known = [(self._load(other_links, entry), other, other_links) for other, other_links in others]
        if not any(other_load for other_load, _, _ in known):
            # A rate takes two probes. One that never comes leaves the choice to the queues.
            return Stay.EXPLORING if entry.fruitless_looks < _LOOKS_FOR_A_RATE else None
        # A paused link carries little, and is no refuge.
        options = [
            _Option(other_load, other)
            for other_load, other, other_links in known
            if other_load
            and not any(self._trouble.queued_lately(r, now_ns) for r in other_links if r not in links)
        ]
        if better := [option for option in options if option.load <= load * (1 - self._margin)]:
            # A little noise leaves near ties to chance, so that hosts with the same view spread out.
            best = min(better, key=lambda option: option.load * (1 + _NOISE * self._rng.random()))
            # Sharers see the same loads at once. The smaller the gap, the fewer of them should cross it.
            is_lost = self._rng.random() < (best.load / load) ** _DRAW_POWER
            return Stay.LOST_THE_DRAW if is_lost else best.route
        is_new = now_ns < entry.first_seen_ns + _SIDESTEP_FOR_PATIENCES * self._patience_ns
        # A planner finds such chains of moves without the detours.
        if is_new and not entry.has_planner(now_ns):
            as_busy = [option.route for option in options if option.load <= load * (1 + _NOISE)]
            return self._sidestep(entry, troubled, as_busy, now_ns)
        return Stay.NO_BETTER_PATH

    def _sidestep(
        self, entry: QpEntry, troubled: LinkRecord, routes: list[Route], now_ns: int
    ) -> Sidestep | Stay:
        assert entry.route is not None
        hop = entry.route.links.index(troubled)
        most = (self._load((troubled,), entry) or 0.0) * (1 - 2 * self._margin)
        loads = [(self._load(route.links[hop : hop + 1], entry), route) for route in routes]
        targets = [route for load, route in loads if load and load <= most]
        if not targets:
            return Stay.NO_BETTER_PATH
        is_resting = now_ns < entry.moved_ns + _SIDESTEP_REST_PATIENCES * self._patience_ns
        if is_resting or self._rng.random() >= _SIDESTEP_CHANCE:
            return Stay.LOST_THE_DRAW
        return Sidestep(self._rng.choice(targets))

    def _load(self, links: Links, entry: QpEntry) -> float | None:
        """Of the links with this QP on them. The busiest counts most, and a second busy one also harms."""
        total = 0.0
        for record in links:
            rivals_bps = self._trouble.rivals_bps(record, entry)
            if rivals_bps is None or not record.speed_bps:
                return None
            total += ((rivals_bps + entry.rate_bps) / record.speed_bps) ** 3
        return float(total ** (1 / 3))
