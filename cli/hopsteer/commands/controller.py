from pathlib import Path
from typing import Annotated

import typer

from hopsteer.commands.options import CheckFlag, ConfigFlag
from hopsteer_proto.defaults import CONTROLLER_ADDRESS


def controller(
    config: ConfigFlag = None,
    grpc: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help=f"HOST:PORT or unix:PATH to listen on.  [default: {CONTROLLER_ADDRESS}]"
        ),
    ] = None,
    state_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Holds the tokens and the feedback key.")
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Needed to listen beyond loopback.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate's private key.")
    ] = None,
    check: CheckFlag = False,
) -> None:
    """Run the controller, which joins the agents' reports and names faulty links."""
    from hopsteer.views.output import print_json
    from hopsteer_controller.server.daemon import serve
    from hopsteer_controller.server.settings import ControllerSettings
    from hopsteer_runtime.daemon import run_until_signalled
    from hopsteer_runtime.settings import load_settings

    flags = {"grpc": grpc, "state_dir": state_dir, "tls_cert": tls_cert, "tls_key": tls_key}
    settings = load_settings(ControllerSettings, config, flags)
    if check:
        print_json(settings.model_dump(mode="json"))
    else:
        run_until_signalled(lambda: serve(settings))
