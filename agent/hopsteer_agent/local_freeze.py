"""Freezes that an operator makes on the host itself, which need no controller."""

from collections.abc import Sequence

from hopsteer_agent.steering.scope import Scope
from hopsteer_proto.defaults import MAX_RULES, check_pattern


def freeze(scope: Scope, jobs: Sequence[str]) -> None:
    freezes = tuple(dict.fromkeys((*scope.local_freezes, *map(check_pattern, jobs))))
    if len(freezes) > MAX_RULES:
        raise ValueError(f"an agent holds {MAX_RULES:,} freezes at most")
    scope.local_freezes = freezes


def unfreeze(scope: Scope, jobs: Sequence[str] | None, *, controller_is_up: bool) -> None:
    """`None` is all of them. The controller's can be lifted only while it is away, and until it is back."""
    local, ordered = scope.local_freezes, scope.orders.frozen_jobs
    if not (local or ordered):
        return
    for job in jobs or ():
        if job not in local + ordered:
            in_force = "; ".join(map(_describe, dict.fromkeys(local + ordered)))
            raise ValueError(f"there is no freeze of {_describe(job)}. In force: {in_force}")
        if job not in local and controller_is_up:
            raise ValueError(
                "that freeze is the controller's, and the controller is up: unfreeze without --local"
            )
    scope.local_freezes = () if jobs is None else tuple(job for job in local if job not in jobs)
    if not controller_is_up:
        # Whoever undoes their own freeze must not lift the controller's with it.
        kept = () if jobs is None else tuple(job for job in ordered if job not in jobs or job in local)
        scope.orders = scope.orders._replace(frozen_jobs=kept)


def _describe(job: str) -> str:
    return "this whole host" if job == "*" else f"job {job}"
