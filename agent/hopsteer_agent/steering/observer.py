"""Turns summaries and NIC counters into what the agent knows of its QPs, paths and links."""

from collections.abc import Callable

from hopsteer_agent.steering.counters import (
    Change,
    CounterWatch,
    NicCounters,
    as_summary,
    attribute,
    starved_route,
)
from hopsteer_agent.steering.drops import DropNotice, DropWatch
from hopsteer_agent.steering.errands import ERRAND_PORTS, Errands
from hopsteer_agent.steering.link_view import LinkView
from hopsteer_agent.steering.moves import Moves
from hopsteer_agent.steering.newsdesk import Newsdesk, uses_of
from hopsteer_agent.steering.path_map import PathMap, Route
from hopsteer_agent.steering.port_ledger import PortLedger
from hopsteer_agent.steering.prober import Prober
from hopsteer_agent.steering.qp_table import QpEntry, QpTable
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_agent.steering.trouble import Trouble
from hopsteer_proto.inquiry import PathUse
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import PROBE_QP, Link, QpKey, QpSummary

# A gap shows only when the next packet arrives, which for a probe is long after the queue dropped it.
_QUEUE_EXPLAINS_GAPS_NS = 200 * MS_NS
_QUEUE_EXPLAINS_NAKS_NS = 25 * MS_NS
_SAMPLED_WITHIN_NS = 3 * SECOND_NS
_SEARCH_FOR_NS = 500 * MS_NS


