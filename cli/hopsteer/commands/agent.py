from pathlib import Path
from typing import Annotated, Literal

import typer

from hopsteer.commands.options import CaFileFlag, CheckFlag, ConfigFlag, JsonFlag
from hopsteer_agent.defaults import RUN_DIR

app = typer.Typer(subcommand_metavar="[status]")

_RunDirFlag = Annotated[
    Path | None, typer.Option(metavar="DIR", help=f"Holds the sockets.  [default: {RUN_DIR}]")
]


@app.callback(invoke_without_command=True)
def agent(
    context: typer.Context,
    config: ConfigFlag = None,
    mode: Annotated[
        Literal["shadow", "active"] | None,
        typer.Option(
            case_sensitive=False, help="Shadow only logs the moves that it would make.  [default: shadow]"
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="This agent's name.  [default: the host name]")] = None,
    interface: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Capture here; repeat for more.  [default: all]")
    ] = None,
    address: Annotated[
        list[str] | None,
        typer.Option(metavar="IP", help="A NIC address; repeat for more.  [default: the interfaces']"),
    ] = None,
    no_capture: Annotated[
        bool, typer.Option("--no-capture", help="Only steer, from other agents' feedback.")
    ] = False,
    controller: Annotated[str | None, typer.Option(metavar="ADDRESS", help="HOST:PORT or unix:PATH.")] = None,
    token_file: Annotated[Path | None, typer.Option(metavar="FILE", help="A copy of agent.token.")] = None,
    ca_file: CaFileFlag = None,
    feedback_listen: Annotated[
        str | None, typer.Option(metavar="IP:PORT", help="Where to take feedback.")
    ] = None,
    run_dir: _RunDirFlag = None,
    state_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Holds the move log and the cache.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="Fixes the policy's random draws, for experiments.")
    ] = None,
    check: CheckFlag = False,
) -> None:
    """Run the host agent, which reads hop telemetry and moves queue pairs off bad paths."""
    if context.invoked_subcommand:
        context.obj = (config, run_dir)
        return
    from hopsteer.views.output import print_json
    from hopsteer_agent.daemon import serve
    from hopsteer_agent.settings import AgentSettings
    from hopsteer_runtime.daemon import run_until_signalled
    from hopsteer_runtime.settings import load_settings

    flags = {
        "mode": mode,
        "name": name,
        "addresses": address or None,
        "capture.interfaces": interface or None,
        "capture.enabled": False if no_capture else None,
        "controller.address": controller,
        "controller.token_file": token_file,
        "controller.ca_file": ca_file,
        "feedback.listen": feedback_listen,
        "run_dir": run_dir,
        "state_dir": state_dir,
        "seed": seed,
    }
    settings = load_settings(AgentSettings, config, flags)
    if check:
        print_json(settings.model_dump(mode="json"))
    else:
        run_until_signalled(lambda: serve(settings))


@app.command()
def status(
    context: typer.Context,
    config: ConfigFlag = None,
    run_dir: _RunDirFlag = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every QP, and not only the worst 40.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print a running agent's table of queue pairs."""
    from hopsteer.views.agent_status import print_status
    from hopsteer.views.output import print_json
    from hopsteer_agent.status import read_status

    config, run_dir = config or context.obj[0], run_dir or context.obj[1]
    if config and not run_dir:
        from hopsteer_agent.settings import AgentSettings
        from hopsteer_runtime.settings import load_settings

        run_dir = load_settings(AgentSettings, config, {}).run_dir
    document = read_status(run_dir or RUN_DIR)
    if as_json:
        print_json(document)
    else:
        print_status(document, show_all=show_all)
