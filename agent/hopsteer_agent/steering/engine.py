"""The sender's loop: summaries and acknowledgements in, ports to set and probes to send out."""

import heapq
import itertools
from random import Random

from hopsteer_agent.steering.actions import Actions, Evidence
from hopsteer_agent.steering.counters import CounterWatch, NicCounters, attribute
from hopsteer_agent.steering.link_view import LinkView
from hopsteer_agent.steering.moves import Moves
from hopsteer_agent.steering.path_map import PathMap, Route
from hopsteer_agent.steering.policy import Policy, Stay
from hopsteer_agent.steering.prober import Prober
from hopsteer_agent.steering.qp_table import MAX_QUEUE_PAIRS, NOT_REGISTERED, QpEntry, QpTable, Standing
from hopsteer_agent.steering.settings import Mode, PolicySettings
from hopsteer_agent.steering.stays import stay_event
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import Link, QpKey, QpSummary

_DECISIONS_PER_TICK = 8
_AGE_EVERY_NS = 5 * SECOND_NS
_QUEUE_EXPLAINS_LOSS_NS = 200 * MS_NS
_SAMPLED_WITHIN_NS = 3 * SECOND_NS
_RATE_SMOOTHING_NS = 50 * MS_NS


class RegistrationError(Exception):
    """The job's fault, or a limit. The message goes back to the job."""


