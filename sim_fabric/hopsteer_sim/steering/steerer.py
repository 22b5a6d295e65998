"""What a run tells whoever chooses the paths."""

from hopsteer_sim.workloads.job import Job


class Steerer:
    """This one leaves every QP where the hash put it."""

    def __init__(self) -> None:
        self.moves_ns: list[int] = []
        self.planned_moves = 0
        self.proved_optimal: bool | None = None

    def job_started(self, job: Job) -> None:
        pass

    def step_ended(self, job: Job) -> None:
        """For this instant, none of the job's QPs is sending."""

    def job_ended(self, job: Job) -> None:
        pass

    def fabric_changed(self) -> None:
        """Only `ideal` may listen to this."""

    def is_settled(self) -> bool:
        return True
