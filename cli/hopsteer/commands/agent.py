from pathlib import Path
from typing import Any

import click

from hopsteer.commands.host_daemon import daemon_flags, run_daemon
from hopsteer.commands.options import PATH, all_flag, check_flag, config_flag, json_flag, one_of, run_dir_flag
from hopsteer_agent.defaults import RUN_DIR

_SETTINGS_KEYS = {
    "address": "addresses",
    "canary_job": "canary_jobs",
    "interface": "capture.interfaces",
    "capture": "capture.enabled",
    "feedback_listen": "feedback.listen",
}


@click.group(
    invoke_without_command=True,
    subcommand_metavar="[status]",
    short_help="Run the host agent, or ask for its status.",
)
@config_flag
@click.option(
    "--mode",
    type=one_of("shadow", "canary", "active"),
    show_default="shadow",
    help="Shadow only logs its moves; canary makes those that a canary covers.",
)
@click.option("--canary-job", multiple=True, metavar="PATTERN", help="A job label to steer in canary mode.")
@click.option("--name", metavar="NAME", show_default="the host name", help="This agent's name.")
@click.option("--interface", multiple=True, metavar="NAME", help="Capture only here; repeat for more.")
@click.option("--address", multiple=True, metavar="IP", help="A NIC address of this host; repeat for more.")
@click.option("--capture/--no-capture", default=None, help="Without it, the agent only steers from feedback.")
@daemon_flags("agent")
@click.option("--feedback-listen", metavar="IP:PORT", help="Where to take feedback.")
@run_dir_flag
@click.option("--state-dir", type=PATH, metavar="DIR", help="Holds the move log and the cached directory.")
@click.option("--seed", type=int, help="Fixes the policy's random draws, for experiments.")
@check_flag
@click.pass_context
def agent(context: click.Context, /, **flags: Any) -> None:
    """Run the host agent, which reads hop telemetry and moves queue pairs off bad paths."""
    if context.invoked_subcommand:
        context.default_map = {"status": {"config": flags["config"], "run_dir": flags["run_dir"]}}
        return
    from hopsteer_agent.daemon import serve
    from hopsteer_agent.settings import AgentSettings

    run_daemon(serve, AgentSettings, flags, role="agent", settings_keys=_SETTINGS_KEYS)


@agent.command()
@config_flag
@run_dir_flag
@all_flag
@json_flag
def status(config: Path | None, run_dir: Path | None, show_all: bool, as_json: bool) -> None:
    """Print a running agent's table of queue pairs."""
    from hopsteer.views.agent_status import print_status
    from hopsteer.views.output import print_json
    from hopsteer_agent.status import read_status

    if config and not run_dir:
        from hopsteer_agent.settings import AgentSettings
        from hopsteer_runtime.settings import load_settings

        run_dir = load_settings(AgentSettings, config, {}).run_dir
    document = read_status(run_dir or RUN_DIR)
    if as_json:
        print_json(document)
    else:
        print_status(document, show_all=show_all)
