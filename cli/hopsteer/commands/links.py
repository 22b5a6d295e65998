from pathlib import Path

import click

from hopsteer.commands.options import PATH, all_flag, ca_file_flag, json_flag
from hopsteer_proto.defaults import CONTROLLER_ADDRESS
from hopsteer_runtime.errors import BadInputError


@click.command()
@click.option(
    "--controller",
    default=CONTROLLER_ADDRESS,
    envvar="HOPSTEER_CONTROLLER",
    show_envvar=True,
    metavar="ADDRESS",
    help="HOST:PORT or unix:PATH.",
)
@click.option(
    "--token-file",
    type=PATH,
    envvar="HOPSTEER_TOKEN_FILE",
    show_envvar=True,
    metavar="FILE",
    help="A copy of operator.token.",
)
@click.option("--state-dir", type=PATH, metavar="DIR", help="Or take the token from this controller folder.")
@ca_file_flag
@all_flag
@json_flag
def links(
    controller: str,
    token_file: Path | None,
    state_dir: Path | None,
    ca_file: Path | None,
    show_all: bool,
    as_json: bool,
) -> None:
    """Show each link's health and the controller's findings."""
    from hopsteer.views import links as view
    from hopsteer.views.output import print_json
    from hopsteer.views.tables import make_console
    from hopsteer_proto.client import Client
    from hopsteer_runtime.credentials import read_secrets
    from hopsteer_runtime.folders import default_state_dir
    from hopsteer_runtime.units import count_of

    try:
        token = read_secrets(token_file or (state_dir or default_state_dir("controller")) / "operator.token")[
            0
        ]
    except BadInputError as error:
        hint = "" if token_file else "; start `hopsteer controller`, or pass --state-dir or --token-file"
        raise BadInputError(f"{error}{hint}") from None
    with Client(controller, token=token, ca_file=ca_file) as client:
        statuses, findings, agents = client.links(), client.findings(), client.agents()
    if as_json:
        print_json(view.to_json(statuses, findings, agents))
        return
    console = make_console()
    console.print(
        f"{sum(agent.connected for agent in agents):,} of {count_of(len(agents), 'agent')} connected"
    )
    view.print_links(console, statuses, findings, show_all=show_all)
