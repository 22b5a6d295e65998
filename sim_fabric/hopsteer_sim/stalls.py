"""Senders retry for ever, so a run with no duration must notice when its jobs can never finish."""

from collections.abc import Sequence

from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_sim.faults import Faults
from hopsteer_sim.workloads.job import Job
from hopsteer_sim.world import World

# Long enough for probes to find a black hole.
_LEAST_PATIENCE_NS = 15 * SECOND_NS
_LONGEST_BACKOFF = 64


def find_cut(world: World, job: Job, *, can_move: bool) -> str | None:
    """Names an unfinished transfer with no way through. With `can_move`, only no route counts."""
    engine, links = world.engine, world.engine.links
    rows = engine.queue_pairs(job.slots)
    rows = rows[(rows["finish_ns"] < 0) | (not job.is_running)]
    for src, dst, number, port, ack_port in rows[
        ["src", "dst", "number", "udp_sport", "ack_udp_sport"]
    ].tolist():
        path = engine.ecmp.path(src, dst, port, number)
        if not path:
            return (
                f"there is no route from {world.fabric.device_name(src)} to {world.fabric.device_name(dst)}"
            )
        for link in () if can_move else path + engine.ecmp.path(dst, src, ack_port, number):
            if links["loss"][link] >= 1 or links["stormed"][link]:
                return "nothing crosses {} -> {}".format(*world.fabric.link_ends(link))
    return None


class StallWatch:
    def __init__(self, world: World, jobs: Sequence[Job], faults: Faults, *, can_move: bool) -> None:
        self.reason: str | None = None
        self._world = world
        self._jobs = jobs
        self._faults = faults
        self._can_move = can_move
        self._delivered_bytes = self._progress_ns = 0
        timeout_ns = world.scenario.transport.timeout_ms * MS_NS
        self._patience_ns = max(_LEAST_PATIENCE_NS, 2 * _LONGEST_BACKOFF * timeout_ns)
        if jobs and world.scenario.duration_ms is None:
            world.timeline.after(50 * MS_NS, self._check)

    def _check(self) -> None:
        engine, timeline = self._world.engine, self._world.timeline
        # Often at first, since background flows make every simulated second dear.
        timeline.after(min(timeline.now_ns, 5 * SECOND_NS), self._check)
        unfinished = [job for job in self._jobs if job.steps_left]
        rows = [engine.queue_pairs(job.slots) for job in unfinished]
        delivered_bytes = sum(int(job_rows["delivered_bytes"].sum()) for job_rows in rows)
        is_waiting = not all(job.is_running for job in unfinished) or any(
            job_rows["start_ns"].max() >= timeline.now_ns for job_rows in rows
        )
        if (
            is_waiting
            or delivered_bytes != self._delivered_bytes
            or timeline.cluster_ns <= self._faults.last_change_ns
        ):
            self._delivered_bytes, self._progress_ns = delivered_bytes, timeline.cluster_ns
            return
        cuts = [find_cut(self._world, job, can_move=self._can_move) for job in unfinished]
        if cuts and all(cuts) and not self._faults.flaps_for_ever:
            self.reason = cuts[0]
        elif timeline.cluster_ns - self._progress_ns > self._patience_ns:
            self.reason = "nothing arrives any more: a path is dead, or PFC has deadlocked"
