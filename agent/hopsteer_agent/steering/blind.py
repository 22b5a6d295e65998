"""Rehashing on loss that only a port's counters show, for hosts with no hop telemetry.

The counter does not say which QP lost, and a new port may lead anywhere. So a few QPs at a time get a random
port, the next count judges the trial, and one that did harm is undone. No port cures loss on the host's own
link or in an incast, so trials grow ever rarer until the port has been calm.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from hopsteer_agent.steering.moves import Moves
from hopsteer_agent.steering.path_map import Step
from hopsteer_agent.steering.qp_table import QpEntry, QpTable
from hopsteer_agent.steering.scope import Scope
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_agent.steering.stays import Stay, stay_event
from hopsteer_proto.records import Evidence, Move
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.units import MS_NS, SECOND_NS

# Those that a flow label can give.
_PORTS = range(49_153, 65_536)
_LEAST_LOSSES = 3
_TRIALS_PER_ROUND = 16
_SPARE_TRIALS = 2
_LONGEST_HOLD_NS = 600 * SECOND_NS
_FORGIVE_A_TRIAL_AFTER_NS = 60 * SECOND_NS
_TELEMETRY_GONE_AFTER_NS = 10 * SECOND_NS
# A move reorders packets, and the receiver answers that with NAKs too.
_REORDERING_NS = 20 * MS_NS
_WORSE_FACTOR, _WORSE_DEVIATIONS = 1.1, 3


class Count(NamedTuple):
    """What a port counted from `since_ns` on. `losses` are NAKs and timeouts."""

    since_ns: int
    packets: int
    losses: int

    @property
    def ratio(self) -> float:
        return self.losses / max(1, self.packets, self.losses)


@dataclass(slots=True)
class _Port:
    window: Count | None = None
    was_lossy: bool = False
    # The QPs on trial, each with the port that it left, and the loss before.
    trial: dict[QpEntry, int] = field(default_factory=dict)
    ratio_before: float = 0.0
    is_undoing: bool = False
    trials: int = 0
    held_until_ns: int = 0
    calm_since_ns: int = 0


class BlindRehash:
    def __init__(
        self,
        settings: PolicySettings,
        scope: Scope,
        table: QpTable,
        moves: Moves,
        budget: TokenBucket,
        rng: Random,
        log: Callable[[Move], None],
    ) -> None:
        self._settings = settings
        self._window_ns = settings.blind_window_ms * MS_NS
        self._scope = scope
        self._table = table
        self._moves = moves
        self._budget = budget
        self._rng = rng
        self._log = log
        self._ports: dict[str, _Port] = {}

    def observe(self, name: str, addresses: Sequence[str], count: Count | None, now_ns: int) -> None:
        """Takes each reading of a port, or `None` if that gave no count of loss."""
        if not self._settings.blind_rehash:
            return
        port = self._ports.setdefault(name, _Port())
        port.trial = {e: left for e, left in port.trial.items() if self._moves.is_rehashing(e)}
        if count is None or not all(
            self._moves.was_applied_by(entry, count.since_ns - _REORDERING_NS) for entry in port.trial
        ):
            port.window = None
            return
        if port.window:
            count = Count(
                port.window.since_ns, port.window.packets + count.packets, port.window.losses + count.losses
            )
        port.window = count
        if now_ns - count.since_ns < self._window_ns:
            return
        senders = self._unseen_senders(addresses, now_ns)
        # The port's ratio dilutes one QP's loss among the packets of all.
        is_lossy = (
            count.losses >= _LEAST_LOSSES and count.ratio * max(1, len(senders)) >= self._settings.loss_ratio
        )
        if port.trial and not is_lossy and count.packets * port.ratio_before < 2 * _LEAST_LOSSES:
            return  # the job is resting, and that is no cure
        if port.trial:
            self._judge(port, count, now_ns, is_lossy=is_lossy)
        elif is_lossy and port.was_lossy and now_ns >= port.held_until_ns:
            self._try(port, senders, count, now_ns)
        port.window, port.was_lossy = None, is_lossy
        if is_lossy or now_ns - port.calm_since_ns >= _FORGIVE_A_TRIAL_AFTER_NS:
            port.trials, port.calm_since_ns = max(0, port.trials - (not is_lossy)), now_ns

    def _unseen_senders(self, addresses: Sequence[str], now_ns: int) -> list[QpEntry]:
        """None, if telemetry shows any path from the port: the informed policy then has the counters."""
        entries = [entry for address in addresses for entry in self._table.sending(address, since_ns=0)]
        if any(e.route and e.seen_ns and now_ns - e.seen_ns < _TELEMETRY_GONE_AFTER_NS for e in entries):
            return []
        return [entry for entry in entries if entry.unsteerable is None]

    def _try(self, port: _Port, senders: list[QpEntry], count: Count, now_ns: int) -> None:
        size = math.ceil(len(senders) / _TRIALS_PER_ROUND)
        free = [entry for entry in senders if entry.qp not in self._moves.in_flight]
        free.sort(key=lambda entry: (not self._scope.may_move(entry.job), entry.moved_ns))
        evidence = _evidence(count)
        for entry in free[:size]:
            to_port = self._rng.choice([p for p in self._rng.sample(_PORTS, 2) if p != entry.udp_sport])
            if self._scope.is_frozen(entry.job):
                self._stay(entry, Stay.FROZEN, evidence, now_ns)
            elif self._scope.is_shadowed(entry.job):
                self._stay(entry, "blind rehash", evidence, now_ns, Step(to_port, None))
            elif self._budget.take(now_ns):
                port.trial[entry] = entry.udp_sport
                self._moves.rehash(entry, to_port, evidence, now_ns)
            else:
                self._stay(entry, Stay.NO_BUDGET, evidence, now_ns)
        if port.trial:
            port.trials, port.ratio_before, port.is_undoing = port.trials + 1, count.ratio, False
            doublings = port.trials - min(len(senders), _TRIALS_PER_ROUND) - _SPARE_TRIALS
            hold_ns = min(self._window_ns << doublings, _LONGEST_HOLD_NS) if doublings > 0 else 0
            port.trials -= hold_ns == _LONGEST_HOLD_NS
            port.held_until_ns = now_ns + hold_ns

    def _judge(self, port: _Port, count: Count, now_ns: int, *, is_lossy: bool) -> None:
        expected = port.ratio_before * max(count.packets, count.losses)
        is_worse = (
            is_lossy
            and not port.is_undoing
            and count.losses > _WORSE_FACTOR * expected + _WORSE_DEVIATIONS * math.sqrt(expected)
        )
        after = _evidence(count) if is_lossy else None
        trial, port.trial, port.is_undoing = port.trial, {}, is_worse
        for entry, left_port in trial.items():
            outcome = "worse" if is_worse else "still in trouble" if is_lossy else "cured"
            self._moves.conclude(entry, outcome, now_ns, after)
            if after and is_worse and self._scope.may_move(entry.job):
                port.trial[entry] = entry.udp_sport
                self._moves.rehash(entry, left_port, after, now_ns, is_undo=True)

    def _stay(
        self, entry: QpEntry, reason: str, evidence: Evidence, now_ns: int, would_take: Step | None = None
    ) -> None:
        if event := stay_event(entry, str(reason), evidence, now_ns, would_take):
            self._log(event)


def _evidence(count: Count) -> Evidence:
    return Evidence(signal="loss", links=(), contention=0, qp_bps=0, loss_ratio=count.ratio)
