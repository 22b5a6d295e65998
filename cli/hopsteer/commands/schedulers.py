import click

from hopsteer.commands.connection import Connection, controller_flags
from hopsteer.commands.options import json_flag
from hopsteer.commands.subjects import blaming_input
from hopsteer_runtime.errors import BadInputError


@click.command(short_help="Show whether Slurm and Kubernetes obeyed.")
@click.option("--forget", metavar="NAME", help="Stop waiting for an adapter that has been retired.")
@controller_flags
@json_flag
def schedulers(connection: Connection, forget: str | None, as_json: bool) -> None:
    """Show each scheduler's adapter, and whether the scheduler has obeyed each isolation and release."""
    from hopsteer.views.schedulers import show_schedulers

    if forget == "":
        raise BadInputError("--forget needs an adapter's name")
    with connection.open() as client, blaming_input():
        show_schedulers(client.forget_scheduler(forget) if forget else client.schedulers(), as_json=as_json)
