"""Moves where probes cannot say which port leads where: a QP tries ports, and remembers what they gave it.

Probes that mislead about ports still show which paths exist and how busy they are. So the policy decides as
ever whether a move is worth making, and only the port is a guess. With no probes, that too is a guess.
"""

from random import Random

from hopsteer_agent.steering.by_load import Sidestep
from hopsteer_agent.steering.foresight import Blindness
from hopsteer_agent.steering.path_map import Route, Step
from hopsteer_agent.steering.policy import Policy
from hopsteer_agent.steering.prober import FIRST_PORT, LAST_PORT
from hopsteer_agent.steering.qp_table import QpEntry, Standing
from hopsteer_agent.steering.stays import Stay
from hopsteer_proto.records import Evidence
from hopsteer_runtime.units import MS_NS, SECOND_NS

# Of a QP's trials, these are left for following plans, and these too if no probe shows a better path.
_KEPT_FOR_PLANS, _KEPT_IF_UNGUIDED = 24, 36
# On a full fabric, QPs that keep trying keep making worse collisions. So a search ends, and from then on only
# a QP that has well under half of its link tries again.
_SEARCH_FOR_NS, _SEARCH_EVERY_NS = 1500 * MS_NS, 60 * SECOND_NS
_STARVED_SHARE = 0.4
# If both left a shared link as readily, neither would get it to itself.
_NEWCOMER_LEAVES, _HOLDER_LEAVES = 0.9, 0.3


class Chooser:
    def __init__(self, policy: Policy, rng: Random) -> None:
        self._policy = policy
        self._rng = rng

    def choose(self, entry: QpEntry, route: Route, evidence: Evidence, now_ns: int) -> Step | Stay:
        blindness = entry.paths.foresight.blindness(now_ns)
        # Loss has its own hold-down, and a long search for a free path must not prevent an escape.
        may_try = blindness is not None and (evidence.is_fault or entry.trials_left(now_ns) > _KEPT_FOR_PLANS)
        only = entry.own_ports if blindness is Blindness.MISLED and not may_try else None
        chosen = self._policy.choose(entry, route, evidence, now_ns, only=only)
        if isinstance(chosen, Sidestep):
            step = self.step_to(entry, chosen.route)
            return step._replace(is_sidestep=True) if step.route else Stay.NO_BETTER_PATH
        if isinstance(chosen, Route):
            return self.step_to(entry, chosen)
        if blindness is None or chosen not in (Stay.EXPLORING, Stay.NO_BETTER_PATH):
            return chosen
        if not may_try:
            return Stay.NO_TRIALS
        if entry.paths.foresight.is_heard(now_ns):
            return chosen
        if evidence.is_fault:
            return self._back_to_safety(entry, route) or self._trial(entry)
        return self._try_unguided(entry, route, evidence, now_ns)

    def _try_unguided(self, entry: QpEntry, route: Route, evidence: Evidence, now_ns: int) -> Step | Stay:
        if entry.searched_ns is None or now_ns - entry.searched_ns >= _SEARCH_EVERY_NS:
            entry.searched_ns = now_ns
        is_searching = (
            now_ns < entry.searched_ns + _SEARCH_FOR_NS and entry.trials_left(now_ns) > _KEPT_IF_UNGUIDED
        )
        speed_bps = route.links[route.path.index(evidence.links[0])].speed_bps
        is_starved = bool(speed_bps and entry.sending_bps and entry.sending_bps < _STARVED_SHARE * speed_bps)
        if not (is_starved or is_searching):
            return Stay.NO_TRIALS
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
