"""Which of the senders' port changes a plan asked for. Jobs are not told, so the agents' logs must say."""

import time
from collections.abc import Container, Iterable
from pathlib import Path
from typing import NamedTuple

from hopsteer_agent.move_log_reader import MoveLogReader
from hopsteer_runtime.units import MS_NS
from hopsteer_sim.lab import layout


class PlannedMove(NamedTuple):
    # Since the QPs registered.
    at_ms: int
    dest_qp: int
    from_spine: int
    to_spine: int
    plan_epoch: int


def read_planned_moves(
    state_dirs: Iterable[Path], ports_set: Container[tuple[int, int]], *, register_ns: int
) -> list[PlannedMove]:
    """`ports_set` holds each QP and port that a sender changed to: a request alone is no move."""
    register_unix_ns = register_ns + time.time_ns() - time.monotonic_ns()
    return sorted(
        PlannedMove(
            at_ms=(move.time_ns - move.elapsed_ns - register_unix_ns) // MS_NS,
            dest_qp=move.qp.dest_qp,
            from_spine=layout.spine_of(move.from_path),
            to_spine=layout.spine_of(move.to_path),
            plan_epoch=move.plan_epoch,
        )
        for state_dir in state_dirs
        for move in MoveLogReader(state_dir).moves()
        if move.plan_epoch is not None and (move.qp.dest_qp, move.to_port) in ports_set
    )
