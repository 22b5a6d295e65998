import sys
from pathlib import Path

import click

from hopsteer.commands.options import PATH, set_flag


@click.group(short_help="Write topology files.")
def topology() -> None:
    """Write the topology files that `controller --topology` reads."""


@topology.command(short_help="Write a scenario's fabric as a topology file.")
@click.argument("scenario")
@set_flag
@click.option("-o", "--output", type=PATH, metavar="FILE", show_default="standard output", help="Where to.")
def generate(scenario: str, changes: dict[str, object], output: Path | None) -> None:
    """Write the fabric of SCENARIO, which is a TOML file or a name from `hopsteer sim list`."""
    from hopsteer_runtime.output_file import open_output
    from hopsteer_sim.scenario.scenario import load_scenario
    from hopsteer_topology import format_topology

    lines = format_topology(load_scenario(scenario, changes).build_fabric())
    if output is None:
        sys.stdout.writelines(lines)
        return
    with open_output(output) as stream:
        stream.writelines(line.encode() for line in lines)
