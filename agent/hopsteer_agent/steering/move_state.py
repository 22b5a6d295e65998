"""A move that is in flight, and its lines in the log."""

from dataclasses import dataclass

from hopsteer_agent.steering.path_map import Route
from hopsteer_agent.steering.qp_table import QpEntry
from hopsteer_proto.records import Evidence, Move, Stage


@dataclass(slots=True, eq=False)
class MoveState:
    move_id: int
    entry: QpEntry
    evidence: Evidence
    origin: Route
    from_port: int
    # A trial has none until telemetry shows where it has led.
    target: Route | None
    to_port: int
    is_undo: bool
    is_sidestep: bool
    plan_epoch: int | None
    requested_ns: int
    deadline_ns: int
    stage: Stage = Stage.REQUESTED
    attempts: int = 1
    retry_due: bool = False
    applied_ns: int = 0
    old_port_sightings: int = 0
    is_blind: bool = False
    is_trial: bool = False

    def event(self, stage: Stage, reason: str, now_ns: int, after: Evidence | None) -> Move:
        return Move(
            time_ns=now_ns,
            elapsed_ns=now_ns - self.requested_ns,
            qp=self.entry.qp,
            job=self.entry.job,
            stage=stage,
            reason=reason,
            evidence=self.evidence,
            after=after,
            from_port=self.from_port,
            from_path=self.origin.path,
            move_id=self.move_id,
            to_port=self.to_port,
            to_path=self.target.path if self.target else (),
            plan_epoch=self.plan_epoch,
        )