class Observer:
    """Calls `consider` with each QP of which there is news, and `revoke` with each false registration."""

    def __init__(
        self,
        settings: PolicySettings,
        table: QpTable,
        trouble: Trouble,
        moves: Moves,
        prober: Prober,
        errands: Errands,
        newsdesk: Newsdesk,
        *,
        consider: Callable[[QpEntry, int], None],
        revoke: Callable[[QpKey, int], None],
    ) -> None:
        self.links = LinkView()
        self.hop_format: str | None = None
        self.counters = CounterWatch()
        self.by_local_qp: dict[tuple[str, int], QpEntry] = {}
        self._drops = DropWatch(settings.loss_ratio)
        self._ledgers: dict[str, PortLedger] = {}
        self._settings = settings
        self._table = table
        self._trouble = trouble
        self._moves = moves
        self._prober = prober
        self._errands = errands
        self._newsdesk = newsdesk
        self._consider = consider
        self._revoke = revoke

    def observe(self, summary: QpSummary, now_ns: int) -> None:
        """Takes a summary of traffic that this host sent, or of ACKs that echo its hops."""
        if summary.echoed:
            sender = self.by_local_qp.get((summary.qp.dst, summary.qp.dest_qp))
            # An ACK does not say which port its request used, so mid-move it could be either path.
            if sender is None or sender.qp in self._moves.in_flight:
                return
            summary = summary.as_forward(sender.qp.dest_qp, sender.udp_sport)
        if summary.is_probe:
            paths = self._table.paths_between(summary.qp.src, summary.qp.dst)
            if summary.udp_sport in ERRAND_PORTS and not (
                paths and self._prober.uses(paths, summary.udp_sport)
            ):
                self._errands.observe(summary, now_ns)
            elif paths:
                paths.answers_go_missing = summary.lost is None
                self._learn(paths, summary, None, now_ns)
                self._prober.note_answer(paths, summary.udp_sport, now_ns)
        elif entry := self._table.find_or_add(summary.qp, summary.udp_sport):
            self._observe_data(entry, summary, now_ns)

    def observe_drop(self, notice: DropNotice, now_ns: int) -> None:
        """Takes a switch's word that it dropped packets that this host sent."""
        entry, port = self._table.entries.get(notice.qp), notice.udp_sport
        if (paths := self._table.paths_between(notice.qp.src, notice.qp.dst)) is None:
            return
        route = paths.by_port.get(port)
        if entry and entry.udp_sport == port and entry.qp not in self._moves.in_flight:
            route = entry.route or route or self._unseen_route(paths, port)
            entry.place(route, entry.rate_bps)
        if route:
            self._drops.count(route, notice, now_ns)
        if entry:
            self._consider(entry, now_ns)

    def skip_counters(self, counters: NicCounters, now_ns: int) -> None:
        """Takes a reading that says nothing of loss."""
        self._newsdesk.note_counters(counters, now_ns)
        self.counters.forget(counters.sender)

    def observe_counters(self, counters: NicCounters, now_ns: int, interval_ns: int = 0) -> list[QpSummary]:
        """Returns what they say of each path, for the controller. Of a whole port's, that is known later.

        If readings are `interval_ns` apart, a queue at any time between them explains their NAKs.
        """
        self._newsdesk.note_counters(counters, now_ns)
        change = self.counters.change(counters, now_ns)
        usable = change and self._react(counters.sender, change, now_ns, interval_ns)
        if not isinstance(counters.sender, str):
            sampled = [e for e in self._table.sending(counters.sender, since_ns=0) if e.lost is None]
            parts = usable.split(now_ns) if usable else []
            return [summary for part, end_ns in parts for _, summary in attribute(part, sampled, end_ns)]
        if (ledger := self._ledgers.get(counters.sender)) is None:
            senders = (e for e in self._table.sending(counters.sender, since_ns=0) if e.requests)
            ledger = self._ledgers[counters.sender] = PortLedger(senders, now_ns)
        if change:
            ledger.note_change(change, now_ns)
        if usable:
            ledger.hold(usable, now_ns)
        summaries = []
        for verdict in ledger.settle(now_ns):
            if len(verdict.uses) > 1:
                self._newsdesk.note_shared(verdict)
            else:
                summaries.append(as_summary(verdict.uses[0], verdict.change, verdict.end_ns))
        return summaries

    def note_closed(self, entry: QpEntry, now_ns: int) -> None:
        self.counters.forget(entry.qp)
        if ledger := self._ledgers.get(entry.qp.src):
            ledger.note_closed(entry, now_ns)

    def _react(self, sender: QpKey | str, change: Change, now_ns: int, interval_ns: int) -> Change | None:
        """Steers at once, on a guess at who sent. Returns the part of the change that no move has spoiled."""
        senders = self._table.sending(sender, since_ns=change.since_ns - _SAMPLED_WITHIN_NS)
        moved_ns = max((entry.moved_ns for entry in senders), default=0)
        if change.timeouts:
            self._drops.note_timeout(sender if isinstance(sender, str) else sender.src, now_ns)
            self._newsdesk.note_stalls(uses_of(self._table.sending(sender, since_ns=0)), now_ns)
        # A move reorders packets, and the receiver answers that with a NAK too.
        if any(e.qp in self._moves.in_flight for e in senders) or (
            change.naks and moved_ns >= change.since_ns
        ):
            return None
        change = change.since(moved_ns, now_ns)
        sampled = [entry for entry in senders if entry.lost is None]
        attributed = attribute(change, sampled, now_ns)
        inferred = []
        if not attributed and (starved := starved_route(sampled)):
            # An inference is good enough to try a move on, but not to name a link by.
            on_route = [entry for entry in sampled if entry.route is starved]
            inferred = [] if any(map(self._trouble.of, on_route)) else attribute(change, on_route, now_ns)
        for route, summary in attributed or inferred:
            self._count_loss(route, summary, summary.gaps, _QUEUE_EXPLAINS_NAKS_NS + interval_ns, now_ns)
        for entry in senders if change.naks or change.timeouts else ():
            self._consider(entry, now_ns)
            if change.timeouts or not attributed:
                self._prober.hurry(entry.paths, now_ns, now_ns + _SEARCH_FOR_NS)
        return change

    def _unseen_route(self, paths: PathMap, port: int) -> Route:
        unseen = (Link(None, None, f"the unseen path of port {port} to {paths.dst}"),)
        return Route(unseen, self.links.along(unseen), port, ends_at_host=False)

    def note_black_hole(self, paths: PathMap, port: int, now_ns: int) -> None:
        route = paths.by_port.get(port) or self._unseen_route(paths, port)
        if not self._drops.trusts_silence(paths, now_ns):
            route.unanswered_probes = 0
            return
        route.black_holed = True
        self._newsdesk.note_stalls([PathUse(QpKey(paths.src, paths.dst, PROBE_QP), route.path)], now_ns)
        for record in route.links:
            record.suspect(0.5)
        for entry in self._table.entries.values():
            is_on_port = entry.paths is paths and entry.udp_sport == port and not paths.foresight.is_misled
            if entry.route is None and is_on_port:
                entry.place(route, entry.rate_bps)
            if entry.route is route:
                self._consider(entry, now_ns)

    def _observe_data(self, entry: QpEntry, summary: QpSummary, now_ns: int) -> None:
        entry.packets += summary.packets
        entry.requests += summary.requests
        if summary.requests:
            entry.uncounted_bytes += summary.psn_advance * summary.request_bytes / summary.requests
        if summary.lost is not None:
            entry.lost = (entry.lost or 0) + summary.lost
        route = self._learn(entry.paths, summary, entry, now_ns)
        if summary.requests and (ledger := self._ledgers.get(entry.qp.src)):
            ledger.note_summary(entry, route or entry.paths.route_of_data(summary.udp_sport), summary, now_ns)
        if not summary.current or summary.cnps == summary.packets > 0:
            return
        entry.first_seen_ns, entry.seen_ns = entry.first_seen_ns or now_ns, now_ns
        if not self._moves.note_port(entry, summary.udp_sport, now_ns):
            return
        if entry.registered and not entry.confirmed and entry.udp_sport != summary.udp_sport:
            self._revoke(entry.qp, now_ns)
        if route is None:  # no packet in this summary was stamped
            same_port = entry.udp_sport == summary.udp_sport
            route = entry.route if same_port else entry.paths.route_of_data(summary.udp_sport)
        if entry.route is None:
            self._prober.note_data(entry.paths, summary.udp_sport)
        entry.take_rates(route, summary)
        entry.udp_sport, entry.confirmed = summary.udp_sport, True
        self._consider(entry, now_ns)

    def _learn(self, paths: PathMap, summary: QpSummary, entry: QpEntry | None, now_ns: int) -> Route | None:
        if not summary.hops:
            return None
        self.hop_format = summary.hop_format or self.hop_format
        # A tally can outlive a rehash by one summary; only its counts are still news.
        route = None if summary.current else paths.routes.get(summary.path)
        route = route or paths.learn(summary, self.links, now_ns)
        if summary.samples:
            # The link's counter covers the same packets as the summary's rate, and not as the smoothed one.
            rate_bps = entry and summary.rate_bps
            surplus_bps = 0.0
            if entry and rate_bps:
                surplus_bps = rate_bps - entry.rate_bps if route is entry.route else rate_bps
            for record, hop in zip(route.links, summary.hops, strict=False):
                record.observe(hop, record.own_bps + surplus_bps, now_ns, self._settings.queue_bytes)
        if summary.lost is not None:
            self._count_loss(route, summary, summary.lost, _QUEUE_EXPLAINS_GAPS_NS, now_ns)
        else:
            self._drops.note_delivery(route, summary, now_ns)
        return route

    def _count_loss(self, route: Route, summary: QpSummary, lost: int, explains_ns: int, now_ns: int) -> None:
        is_queued = (lost or route.tally) and (
            any(record.congested_within(explains_ns, now_ns) for record in route.links)
            or summary.overflowing_hop(self._settings.queue_bytes) is not None
        )
        if lost and is_queued:
            return
        # A queue's excused gaps, and a new port's probe, which can show none, would make a path look clean.
        if route.tally and not is_queued and (not summary.is_probe or summary.udp_sport == route.port):
            route.tally.packets += summary.requests
            route.tally.gaps += summary.gaps if lost > 0 else 0
        route.count(packets=summary.requests, lost=lost, gaps=summary.gaps, now_ns=now_ns)
        lossy = lost > 0 and route.loss_ratio >= self._settings.loss_ratio
        for record in route.links:
            if lossy:
                record.suspect(route.loss_ratio)
            elif record.proving_run:
                record.note_delivery(summary.requests, lost=lost)
