"""Whether a QP in trouble should move, and where to.

A move reorders packets, and NICs then retransmit and slow down. So the new path must be better by a
margin, trouble that every path shares is left alone, and sharers of a link do not all leave it.

Where switches give byte counters, paths are compared by load. Elsewhere an idle link looks like one that is
just full, so the QP tries paths that have no queue.
"""

from collections.abc import Container, Iterator
from random import Random

from hopsteer_agent.steering.by_load import LoadChooser, Sidestep
from hopsteer_agent.steering.comparison import cleaner_routes
from hopsteer_agent.steering.link_view import LinkRecord, Links
from hopsteer_agent.steering.path_map import Route
from hopsteer_agent.steering.qp_table import QpEntry, Standing
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_agent.steering.stays import Stay
from hopsteer_agent.steering.trouble import Trouble
from hopsteer_proto.records import Evidence
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Path

# A queue this far below its recent peak is emptying: some other sharer has already left.
_DRAINING_SHARE = 0.9
# A link that queued lately is not idle.
_BUSY_MEMORY_NS = 2 * SECOND_NS
_LOAD_STEPS = 16
_SAME_RIVALS_SHARE = 0.75
_FRESH_NS = 250 * MS_NS
# When a move lands on a taken link, the newcomer should try again while the QP that was there sits
# tight. If both were as likely to leave, the search for a free path would start afresh each time.
_PATIENCES = {Standing.NEWCOMER: 0.0, Standing.UNPROVEN: 2.0, Standing.SETTLED: 4.0}
# Two newcomers can meet, and would then go from link to link in step.
_NEWCOMER_STAYS = 0.2
# Byte counters show a sharer's move at once, so there is less to wait for.
_SETTLED_PATIENCES_BY_LOAD = 0.4


