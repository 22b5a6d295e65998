"""Flags that `place` and `slurm place` share."""

import click

from hopsteer.commands.options import one_of
from hopsteer_proto.placements import Pattern

COUNT = click.IntRange(min=1, max=2**31)

pattern_flag = click.option(
    "--pattern",
    type=one_of(*(pattern.value for pattern in Pattern if pattern is not Pattern.UNKNOWN)),
    default=Pattern.RING_ALL_REDUCE.value,
    help="The job's main collective.",
)
prefer_flag = click.option(
    "--prefer", default="", show_default=False, metavar="TIER", help="Stay in one, if any has room."
)
dry_run_flag = click.option("--dry-run", is_flag=True, help="Later placements will not count this one.")
