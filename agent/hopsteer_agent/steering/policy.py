"""Whether a QP should move, and where to.

A move reorders packets, and NICs then retransmit and slow down. So the new path must be better by a
margin, trouble that every path shares is left alone, and sharers of a link do not all leave it.
"""

from enum import StrEnum
from random import Random

from hopsteer_agent.steering.actions import Evidence
from hopsteer_agent.steering.link_view import LinkRecord
from hopsteer_agent.steering.path_map import Route
from hopsteer_agent.steering.qp_table import QpEntry, Standing
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_runtime.units import MS_NS, SECOND_NS

# A queue this far below its recent peak is emptying: some other sharer has already left.
_DRAINING_SHARE = 0.9
# Without byte counters, an idle link and a nearly full one look alike. One that queued lately is not idle.
_BUSY_MEMORY_NS = 2 * SECOND_NS
_LOAD_STEPS = 16
_FRESH_NS = 250 * MS_NS
# When a move lands on a taken link, the newcomer should try again while the QP that was there sits
# tight. If both were as likely to leave, the search for a free path would start afresh each time.
_PATIENCES = {Standing.NEWCOMER: 0.0, Standing.UNPROVEN: 2.0, Standing.SETTLED: 4.0}
# Two newcomers can meet, and would then go from link to link in step.
_NEWCOMER_STAYS = 0.2


class Stay(StrEnum):
    """Reasons not to move."""

    SHARED = "every path shares the trouble"
    DRAINING = "the queue is already draining"
    RESTING = "another QP of this host has just left or joined the link"
    EXPLORING = "probes have not yet found another path"
    NO_BETTER_PATH = "no path is better by the margin"
    LOST_THE_DRAW = "left to the other QPs on the link"
    NO_BUDGET = "the budget of moves is spent"


