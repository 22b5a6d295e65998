from pathlib import Path
from typing import Annotated

import typer

from hopsteer.commands.options import CaFileFlag, JsonFlag
from hopsteer_proto.defaults import CONTROLLER_ADDRESS
from hopsteer_runtime.errors import BadInputError


def links(
    controller: Annotated[
        str, typer.Option(metavar="ADDRESS", envvar="HOPSTEER_CONTROLLER", help="HOST:PORT or unix:PATH.")
    ] = CONTROLLER_ADDRESS,
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar="HOPSTEER_TOKEN_FILE", help="A copy of operator.token."),
    ] = None,
    state_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take the token from this controller's state folder.")
    ] = None,
    ca_file: CaFileFlag = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every link, and not only the worst 40.")
    ] = False,
    as_json: JsonFlag = False,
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