class Steering:
    def __init__(self, settings: PolicySettings, mode: Mode, rng: Random) -> None:
        self.table = QpTable()
        self.links = LinkView()
        self._settings = settings
        self._mode = mode
        self._rng = rng
        self._actions = Actions()
        self._policy = Policy(settings, rng)
        self._moves = Moves(settings, self._policy.trouble, lambda: self._actions)
        self._prober = Prober(settings.probes_per_s, rng)
        self._budget = TokenBucket(per_s=settings.moves_per_s, burst=max(1.0, settings.moves_per_s))
        self._by_local_qp: dict[tuple[str, int], QpEntry] = {}
        self._agenda: list[tuple[int, int, QpEntry]] = []
        self._on_agenda: set[QpEntry] = set()
        self._order = itertools.count()
        self._aged_ns = 0
        self._counters = CounterWatch()

    def register(
        self, qp: QpKey, udp_sport: int, now_ns: int, *, job: str | None = None, local_qp: int | None = None
    ) -> None:
        entry = self.table.find_or_add(qp, udp_sport)
        if entry is None:
            raise RegistrationError(f"the agent already tracks {MAX_QUEUE_PAIRS:,} QPs")
        if entry.registered:
            raise RegistrationError("this QP is already registered")
        if entry.udp_sport != udp_sport:
            if entry.seen_ns is not None and now_ns - entry.seen_ns < SECOND_NS:
                raise RegistrationError("telemetry shows this QP being sent from another socket")
            entry.place(None, 0.0)
        entry.udp_sport, entry.job, entry.local_qp = udp_sport, job, local_qp
        entry.registered, entry.confirmed, entry.unsteerable = True, False, None
        entry.failed_moves = entry.held_until_ns = 0
        if local_qp is not None:
            self._by_local_qp[qp.src, local_qp] = entry
        self._prober.add_queue_pair(entry.paths, unseen_port=None if entry.route else udp_sport)

    def unregister(self, qp: QpKey, now_ns: int) -> None:
        entry = self.table.entries.get(qp)
        if entry is not None and entry.registered:
            self._moves.fail(qp, "the job has gone", now_ns)
            self._counters.forget(qp)
            self._prober.remove_queue_pair(entry.paths, entry.udp_sport)
            if entry.local_qp is not None:
                self._by_local_qp.pop((qp.src, entry.local_qp), None)
            entry.registered, entry.job, entry.unsteerable = False, None, NOT_REGISTERED

    def acknowledge(self, qp: QpKey, move_id: int, error: str | None, now_ns: int) -> None:
        self._moves.acknowledge(qp, move_id, error, now_ns)

    def trouble(self, entry: QpEntry) -> Evidence | None:
        return self._policy.trouble(entry)

    def observe(self, summary: QpSummary, now_ns: int) -> None:
        """Takes a summary of traffic that this host sent, or of ACKs that echo its hops."""
        if summary.echoed:
            sender = self._by_local_qp.get((summary.qp.dst, summary.qp.dest_qp))
            # An ACK does not say which port its request used, so mid-move it could be either path.
            if sender is None or sender.qp in self._moves.in_flight:
                return
            summary = summary.as_forward(sender.qp.dest_qp, sender.udp_sport)
        if summary.is_probe:
            if paths := self.table.paths_between(summary.qp.src, summary.qp.dst):
                self._learn(paths, summary, 0.0, now_ns)
                self._prober.note_answer(paths, summary.udp_sport)
        elif entry := self.table.find_or_add(summary.qp, summary.udp_sport):
            self._observe_data(entry, summary, now_ns)

    def observe_counters(self, counters: NicCounters, now_ns: int) -> list[QpSummary]:
        """Returns what they say of each path, for the controller."""
        change = self._counters.change(counters, now_ns)
        if change is None:
            return []
        senders = self.table.sending(counters.sender, since_ns=change.since_ns - _SAMPLED_WITHIN_NS)
        moved_ns = max((entry.moved_ns for entry in senders), default=0)
        # A move reorders packets, and the receiver answers that with a NAK too.
        if any(e.qp in self._moves.in_flight for e in senders) or (
            change.naks and moved_ns >= change.since_ns
        ):
            return []
        change = change.since(moved_ns, now_ns)
        attributed = attribute(change, [entry for entry in senders if entry.lost is None], now_ns)
        for route, summary in attributed:
            self._count_loss(route, summary, summary.gaps, now_ns)
        for entry in senders if change.naks or change.timeouts else ():
            self._consider(entry, now_ns)
            if change.timeouts or not attributed:
                self._prober.hurry(entry.paths, now_ns)
        return [summary for _, summary in attributed]

    def is_settled(self, now_ns: int) -> bool:
        """Whether no move is under way or likely, and no suspect is on its way to being cleared."""
        lately_ns = now_ns - self._settings.longest_hold_down_ms * MS_NS
        return not (
            self._moves.in_flight
            or any(
                entry.moved_ns > lately_ns and self.trouble(entry) for entry in self.table.entries.values()
            )
            or any(record.is_recovering for record in self.links.records.values())
        )

    def _observe_data(self, entry: QpEntry, summary: QpSummary, now_ns: int) -> None:
        entry.packets += summary.packets
        if summary.lost is not None:
            entry.lost = (entry.lost or 0) + summary.lost
        route = self._learn(entry.paths, summary, entry.rate_bps, now_ns)
        if not summary.current or summary.cnps == summary.packets > 0:
            return
        entry.seen_ns = now_ns
        if not self._moves.note_port(entry, summary.udp_sport, now_ns):
            return
        if entry.registered and not entry.confirmed and entry.udp_sport != summary.udp_sport:
            self.unregister(entry.qp, now_ns)
            self._actions.revoked.append(entry.qp)
        rate_bps = summary.rate_bps
        if rate_bps is None:
            rate_bps = entry.rate_bps
        elif entry.rate_bps:
            weight = min(1.0, (summary.last_ns - summary.first_ns) / _RATE_SMOOTHING_NS)
            rate_bps = entry.rate_bps + weight * (rate_bps - entry.rate_bps)
        if route is None:  # no packet in this summary was stamped
            same_port = entry.udp_sport == summary.udp_sport
            route = entry.route if same_port else entry.paths.by_port.get(summary.udp_sport)
        if entry.route is None:
            self._prober.note_answer(entry.paths, summary.udp_sport)
        entry.place(route, rate_bps)
        entry.udp_sport, entry.confirmed = summary.udp_sport, True
        if entry not in self._on_agenda:
            self._consider(entry, now_ns)

    def _learn(self, paths: PathMap, summary: QpSummary, rate_bps: float, now_ns: int) -> Route | None:
        if not summary.hops:
            return None
        # A tally can outlive a rehash by one summary; only its counts are still news.
        path = summary.path
        if summary.current or path not in paths.routes:
            paths.hop_format = summary.hop_format
            route = paths.learn(
                summary.udp_sport, path, self.links, ends_at_host=summary.path_complete, now_ns=now_ns
            )
            route.path_id = summary.path_id
        else:
            route = paths.routes[path]
        if summary.samples:
            for record, hop in zip(route.links, summary.hops, strict=False):
                record.observe(hop, rate_bps, now_ns, self._settings.queue_bytes)
        if summary.lost is not None:
            self._count_loss(route, summary, summary.lost, now_ns)
        return route

    def _count_loss(self, route: Route, summary: QpSummary, lost: int, now_ns: int) -> None:
        if lost and (
            any(record.congested_within(_QUEUE_EXPLAINS_LOSS_NS, now_ns) for record in route.links)
            or summary.overflowing_hop(self._settings.queue_bytes) is not None
        ):
            return
        route.count(packets=summary.requests, lost=lost, gaps=summary.gaps, now_ns=now_ns)
        lossy = lost > 0 and route.loss_ratio >= self._settings.loss_ratio
        for record in route.links:
            if lossy:
                record.suspect(route.loss_ratio)
            elif record.suspected_loss_ratio:
                record.note_delivery(summary.requests, lost=lost)

    def _consider(self, entry: QpEntry, now_ns: int) -> None:
        evidence = self._policy.trouble(entry)
        if evidence is None:
            self._policy.note_calm(entry, now_ns)
        elif entry not in self._on_agenda and entry.qp not in self._moves.in_flight:
            self._schedule(entry, now_ns, self._policy.wait_ns(entry, evidence))
            entry.calm_since_ns = None

    def _schedule(self, entry: QpEntry, now_ns: int, wait_ns: int) -> None:
        heapq.heappush(self._agenda, (max(now_ns + wait_ns, entry.held_until_ns), next(self._order), entry))
        self._on_agenda.add(entry)
        # Probes are no use to a QP that could not move soon, or whose trouble no path avoids.
        could_move = entry.unsteerable is None and entry.held_until_ns < now_ns + SECOND_NS
        if could_move and not entry.trouble_is_shared:
            self._prober.hurry(entry.paths, now_ns)

    def tick(self, now_ns: int) -> Actions:
        for entry in self._moves.advance(now_ns):
            self._consider(entry, now_ns)
        for _ in range(_DECISIONS_PER_TICK):
            if not self._agenda or self._agenda[0][0] > now_ns:
                break
            entry = heapq.heappop(self._agenda)[2]
            self._on_agenda.discard(entry)
            self._decide(entry, now_ns)
        self._actions.probes, black_holes = self._prober.plan(now_ns)
        for paths, port in black_holes:
            self._leave_black_hole(paths, port, now_ns)
        if now_ns - self._aged_ns >= _AGE_EVERY_NS:
            self._aged_ns = now_ns
            self.table.age(now_ns, path_lifetime_ns=self._settings.path_lifetime_s * SECOND_NS)
        actions, self._actions = self._actions, Actions()
        return actions

    def _leave_black_hole(self, paths: PathMap, port: int, now_ns: int) -> None:
        unseen = (Link(None, None, f"the unseen path of port {port} to {paths.dst}"),)
        route = paths.by_port.get(port) or Route(unseen, self.links.along(unseen), port, ends_at_host=False)
        route.black_holed = True
        for record in route.links:
            record.suspect(0.5)
        for entry in self.table.entries.values():
            if entry.route is None and entry.paths is paths and entry.udp_sport == port:
                entry.place(route, entry.rate_bps)
            if entry.route is route:
                self._consider(entry, now_ns)

    def _decide(self, entry: QpEntry, now_ns: int) -> None:
        evidence = self._policy.trouble(entry)
        if evidence is None or entry.route is None or entry.qp in self._moves.in_flight:
            return
        if entry.unsteerable is not None:
            self._note_stay(entry, f"not steerable: {entry.unsteerable}", evidence, now_ns)
            return
        choice = self._policy.choose(entry, entry.route, evidence, now_ns)
        entry.trouble_is_shared = choice is Stay.SHARED
        if entry.standing is Standing.NEWCOMER:
            entry.standing = Standing.UNPROVEN  # its haste is good for one decision
        if isinstance(choice, Route) and self._mode == "shadow":
            self._note_stay(entry, evidence.signal, evidence, now_ns, choice)
        elif isinstance(choice, Route) and self._budget.take(now_ns):
            assert choice.port is not None
            self._moves.request(entry, choice, choice.port, evidence, now_ns)
        else:
            reason = Stay.NO_BUDGET if isinstance(choice, Route) else choice
            self._note_stay(entry, reason, evidence, now_ns)
            # Fresh telemetry brings a QP back to the agenda, but none comes out of a black hole.
            if entry.route.black_holed:
                self._schedule(entry, now_ns, self._settings.patience_ms * MS_NS)

    def _note_stay(
        self, entry: QpEntry, reason: str, evidence: Evidence, now_ns: int, would_take: Route | None = None
    ) -> None:
        if event := stay_event(entry, str(reason), evidence, now_ns, would_take):
            self._actions.events.append(event)
