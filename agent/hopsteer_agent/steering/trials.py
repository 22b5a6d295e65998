"""Moves where probes cannot say which port leads where: a QP tries ports, and remembers what they gave it.

Probes that mislead about ports still show which paths exist and how busy they are. So the policy decides as
ever whether a move is worth making, and only the port is a guess. With no probes, that too is a guess.
"""

from random import Random

from hopsteer_agent.steering.by_load import Sidestep
from hopsteer_agent.steering.path_map import Route, Step
from hopsteer_agent.steering.policy import Policy
from hopsteer_agent.steering.prober import FIRST_PORT, LAST_PORT
from hopsteer_agent.steering.qp_table import QpEntry, Search, Standing
from hopsteer_agent.steering.stays import Stay
from hopsteer_proto.records import Evidence
from hopsteer_runtime.units import MS_NS, SECOND_NS

# Of a QP's trials, these are left for following plans, and these too if no probe shows a better path.
_KEPT_FOR_PLANS, _KEPT_IF_UNGUIDED = 24, 36
# On a full fabric, QPs that keep trying keep making worse collisions. So a search ends, and from then on only
# a QP that has well under half of its link tries again.
_SEARCH_FOR_NS, _SEARCH_EVERY_NS = 1500 * MS_NS, 60 * SECOND_NS
_NEW_TROUBLE_AFTER_NS = 5 * SECOND_NS
_STARVED_SHARE = 0.4
# If both left a shared link as readily, neither would get it to itself.
_NEWCOMER_LEAVES, _HOLDER_LEAVES = 0.9, 0.3


class Chooser:
    def __init__(self, policy: Policy, rng: Random) -> None:
        self._policy = policy
        self._rng = rng

    def choose(self, entry: QpEntry, route: Route, evidence: Evidence, now_ns: int) -> Step | Stay:
        foresight = entry.paths.foresight
        is_blind, is_guided = foresight.blindness(now_ns) is not None, foresight.is_heard(now_ns)
        # Loss has its own hold-down, and a long search for a free path must not prevent an escape.
        may_try = is_blind and (evidence.is_fault or _may_search(entry, route, is_guided, now_ns))
        only = entry.own_ports if foresight.is_misled and not may_try else None
        chosen = self._policy.choose(entry, route, evidence, now_ns, only=only)
        if isinstance(chosen, Sidestep):
            step = self.step_to(entry, chosen.route)
            return step._replace(is_sidestep=True) if step.route else Stay.NO_BETTER_PATH
        if isinstance(chosen, Route):
            return self.step_to(entry, chosen)
        if not is_blind or chosen not in (Stay.EXPLORING, Stay.NO_BETTER_PATH):
            return chosen
        if not may_try:
            return Stay.NO_TRIALS
        if is_guided:
            return chosen
        if evidence.is_fault:
            return self._back_to_safety(entry, route) or self._trial(entry)
        chance = _NEWCOMER_LEAVES if entry.standing is Standing.NEWCOMER else _HOLDER_LEAVES
        return self._trial(entry) if self._rng.random() < chance else Stay.LOST_THE_DRAW

    def step_to(self, entry: QpEntry, route: Route) -> Step:
        port = entry.own_ports.get(route.path) if entry.paths.foresight.is_misled else route.port
        return self._trial(entry) if port is None else Step(port, route)

    def _back_to_safety(self, entry: QpEntry, route: Route) -> Step | None:
        for path, port in reversed(entry.own_ports.items()):
            other = entry.paths.routes.get(path)
            if other and other is not route and not (other.loss_ratio or other.avoided):
                return Step(port, other)
        return None

    def _trial(self, entry: QpEntry) -> Step:
        tried = {entry.udp_sport, *entry.own_ports.values()}
        while (port := self._rng.randint(FIRST_PORT, LAST_PORT)) in tried:
            pass
        return Step(port, None)


def _is_starved(entry: QpEntry, route: Route) -> bool:
    speed_bps = min((record.speed_bps for record in route.links if record.speed_bps), default=None)
    if not (speed_bps and entry.sending_bps and entry.rate_bps):
        return False
    # A QP that shares its own NIC is slow for that reason.
    nic_bps = max(entry.nic.bps, entry.rate_bps)
    return entry.sending_bps < _STARVED_SHARE * speed_bps * entry.rate_bps / nic_bps


def _may_search(entry: QpEntry, route: Route, is_guided: bool, now_ns: int) -> bool:
    search = entry.search
    if (
        not search
        or now_ns - search.looked_ns >= _NEW_TROUBLE_AFTER_NS
        or now_ns - search.began_ns >= _SEARCH_EVERY_NS
    ):
        search = entry.search = Search(now_ns, now_ns)
    search.looked_ns = now_ns
    if _is_starved(entry, route):
        return entry.trials_left(now_ns) > _KEPT_FOR_PLANS
    kept = _KEPT_FOR_PLANS if is_guided else _KEPT_IF_UNGUIDED
    return now_ns - search.began_ns < _SEARCH_FOR_NS and entry.trials_left(now_ns) > kept
