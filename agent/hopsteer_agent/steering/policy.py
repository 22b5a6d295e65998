"""Whether a QP in trouble should move, and where to.

A move reorders packets, and NICs then retransmit and slow down. So the new path must be better by a
margin, trouble that every path shares is left alone, and sharers of a link do not all leave it.

Where switches give byte counters, paths are compared by load. Elsewhere an idle link looks like one that is
just full, so the QP tries paths that have no queue.
"""

from collections.abc import Iterator
from enum import StrEnum
from random import Random

from hopsteer_agent.steering.link_view import LinkRecord
from hopsteer_agent.steering.path_map import Route
from hopsteer_agent.steering.qp_table import QpEntry, Standing
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_agent.steering.trouble import Trouble
from hopsteer_proto.records import Evidence
from hopsteer_runtime.units import MS_NS, SECOND_NS

# A queue this far below its recent peak is emptying: some other sharer has already left.
_DRAINING_SHARE = 0.9
# A link that queued lately is not idle.
_BUSY_MEMORY_NS = 2 * SECOND_NS
# One probe can fall between two steps of a job, so a queue that any of the last few met still counts.
_QUEUE_MEMORY_PATIENCES = 3
_LOAD_STEPS = 16
_FRESH_NS = 250 * MS_NS
# When a move lands on a taken link, the newcomer should try again while the QP that was there sits
# tight. If both were as likely to leave, the search for a free path would start afresh each time.
_PATIENCES = {Standing.NEWCOMER: 0.0, Standing.UNPROVEN: 2.0, Standing.SETTLED: 4.0}
# Two newcomers can meet, and would then go from link to link in step.
_NEWCOMER_STAYS = 0.2
# Loads are known far better than queues, so they need only this part of the margin.
_LOAD_MARGIN_SHARE = 0.25

_Links = tuple[LinkRecord, ...]


class Stay(StrEnum):
    """Reasons not to move."""

    SHARED = "every path shares the trouble"
    DRAINING = "the queue is already draining"
    RESTING = "another QP of this host has just left or joined the link"
    EXPLORING = "probes have not yet found another path"
    NO_BETTER_PATH = "no path is better by the margin"
    LOST_THE_DRAW = "left to the other QPs on the link"
    NO_BUDGET = "the budget of moves is spent"
    FROZEN = "steering is frozen"
    BAD_PLAN = "the planned path is suspect or unknown"


