from pathlib import Path

import click

from hopsteer.commands.options import PATH, json_flag


@click.command(short_help="Copy out the dashboards, deployment files and examples.")
@click.argument("folder", type=PATH, metavar="DIR")
@click.option("--force", is_flag=True, help="Replace files that differ.")
@json_flag
def files(folder: Path, force: bool, as_json: bool) -> None:
    """Copy this release's dashboards/, deploy/ and examples/ into DIR.

    The manual's commands then work from there as they do in a checkout.
    """
    from hopsteer.bundled_files import copy_bundled
    from hopsteer.views.output import print_json

    paths = copy_bundled(folder, force=force)
    if as_json:
        print_json({"files": [str(path) for path in paths]})
    else:
        print(f"{folder} has {len(paths)} files in dashboards/, deploy/ and examples/.")
