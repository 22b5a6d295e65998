"""Freezes that an operator makes on the host itself, which need no controller."""

from collections.abc import Sequence

from hopsteer_agent.steering.scope import Scope
from hopsteer_proto.defaults import MAX_RULES


def freeze(scope: Scope, jobs: Sequence[str]) -> None:
    freezes = tuple(dict.fromkeys((*scope.local_freezes, *jobs)))
    if len(freezes) > MAX_RULES:
        raise ValueError(f"an agent holds {MAX_RULES:,} freezes at most")
    scope.local_freezes = freezes


def unfreeze(scope: Scope, jobs: Sequence[str] | None, *, controller_is_up: bool) -> None:
    """`None` is all of them. The controller's can be lifted only while it is away, and until it is back."""
    orders = scope.orders.frozen_jobs
    liftable = scope.local_freezes + (() if controller_is_up else orders)
    for job in jobs or ():
        if job in orders and job not in liftable:
            raise ValueError(
                "that freeze is the controller's, and the controller is up: unfreeze without --local"
            )
        if job not in liftable:
            raise ValueError(f"there is no freeze of {'this whole host' if job == '*' else f'job {job}'}")
    lifted = liftable if jobs is None else jobs
    scope.local_freezes = tuple(job for job in scope.local_freezes if job not in lifted)
    if not controller_is_up:
        scope.orders = scope.orders._replace(frozen_jobs=tuple(job for job in orders if job not in lifted))