class Policy:
    def __init__(self, settings: PolicySettings, trouble: Trouble, rng: Random) -> None:
        self._settings = settings
        self._patience_ns = settings.patience_ms * MS_NS
        self._trouble = trouble
        self._rng = rng

    def note_calm(self, entry: QpEntry, now_ns: int) -> None:
        entry.calm_since_ns = entry.calm_since_ns or now_ns
        if now_ns - entry.calm_since_ns >= self._patience_ns:
            entry.standing = Standing.SETTLED

    def wait_ns(self, entry: QpEntry) -> int:
        """How long congestion must last before a decision, since bursts pass."""
        # Uneven waits let one sharer's move show before the next sharer decides.
        return int(self._patience_ns * _PATIENCES[entry.standing] * (1 + self._rng.random()))

    def choose(self, entry: QpEntry, route: Route, evidence: Evidence, now_ns: int) -> Route | Stay:
        unavoidable = entry.paths.unavoidable_links(route)
        others = list(self._fresh_routes(entry, route, unavoidable, now_ns))
        suspects = sum(record not in unavoidable for record in route.suspects)
        if evidence.signal == "loss":
            # Every QP should leave a lossy link, so there is no draw; and any queue is the smaller harm.
            safer = [(other, links) for other, links in others if _count_suspects(links) < suspects]
            return self._least_busy(entry, safer, now_ns) or self._why_none(entry, others)
        shared = max(self._trouble.contention(tuple(unavoidable), entry), default=0.0)
        if shared >= max(1.0, (1 - self._settings.margin) * evidence.contention):
            return Stay.SHARED
        record = next(record for record in route.links if record.link == evidence.links[0])
        if now_ns < record.resting_until_ns and entry.standing is not Standing.NEWCOMER:
            return Stay.RESTING
        safe = [(other, links) for other, links in others if _count_suspects(links) <= suspects]
        load = self._load(tuple(r for r in route.links if r not in unavoidable), entry)
        loads = [(self._load(links, entry), other, links) for other, links in safe] if load else []
        known = [(other_load, other, links) for other_load, other, links in loads if other_load]
        if load and known:
            return self._choose_by_load(route, load, known, now_ns)
        return self._choose_by_queue(entry, record, safe, evidence, now_ns) or self._why_none(entry, others)

    def _fresh_routes(
        self, entry: QpEntry, route: Route, unavoidable: set[LinkRecord], now_ns: int
    ) -> Iterator[tuple[Route, _Links]]:
        oldest_ns = now_ns - max(_FRESH_NS, 2 * self._patience_ns)
        for other in entry.paths.by_port.values():
            links = tuple([record for record in other.links if record not in unavoidable])
            if other is not route and links and not other.black_holed:
                if min(record.seen_ns for record in links) >= oldest_ns:
                    yield other, links

    def _why_none(self, entry: QpEntry, fresh: list[tuple[Route, _Links]]) -> Stay:
        if fresh:
            return Stay.NO_BETTER_PATH
        return Stay.SHARED if entry.paths.explored and len(entry.paths.by_port) < 2 else Stay.EXPLORING

    def _load(self, links: _Links, entry: QpEntry) -> float | None:
        """Of the links with this QP on them. The busiest counts most, and a second busy one also harms."""
        total = 0.0
        for record in links:
            rivals_bps = self._trouble.rivals_bps(record, entry)
            if rivals_bps is None or not record.speed_bps:
                return None
            total += ((rivals_bps + entry.rate_bps) / record.speed_bps) ** 3
        return float(total ** (1 / 3))

    def _queued_lately(self, record: LinkRecord, now_ns: int) -> bool:
        return record.congested_within(_QUEUE_MEMORY_PATIENCES * self._patience_ns, now_ns)

    def _choose_by_load(
        self, route: Route, load: float, others: list[tuple[float, Route, _Links]], now_ns: int
    ) -> Route | Stay:
        most = load * (1 - _LOAD_MARGIN_SHARE * self._settings.margin)
        # A little noise leaves near ties to chance, so that hosts with the same view spread out.
        ranked = [
            (other_load * (1 + 0.1 * self._rng.random()), other_load, other)
            for other_load, other, links in others
            # A paused link carries little, and is no refuge.
            if other_load <= most
            and not any(self._queued_lately(r, now_ns) for r in links if r not in route.links)
        ]
        if not ranked:
            return Stay.NO_BETTER_PATH
        _, best_load, best = min(ranked, key=lambda item: item[0])
        # Sharers see the same loads at the same time. The smaller the gap, the fewer of them should cross it.
        return Stay.LOST_THE_DRAW if self._rng.random() < (best_load / load) ** 2 else best

    def _choose_by_queue(
        self,
        entry: QpEntry,
        record: LinkRecord,
        others: list[tuple[Route, _Links]],
        evidence: Evidence,
        now_ns: int,
    ) -> Route | Stay | None:
        peak_bytes, record.peak_backlog_bytes = record.peak_backlog_bytes, record.backlog_bytes or 0.0
        # A queue that comes and goes with a job's steps has grown again within any such time.
        if (
            record.peak_backlog_bytes < _DRAINING_SHARE * peak_bytes
            and now_ns - record.peaked_ns >= self._patience_ns
        ):
            record.resting_until_ns = now_ns + self._patience_ns
            entry.standing = Standing.SETTLED
            return Stay.DRAINING
        most = (1 - self._settings.margin) * evidence.contention
        better = [
            (other, links)
            for other, links in others
            if max(self._trouble.contention(links, entry)) <= most
            and not any(self._queued_lately(r, now_ns) for r in links)
        ]
        target = self._least_busy(entry, better, now_ns)
        # If all k sharers left, they would only collide elsewhere.
        is_newcomer = entry.standing is Standing.NEWCOMER
        if target and self._rng.random() < (_NEWCOMER_STAYS if is_newcomer else 1 / _sharers(record, entry)):
            entry.standing = Standing.UNPROVEN
            return Stay.LOST_THE_DRAW
        return target

    def _least_busy(self, entry: QpEntry, others: list[tuple[Route, _Links]], now_ns: int) -> Route | None:
        def rank(item: tuple[Route, _Links]) -> tuple[int, int, int, float]:
            links = item[1]
            load = max(_load_in_qps(record, entry.rate_bps, now_ns) for record in links)
            contention = max(self._trouble.contention(links, entry))
            # Coarse ranks leave ties to chance, so that hosts with the same view spread out.
            return _count_suspects(links), int(contention), round(_LOAD_STEPS * load), self._rng.random()

        return min(others, key=rank)[0] if others else None


def _count_suspects(links: _Links) -> int:
    return sum(record.suspected_loss_ratio > 0 for record in links)


def _sharers(record: LinkRecord, entry: QpEntry) -> float:
    by_rate = (record.throughput_bps or 0.0) / entry.rate_bps if entry.rate_bps else 0.0
    return max(2.0, record.own_queue_pairs, by_rate)


def _load_in_qps(record: LinkRecord, qp_bps: float, now_ns: int) -> float:
    """The link's traffic, in multiples of this QP's rate."""
    known = (record.throughput_bps or record.own_bps) / qp_bps if qp_bps else record.own_queue_pairs
    queued_ago_ns = _BUSY_MEMORY_NS if record.congested_ns is None else now_ns - record.congested_ns
    return max(known, 0.9 * (1 - queued_ago_ns / _BUSY_MEMORY_NS))
