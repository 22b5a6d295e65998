from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hopsteer.commands.connection import Connection, controller_flags, local_flags
from hopsteer.commands.options import PATTERN, json_flag
from hopsteer_proto.defaults import MAX_LISTED_MOVES
from hopsteer_runtime.errors import HopsteerError

if TYPE_CHECKING:
    from hopsteer_proto.records import Move


@click.command(short_help="Show each move's evidence, stage and outcome.")
@click.option("--host", type=PATTERN, default="*", help="Only this agent's, or those like 'gpu1*'.")
@click.option("--job", type=PATTERN, default="*", help="Only QPs with this job label.")
@click.option("--all", "with_declined", is_flag=True, help="Also the decisions not to move.")
@click.option(
    "--limit",
    type=click.IntRange(1, MAX_LISTED_MOVES),
    metavar="N",
    default=20,
    help="How many of the latest.",
)
@local_flags
@controller_flags
@json_flag
def moves(
    connection: Connection,
    run_dir: Path | None,
    host: str,
    job: str,
    with_declined: bool,
    limit: int,
    as_json: bool,
) -> None:
    """Show the latest moves, each with its evidence, stage and outcome.

    With --local they come from the agent's own log. If it has stopped, add its --state-dir.
    """
    from hopsteer.views.moves import show_moves

    if run_dir:
        found = _read_log(run_dir, connection.state_dir, job, with_declined, limit)
    else:
        with connection.open() as client:
            found = client.moves(host=host, job=job, with_declined=with_declined, limit=limit)
    show_moves(found, limit=limit, with_declined=with_declined, as_json=as_json)


def _read_log(
    run_dir: Path, state_dir: Path | None, job: str, with_declined: bool, limit: int
) -> list["Move"]:
    from hopsteer.views.output import warn
    from hopsteer_agent.move_log_reader import MoveLogReader
    from hopsteer_proto.plans import matches
    from hopsteer_runtime.units import count_of

    reader = MoveLogReader(state_dir or _ask_for_state_dir(run_dir))
    wanted = (m for m in reader.moves() if matches(m.job, [job]) and (with_declined or m.stage != "declined"))
    found = sorted(islice(wanted, limit), key=lambda move: -move.time_ns)
    if reader.unreadable_lines:
        warn(f"skipped {count_of(reader.unreadable_lines, 'line')} of the log. {reader.last_problem}")
    return found


def _ask_for_state_dir(run_dir: Path) -> Path:
    from hopsteer_agent.status import read_status

    try:
        return Path(read_status(run_dir, with_queue_pairs=False)["state_dir"])
    except HopsteerError as error:
        raise HopsteerError(f"{error}\nTo read its log without it, add its --state-dir.") from None
