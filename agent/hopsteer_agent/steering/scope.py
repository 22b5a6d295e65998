"""Which QPs this agent may move: its mode, the canary jobs and the freezes."""

from collections.abc import Iterable

from hopsteer_agent.steering.settings import Mode
from hopsteer_proto.plans import Orders, matches


class Scope:
    """The mode is a ceiling: no order makes an agent in shadow mode act."""

    def __init__(self, mode: Mode, canary_jobs: Iterable[str] = ()) -> None:
        self.mode = mode
        self.orders = Orders()
        # Those made on this host, which the controller cannot lift.
        self.local_freezes: tuple[str, ...] = ()
        self._own_canary_jobs = tuple(canary_jobs)

    @property
    def frozen_jobs(self) -> tuple[str, ...]:
        return self.local_freezes + self.orders.frozen_jobs

    @property
    def canary_jobs(self) -> tuple[str, ...]:
        return self._own_canary_jobs + self.orders.canary_jobs

    def is_frozen(self, job: str | None) -> bool:
        return bool(self.frozen_jobs) and matches(job, self.frozen_jobs)

    def is_shadowed(self, job: str | None) -> bool:
        return self.mode == "shadow" or (self.mode == "canary" and not matches(job, self.canary_jobs))

    def may_move(self, job: str | None) -> bool:
        return not (self.is_shadowed(job) or self.is_frozen(job))
