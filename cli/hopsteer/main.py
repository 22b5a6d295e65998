"""The entry point: registers the subcommands, and turns errors into one line and an exit status."""

import os
import sys
from typing import Annotated

import typer

from hopsteer.commands import agent, analyze, controller, lab, links
from hopsteer_runtime.errors import HopsteerError

app = typer.Typer(
    help="Finds the link that slows a training job, and moves the job's RoCEv2 queue pairs off it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(analyze.analyze)
app.command()(controller.controller)
app.command()(links.links)
app.add_typer(agent.app, name="agent")
app.add_typer(lab.app, name="lab")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"hopsteer {version('hopsteer')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    # gRPC's core would otherwise print its own lines beside our errors, which say the same.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def main() -> None:
    try:
        app(prog_name="hopsteer")
    except HopsteerError as error:
        print(f"hopsteer: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
