"""Sends each shim the flow labels for its next QPs ahead of need, so that connecting never waits."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from hopsteer_agent.actuator.connection import Connection
from hopsteer_agent.steering.engine import Steering
from hopsteer_agent.steering.labels import labels_to_advise
from hopsteer_runtime.units import SECOND_NS

MAX_PAIRS = 4096
MAX_LABELS = 64
LEASE_MS = 3000

_RENEW_EVERY_NS = SECOND_NS
_REVIEW_EVERY_NS = SECOND_NS
# Together these bound the time that one round takes from steering.
_REVIEWS_PER_ROUND = 64
_MESSAGES_PER_ROUND = 256

_Pair = tuple[str, str]
_Labels = tuple[frozenset[int], frozenset[int]]


@dataclass(slots=True)
class _Listener:
    job: str | None
    # In order, so that a pair that keeps changing does not starve the others.
    unsent: dict[_Pair, None] = field(default_factory=dict)
    renewed_ns: int | None = None


class Advisor:
    def __init__(self, steering: Steering, counters: Counter[str]) -> None:
        self._steering = steering
        self._counters = counters
        self._listeners: dict[Connection, _Listener] = {}
        self._advice: dict[_Pair, _Labels] = {}
        self._unreviewed: list[_Pair] = []
        self._reviewed_ns = -_REVIEW_EVERY_NS
        self._rng = Random()

    def add(self, connection: Connection, job: str | None, now_ns: int) -> None:
        if not self._listeners:  # nobody has kept it fresh
            self._advice, self._unreviewed, self._reviewed_ns = {}, [], -_REVIEW_EVERY_NS
        self._listeners[connection] = _Listener(job, dict.fromkeys(self._advice))
        self.advise(now_ns)

    def remove(self, connection: Connection) -> None:
        self._listeners.pop(connection, None)

    def advise(self, now_ns: int) -> None:
        """One round. A job that is not reading is passed over, and its lease runs out."""
        if not self._listeners or self._steering.scope.mode == "shadow":
            return
        self._review(now_ns)
        share = max(1, _MESSAGES_PER_ROUND // len(self._listeners))
        for connection, listener in self._listeners.items():
            if not self._steering.scope.may_move(listener.job):
                if listener.renewed_ns is not None and connection.send({"type": "labels_valid", "for_ms": 0}):
                    listener.renewed_ns = None
                continue
            is_due = listener.renewed_ns is None or now_ns - listener.renewed_ns >= _RENEW_EVERY_NS
            self._send_changes(connection, listener, share)
            # After a freeze, what the shim still holds may be out of date.
            is_current = listener.renewed_ns is not None or not listener.unsent
            if is_due and is_current and connection.has_room:
                connection.send({"type": "labels_valid", "for_ms": LEASE_MS})
                listener.renewed_ns = now_ns

    def _review(self, now_ns: int) -> None:
        path_maps = self._steering.table.path_maps
        if not self._unreviewed and now_ns - self._reviewed_ns >= _REVIEW_EVERY_NS:
            explored = (pair for pair, paths in path_maps.items() if paths.explored)
            self._unreviewed, self._reviewed_ns = list({*self._advice, *explored}), now_ns
        for _ in range(min(_REVIEWS_PER_ROUND, len(self._unreviewed))):
            pair = self._unreviewed.pop()
            labels = labels_to_advise(path_maps[pair], now_ns) if pair in path_maps else None
            labels = labels if labels and any(labels) else None
            if labels == self._advice.get(pair):
                continue
            if labels is None:
                del self._advice[pair]
            elif pair in self._advice or len(self._advice) < MAX_PAIRS:
                self._advice[pair] = labels
            else:
                self._counters["advice_shed"] += 1
                continue
            for listener in self._listeners.values():
                listener.unsent[pair] = None
                if len(listener.unsent) > 2 * MAX_PAIRS:  # a job that is frozen or stopped for good
                    del listener.unsent[next(iter(listener.unsent))]

    def _send_changes(self, connection: Connection, listener: _Listener, most: int) -> None:
        for pair in list(islice(listener.unsent, most)):
            # Each job gets an order of its own, or the first QP to every peer would take the same uplink.
            tiers = (self._rng.sample(sorted(tier), len(tier)) for tier in self._advice.get(pair, ()))
            labels = [label for tier in tiers for label in tier][:MAX_LABELS]
            message: dict[str, object] = {
                "type": "labels",
                "src": pair[0],
                "dst": pair[1],
                "flow_labels": labels,
            }
            if not (connection.has_room and connection.send(message)):
                return
            del listener.unsent[pair]
            self._counters["advice_sent"] += 1
