"""What a move achieved, and how long its QP must wait before the next."""

from hopsteer_agent.steering.move_state import MoveState
from hopsteer_agent.steering.settings import PolicySettings
from hopsteer_proto.records import Evidence
from hopsteer_runtime.units import MS_NS, SECOND_NS

_FORGIVE_A_MOVE_AFTER_NS = 10 * SECOND_NS
_WORSE_FACTOR = 2.0
_SLOWER_SHARE = 0.75
# Without byte counters, finding the free path takes a few tries.
_FREE_MOVES = 3
# If this many fail, the fabric is probably full, and further tries would only disturb other QPs.
_BLIND_MOVES = 6
_BLIND_DOUBLINGS = 5


def settle(move: MoveState, after: Evidence | None, now_ns: int) -> str:
    """Names the outcome, and updates the lease of a planned move that missed its path."""
    entry = move.entry
    if move.plan_epoch is None:
        is_harm = after is not None and is_worse(after, move.evidence)
        outcome = "cured" if after is None else "worse" if is_harm else "still in trouble"
    elif move.is_trial and entry.lease and entry.trials_left(now_ns):
        entry.lease.is_followed = entry.route is not None and entry.route.path == entry.lease.assignment.path
        outcome = "as planned" if entry.lease.is_followed else "landed on another path"
    elif entry.route is not move.target or move.is_trial:
        outcome, entry.lease = "landed on another path", None
    else:
        outcome = "as planned" if after is None else "still in trouble"
    return outcome


def is_worse(after: Evidence, before: Evidence) -> bool:
    if after.loss_ratio is not None:
        return after.loss_ratio > _WORSE_FACTOR * (before.loss_ratio or 0.0)
    if before.is_fault or after.is_fault:
        return False
    # A sender under congestion control shows its harm in its rate, and one that is paced only in its queue.
    speed_up = after.sending_bps / before.sending_bps if after.sending_bps and before.sending_bps else 1.0
    is_deeper = after.signal == before.signal and after.contention > _WORSE_FACTOR * before.contention
    return speed_up < _SLOWER_SHARE or (is_deeper and speed_up * _SLOWER_SHARE < 1)


def hold_down(move: MoveState, settings: PolicySettings, now_ns: int) -> None:
    entry = move.entry
    # Each further move doubles the wait, even one that seemed a cure, so a fabric with no good answer
    # goes quiet. Loss has a count of its own: a long search for a free path must not delay an escape.
    hold = entry.loss_hold if move.evidence.is_fault else entry.hold
    forgiven = max(0, move.requested_ns - max(hold.until_ns, hold.pause_until_ns)) // _FORGIVE_A_MOVE_AFTER_NS
    is_rationed = move.is_sidestep or (move.is_trial and not move.evidence.is_fault)
    hold.moves = max(0, hold.moves - forgiven) + (move.plan_epoch is None and not is_rationed)
    doublings = max(0, hold.moves - _FREE_MOVES)
    hold.until_ns = now_ns + _hold_down_ns(settings, doublings)
    if hold.moves >= _BLIND_MOVES and move.evidence.signal == "queue" and move.evidence.link_bps is None:
        hold.pause_until_ns = now_ns + _hold_down_ns(settings, doublings + _BLIND_DOUBLINGS)
        hold.paused_at_bps = entry.sending_bps or 0.0


def _hold_down_ns(settings: PolicySettings, doublings: int) -> int:
    return min(settings.hold_down_ms << min(doublings, 32), settings.longest_hold_down_ms) * MS_NS