class Policy:
    def __init__(self, settings: PolicySettings, trouble: Trouble, rng: Random) -> None:
        self._settings = settings
        self._patience_ns = settings.patience_ms * MS_NS
        self._trouble = trouble
        self._rng = rng
        self._by_load = LoadChooser(settings, trouble, rng)

    def note_calm(self, entry: QpEntry, now_ns: int) -> None:
        entry.calm_since_ns = entry.calm_since_ns or now_ns
        if now_ns - entry.calm_since_ns >= self._patience_ns:
            entry.standing = Standing.SETTLED

    def wait_ns(self, entry: QpEntry) -> int:
        """How long congestion must last before a decision, since bursts pass."""
        # Uneven waits let one sharer's move show before the next sharer decides.
        patiences = _PATIENCES[entry.standing]
        if (
            entry.standing is Standing.SETTLED
            and entry.route
            and entry.route.links[0].foreign_bps is not None
        ):
            patiences = _SETTLED_PATIENCES_BY_LOAD
        return int(self._patience_ns * patiences * (1 + self._rng.random()))

    def choose(
        self, entry: QpEntry, route: Route, evidence: Evidence, now_ns: int, *, only: Container[Path] | None
    ) -> Route | Sidestep | Stay:
        """`only` holds the paths that the QP can reach, if that is not all of them."""
        unavoidable = entry.paths.unavoidable_links(route)
        fresh = self._fresh_routes(entry, route, unavoidable, now_ns)
        others = [item for item in fresh if only is None or item[0].path in only]
        if evidence.is_fault:
            return self._leave_fault(entry, route, evidence, unavoidable, others, now_ns)
        suspects = sum(record not in unavoidable for record in route.suspects)
        record = next(record for record in route.links if record.link == evidence.links[0])
        if any(self._is_as_bad(shared, record, entry, evidence, now_ns) for shared in unavoidable):
            return Stay.SHARED
        if now_ns < record.resting_until_ns and entry.standing is not Standing.NEWCOMER:
            return Stay.RESTING
        safe = [(other, links) for other, links in others if _count_suspects(links) <= suspects]
        avoidable = tuple(r for r in route.links if r not in unavoidable)
        return (
            self._by_load.choose(entry, avoidable, record, safe, now_ns)
            or self._choose_by_queue(entry, record, safe, evidence, now_ns)
            or self._why_none(entry, others)
        )

    def _leave_fault(
        self,
        entry: QpEntry,
        route: Route,
        evidence: Evidence,
        unavoidable: set[LinkRecord],
        others: list[tuple[Route, Links]],
        now_ns: int,
    ) -> Route | Stay:
        """Every QP should leave a lossy link, so there is no draw; and any queue is the smaller harm."""
        risks = entry.paths.needless_risks(route)
        own = tuple(record for record in route.links if record not in unavoidable)
        # A bad link that every path crosses may account for the loss, which would follow the QP anywhere.
        is_cornered = len(route.avoided) > len(risks) and not route.black_holed
        if evidence.signal == "loss" and not is_cornered:
            safer = {other for other, links in others if _count_suspects(links) < _count_suspects(own)}
        else:
            safer = {other for other, _ in others if other.avoided < route.avoided}
        if evidence.signal == "loss" and not safer:
            safer = {other for other, links in others if _count_reported(links) < _count_reported(own)}
            safer.update(
                cleaner_routes(entry.paths, route, unavoidable, margin=self._settings.margin, now_ns=now_ns)
            )
        if is_cornered and not (risks or safer or _count_reported(own)):
            return Stay.SHARED
        target = self._least_busy(entry, [item for item in others if item[0] in safer], now_ns)
        return target or self._why_none(entry, others)

    def _is_as_bad(
        self, shared: LinkRecord, troubled: LinkRecord, entry: QpEntry, evidence: Evidence, now_ns: int
    ) -> bool:
        (contention,) = self._trouble.contention((shared,), entry)
        if contention >= max(1.0, (1 - self._settings.margin) * evidence.contention):
            return True
        # An incast's queue empties now and then, and its senders then seem to collide further up.
        here_bps, there_bps = (self._trouble.rivals_bps(record, entry) for record in (shared, troubled))
        if not (here_bps and there_bps and self._trouble.queued_lately(shared, now_ns)):
            return False
        return here_bps >= _SAME_RIVALS_SHARE * there_bps

    def _fresh_routes(
        self, entry: QpEntry, route: Route, unavoidable: set[LinkRecord], now_ns: int
    ) -> Iterator[tuple[Route, Links]]:
        oldest_ns = now_ns - max(_FRESH_NS, 2 * self._patience_ns)
        for other in entry.paths.by_port.values():
            links = tuple([record for record in other.links if record not in unavoidable])
            is_open = other is not route and links and not other.black_holed
            # Only a path that delivers nothing is worse than one that is to be avoided.
            is_open = is_open and (other.avoided <= route.avoided or route.black_holed)
            if is_open and min(record.seen_ns for record in links) >= oldest_ns:
                yield other, links

    def _why_none(self, entry: QpEntry, fresh: list[tuple[Route, Links]]) -> Stay:
        if fresh:
            return Stay.NO_BETTER_PATH
        return Stay.SHARED if entry.paths.explored and len(entry.paths.by_port) < 2 else Stay.EXPLORING

    def _choose_by_queue(
        self,
        entry: QpEntry,
        record: LinkRecord,
        others: list[tuple[Route, Links]],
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
            and not any(self._trouble.queued_lately(r, now_ns) for r in links)
        ]
        target = self._least_busy(entry, better, now_ns)
        # If all k sharers left, they would only collide elsewhere.
        is_newcomer = entry.standing is Standing.NEWCOMER
        if target and self._rng.random() < (_NEWCOMER_STAYS if is_newcomer else 1 / _sharers(record, entry)):
            entry.standing = Standing.UNPROVEN
            return Stay.LOST_THE_DRAW
        return target

    def _least_busy(self, entry: QpEntry, others: list[tuple[Route, Links]], now_ns: int) -> Route | None:
        def rank(item: tuple[Route, Links]) -> tuple[int, int, int, float]:
            links = item[1]
            load = max(_load_in_qps(record, entry.rate_bps, now_ns) for record in links)
            contention = max(self._trouble.contention(links, entry))
            # Coarse ranks leave ties to chance, so that hosts with the same view spread out.
            return _count_suspects(links), int(contention), round(_LOAD_STEPS * load), self._rng.random()

        return min(others, key=rank)[0] if others else None


def _count_suspects(links: Links) -> int:
    return sum(record.suspected_loss_ratio > 0 for record in links)


def _count_reported(links: Links) -> int:
    return sum(record.is_reported for record in links)


def _sharers(record: LinkRecord, entry: QpEntry) -> float:
    by_rate = (record.throughput_bps or 0.0) / entry.rate_bps if entry.rate_bps else 0.0
    return max(2.0, record.own_queue_pairs, by_rate)


def _load_in_qps(record: LinkRecord, qp_bps: float, now_ns: int) -> float:
    """The link's traffic, in multiples of this QP's rate."""
    known = (record.throughput_bps or record.own_bps) / qp_bps if qp_bps else record.own_queue_pairs
    queued_ago_ns = _BUSY_MEMORY_NS if record.congested_ns is None else now_ns - record.congested_ns
    return max(known, 0.9 * (1 - queued_ago_ns / _BUSY_MEMORY_NS))
