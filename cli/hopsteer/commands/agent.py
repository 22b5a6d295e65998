from pathlib import Path
from typing import Any

import click

from hopsteer.commands.options import (
    PATH,
    all_flag,
    ca_file_flag,
    cert_file_flag,
    check_flag,
    config_flag,
    json_flag,
    key_file_flag,
    one_of,
    run_dir_flag,
    with_credentials,
)
from hopsteer_agent.defaults import RUN_DIR

_SETTINGS_KEYS = {
    "address": "addresses",
    "canary_job": "canary_jobs",
    "interface": "capture.interfaces",
    "capture": "capture.enabled",
    "controller": "controller.address",
    "token_file": "controller.token_file",
    "ca_file": "controller.ca_file",
    "cert_file": "controller.cert_file",
    "key_file": "controller.key_file",
    "feedback_listen": "feedback.listen",
    "metrics": "metrics.listen",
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
@click.option("--name", show_default="the host name", help="This agent's name.")
@click.option("--interface", multiple=True, metavar="NAME", help="Capture only here; repeat for more.")
@click.option("--address", multiple=True, metavar="IP", help="A NIC address of this host; repeat for more.")
@click.option("--capture/--no-capture", default=None, help="Without it, the agent only steers from feedback.")
@click.option("--credentials", type=PATH, metavar="DIR", help="A folder from `hopsteer credentials issue`.")
@click.option("--controller", metavar="ADDRESS", help="HOST:PORT or unix:PATH.")
@click.option("--token-file", type=PATH, metavar="FILE", help="Its own token, or a copy of agent.token.")
@ca_file_flag
@cert_file_flag
@key_file_flag
@click.option("--feedback-listen", metavar="IP:PORT", help="Where to take feedback.")
@click.option("--metrics", metavar="IP:PORT", help="Where to serve /metrics for Prometheus.")
@run_dir_flag
@click.option("--state-dir", type=PATH, metavar="DIR", help="Holds the move log and the cached directory.")
@click.option("--seed", type=int, help="Fixes the policy's random draws, for experiments.")
@check_flag
@click.pass_context
def agent(
    context: click.Context, /, config: Path | None, credentials: Path | None, check: bool, **flags: Any
) -> None:
    """Run the host agent, which reads hop telemetry and moves queue pairs off bad paths."""
    if context.invoked_subcommand:
        context.default_map = {"status": {"config": config, "run_dir": flags["run_dir"]}}
        return
    from hopsteer.views.output import print_json
    from hopsteer_agent.daemon import serve
    from hopsteer_agent.settings import AgentSettings
    from hopsteer_runtime.daemon import run_until_signalled
    from hopsteer_runtime.settings import load_settings

    flags = with_credentials(flags, credentials, role="agent")
    given = {_SETTINGS_KEYS.get(name, name): value for name, value in flags.items() if value != ()}
    settings = load_settings(AgentSettings, config, given)
    if check:
        print_json(settings.model_dump(mode="json"))
    else:
        run_until_signalled(lambda: serve(settings))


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
