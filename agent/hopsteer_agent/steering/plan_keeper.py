"""The agent's side of the central loop: what it offers the planner, and the plan that it is keeping to.

The loops do not fight, because each kind of trouble has one owner. Congestion that the plan foresaw is the
planner's. Loss is the agent's, and so is congestion that outlasts the plan's landing. A path that a QP left
against the plan is withheld from offers, so the planner cannot send it back.
"""

import heapq
from collections import OrderedDict

from hopsteer_agent.steering.path_map import PathMap
from hopsteer_agent.steering.qp_table import Lease, QpEntry, QpTable
from hopsteer_agent.steering.scope import Scope
from hopsteer_proto import plans
from hopsteer_proto.plans import FULL_LOAD, Offer, OfferedQp, Pair, Plan
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import Path

_REMEMBERED_OFFERS = 64
_LONGEST_LIFETIME_NS = 600 * SECOND_NS


class PlanKeeper:
    def __init__(self, table: QpTable, scope: Scope) -> None:
        self.epoch = 0
        self.expires_ns = 0
        self.counters = {"taken": 0, "out_of_date": 0}
        self._table = table
        self._scope = scope
        self._sequence = 0
        self._offered_ns: OrderedDict[int, int] = OrderedDict()
        self._queue_pairs: list[OfferedQp] = []
        self._path_maps: dict[Pair, list[Path]] = {}
        self._leased: list[QpEntry] = []

    def start_afresh(self) -> None:
        """The next offer goes to a controller that has heard none."""
        self._queue_pairs, self._path_maps = [], {}

    def has_trouble(self, now_ns: int) -> bool:
        """Whether a plan is in force, or a QP that one could move has met congestion since the last offer."""
        entries = self._table.entries.values()
        return now_ns < self.expires_ns or any(
            e.was_troubled and self._is_plannable(e, now_ns) for e in entries
        )

    def offer(self, now_ns: int) -> Offer | None:
        entries = [entry for entry in self._table.entries.values() if self._is_plannable(entry, now_ns)]
        if len(entries) > plans.MAX_OFFERED_QUEUE_PAIRS:
            entries = heapq.nlargest(plans.MAX_OFFERED_QUEUE_PAIRS, entries, key=lambda entry: entry.rate_bps)
        if not (entries or self._queue_pairs):
            return None
        offered = [_offered(entry, now_ns) for entry in entries]
        is_same, self._queue_pairs = offered == self._queue_pairs, offered
        self._sequence += 1
        self._offered_ns[self._sequence] = now_ns
        if len(self._offered_ns) > _REMEMBERED_OFFERS:
            self._offered_ns.popitem(last=False)
        return Offer(
            sequence=self._sequence,
            plan_epoch=self.epoch,
            queue_pairs=None if is_same else offered,
            path_maps=self._changed_maps(dict.fromkeys(entry.paths for entry in entries), now_ns),
        )

    def take(self, plan: Plan, now_ns: int) -> list[QpEntry]:
        """Returns the QPs that the plan covers."""
        offered_ns = self._offered_ns.get(plan.offer_sequence)
        if plan.epoch <= self.epoch or offered_ns is None or offered_ns + plan.lifetime_ns <= now_ns:
            self.counters["out_of_date"] += 1
            return []
        self.counters["taken"] += 1
        self.epoch, self.expires_ns = plan.epoch, offered_ns + min(plan.lifetime_ns, _LONGEST_LIFETIME_NS)
        earlier = {entry: entry.lease for entry in self._leased}
        self.drop()
        for assignment in plan.assignments:
            entry = self._table.entries.get(assignment.qp)
            if entry is None or not self._is_plannable(entry, now_ns):
                continue
            # A QP that has found its own way since the offer must not be sent back to an overloaded link.
            if entry.strayed_ns <= offered_ns or assignment.load_after <= FULL_LOAD:
                # A plan that only confirms the last must not make the agent wait for its landing again.
                old = earlier.get(entry)
                since_ns = old.since_ns if old and old.assignment.path == assignment.path else now_ns
                entry.lease = Lease(assignment, plan.epoch, since_ns, self.expires_ns)
                self._leased.append(entry)
        return self._leased

    def drop(self) -> None:
        for entry in self._leased:
            entry.lease = None
        self._leased = []

    def _is_plannable(self, entry: QpEntry, now_ns: int) -> bool:
        return (
            entry.unsteerable is None
            and now_ns >= entry.plannable_after_ns
            and entry.rate_bps > 0
            and entry.route is not None
            # Links with no names cannot be matched with other hosts' links.
            and entry.route.path[0].switch_id is not None
            and (
                entry.trials_left(now_ns) > 0
                if entry.paths.foresight.is_misled
                else not entry.paths.is_doubted
            )
            and self._scope.may_move(entry.job)
        )

    def _changed_maps(self, path_maps: dict[PathMap, None], now_ns: int) -> dict[Pair, list[Path]]:
        changed: dict[Pair, list[Path]] = {}
        sent = {}
        for paths in path_maps:
            pair = (paths.src, paths.dst)
            usable = [route.path for route in paths.by_port.values() if route.suits_plans(now_ns)]
            usable = usable[: plans.MAX_OFFERED_PATHS]
            sent[pair] = self._path_maps.get(pair, [])
            if set(usable) != set(sent[pair]) and len(changed) < plans.MAX_MAPS_PER_OFFER:
                changed[pair] = sent[pair] = usable
        self._path_maps = sent
        return changed


def _offered(entry: QpEntry, now_ns: int) -> OfferedQp:
    assert entry.route is not None
    lease = entry.lease_at(now_ns)
    # The next plan must build on the moves that this one still has to make.
    path = lease.assignment.path if lease and not lease.is_followed else entry.route.path
    troubled, entry.was_troubled, entry.offered_ns = entry.was_troubled, False, now_ns
    return OfferedQp(entry.qp, entry.job, path, troubled)