class Policy:
    def __init__(self, settings: PolicySettings, rng: Random) -> None:
        self._settings = settings
        self._rng = rng

    def trouble(self, entry: QpEntry) -> Evidence | None:
        route = entry.route
        if route is None:
            return None
        contention = [self._contention(record, entry) for record in route.links]
        worst = max(contention)
        if route.loss_ratio >= self._settings.loss_ratio:
            suspects = tuple(record.link for record in route.links if record.suspected_loss_ratio)
            if suspects:  # otherwise clean packets have since cleared every link
                return Evidence(
                    signal="loss",
                    links=suspects,
                    contention=worst,
                    qp_bps=entry.rate_bps,
                    loss_ratio=route.loss_ratio,
                )
        if worst < 1:
            return None
        record = route.links[contention.index(worst)]
        return Evidence(
            signal="queue" if (record.backlog_bytes or 0) >= self._settings.queue_bytes else "full_link",
            links=(record.link,),
            contention=worst,
            qp_bps=entry.rate_bps,
            backlog_bytes=record.backlog_bytes,
            link_bps=record.throughput_bps,
        )

    def note_calm(self, entry: QpEntry, now_ns: int) -> None:
        entry.calm_since_ns = entry.calm_since_ns or now_ns
        if now_ns - entry.calm_since_ns >= self._settings.patience_ms * MS_NS:
            entry.standing = Standing.SETTLED

    def wait_ns(self, entry: QpEntry, evidence: Evidence) -> int:
        """How long trouble must last before a decision. Bursts pass, but counted loss does not."""
        patiences = 0.0 if evidence.signal == "loss" else _PATIENCES[entry.standing]
        # Uneven waits let one sharer's move show in the queue before the next sharer decides.
        return int(self._settings.patience_ms * MS_NS * patiences * (1 + self._rng.random()))

    def choose(self, entry: QpEntry, route: Route, evidence: Evidence, now_ns: int) -> Route | Stay:
        unavoidable = entry.paths.unavoidable_links(route)
        if evidence.signal == "loss":
            # Every QP should leave a lossy link, so there is no draw.
            return self._best_route(entry, route, unavoidable, evidence, now_ns)
        shared = max((self._contention(record, entry) for record in unavoidable), default=0.0)
        if shared >= max(1.0, (1 - self._settings.margin) * evidence.contention):
            return Stay.SHARED
        record = next(record for record in route.links if record.link == evidence.links[0])
        newcomer = entry.standing is Standing.NEWCOMER
        if now_ns < record.resting_until_ns and not newcomer:
            return Stay.RESTING
        peak_bytes, record.peak_backlog_bytes = record.peak_backlog_bytes, record.backlog_bytes or 0.0
        if record.peak_backlog_bytes < _DRAINING_SHARE * peak_bytes:
            record.resting_until_ns = now_ns + self._settings.patience_ms * MS_NS
            entry.standing = Standing.SETTLED
            return Stay.DRAINING
        target = self._best_route(entry, route, unavoidable, evidence, now_ns)
        # Sharers see the same queue at the same time. If all k left, they would only collide elsewhere.
        stay_chance = _NEWCOMER_STAYS if newcomer else 1 / _sharers(record, entry.rate_bps)
        if isinstance(target, Route) and self._rng.random() < stay_chance:
            entry.standing = Standing.UNPROVEN
            return Stay.LOST_THE_DRAW
        return target

    def _contention(self, record: LinkRecord, entry: QpEntry) -> float:
        carries_qp = entry.route is not None and record in entry.route.links
        return record.contention(
            entry.rate_bps, carries_qp=carries_qp, queue_bytes=self._settings.queue_bytes
        )

    def _best_route(
        self, entry: QpEntry, route: Route, unavoidable: set[LinkRecord], evidence: Evidence, now_ns: int
    ) -> Route | Stay:
        fresh_ns = max(_FRESH_NS, 2 * self._settings.patience_ms * MS_NS)
        others = [other for other in entry.paths.by_port.values() if other is not route]
        for_loss = evidence.signal == "loss"
        most_suspects = (
            sum(r.suspected_loss_ratio > 0 for r in route.links if r not in unavoidable) - for_loss
        )
        # Congestion is a smaller harm than loss, so any queue will do for a QP that is losing packets.
        worst_allowed = float("inf") if for_loss else (1 - self._settings.margin) * evidence.contention
        ranked = []
        for other in others:
            links = [record for record in other.links if record not in unavoidable]
            if not links or other.black_holed or any(now_ns - (r.seen_ns or 0) > fresh_ns for r in links):
                continue
            suspects = sum(record.suspected_loss_ratio > 0 for record in links)
            contention = max(self._contention(record, entry) for record in links)
            if suspects <= most_suspects and contention <= worst_allowed:
                load = max(_load_in_qps(record, entry.rate_bps, now_ns) for record in links)
                # Coarse ranks leave ties to chance, so that hosts with the same view spread out.
                ranked.append(
                    ((suspects, int(contention), round(_LOAD_STEPS * load), self._rng.random()), other)
                )
        if ranked:
            return min(ranked, key=lambda pair: pair[0])[1]
        if others:
            return Stay.NO_BETTER_PATH
        return Stay.SHARED if entry.paths.explored else Stay.EXPLORING


def _sharers(record: LinkRecord, qp_bps: float) -> float:
    by_rate = record.throughput_bps / qp_bps if record.throughput_bps and qp_bps else 0.0
    return max(2.0, record.own_queue_pairs, by_rate)


def _load_in_qps(record: LinkRecord, qp_bps: float, now_ns: int) -> float:
    """The link's traffic, in multiples of this QP's rate."""
    known = max(record.own_bps, record.throughput_bps or 0.0) / qp_bps if qp_bps else record.own_queue_pairs
    queued_ago_ns = _BUSY_MEMORY_NS if record.congested_ns is None else now_ns - record.congested_ns
    return max(known, 0.9 * (1 - queued_ago_ns / _BUSY_MEMORY_NS))
