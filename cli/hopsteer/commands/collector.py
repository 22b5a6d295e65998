import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from hopsteer.commands.host_daemon import daemon_flags, run_daemon
from hopsteer.commands.options import PATH, all_flag, check_flag, config_flag, json_flag
from hopsteer_agent.defaults import RUN_DIR, STATUS_SOCKET_NAME
from hopsteer_runtime.folders import SYSTEM_STATE_ROOT

_SETTINGS_KEYS = {"listen": "collector.listen", "exporter": "collector.exporters"}
_SYSTEM_STATE_DIR = SYSTEM_STATE_ROOT / "collector"

_state_dir_flag = click.option(
    "--state-dir", type=PATH, metavar="DIR", help="Holds the cached directory and the status socket."
)


@click.group(
    invoke_without_command=True,
    subcommand_metavar="[status]",
    short_help="Collect switches' exports, or ask for a collector's status.",
)
@config_flag
@click.option("--exporter", multiple=True, metavar="IP|CIDR", help="Who may send exports; repeat for more.")
@click.option(
    "--listen", multiple=True, metavar="IP:PORT", show_default="ports 4739 and 6343", help="Repeat for more."
)
@click.option("--name", metavar="NAME", show_default="the host name", help="This collector's name.")
@daemon_flags("collector")
@_state_dir_flag
@check_flag
@click.pass_context
def collector(context: click.Context, /, **flags: Any) -> None:
    """Take IFA over IPFIX, sFlow and mirror-on-drop from switches.

    Each queue pair's news goes to the agent that sends it, and to the controller.
    """
    if context.invoked_subcommand:
        context.default_map = {"status": {"config": flags["config"], "state_dir": flags["state_dir"]}}
        return
    from hopsteer_agent.collector.daemon import serve
    from hopsteer_agent.settings import LoneCollectorSettings

    if not (flags["config"] or flags["exporter"]):
        raise click.UsageError("name the switches that may export to it, with --exporter or in --config")
    run_daemon(serve, LoneCollectorSettings, flags, role="collector", settings_keys=_SETTINGS_KEYS)


@collector.command()
@config_flag
@_state_dir_flag
@click.option("--run-dir", type=PATH, metavar="DIR", help="Ask the collector in the agent that runs there.")
@all_flag
@json_flag
def status(
    config: Path | None, state_dir: Path | None, run_dir: Path | None, show_all: bool, as_json: bool
) -> None:
    """Print a running collector's exporters, and what it has lost.

    With no flags, it asks this machine's collector, or else the one in its agent.
    """
    from hopsteer.views.collector_status import print_status
    from hopsteer.views.output import print_json
    from hopsteer_agent.status import read_collector_status

    if state_dir and run_dir:
        raise click.UsageError("give --state-dir or --run-dir, and not both")
    if not (state_dir or run_dir):
        state_dir, run_dir = _folders_in(config) if config else _default_folders()
    folder = run_dir or state_dir
    assert folder
    document = read_collector_status(folder, in_agent=run_dir is not None)
    if as_json:
        print_json(document)
    else:
        print_status(document, show_all=show_all)


def _folders_in(config: Path) -> tuple[Path | None, Path | None]:
    """A lone collector's state folder, or else the run folder of the agent whose settings these are."""
    from hopsteer_agent.settings import AgentSettings, LoneCollectorSettings
    from hopsteer_runtime.errors import BadInputError
    from hopsteer_runtime.settings import load_settings

    try:
        # Its exporters may have come as flags, and do not matter here.
        lone = load_settings(LoneCollectorSettings, config, {"collector.exporters": "127.0.0.1"})
    except BadInputError:
        with suppress(BadInputError):
            return None, load_settings(AgentSettings, config, {}).run_dir
        raise
    return lone.state_dir, None


def _default_folders() -> tuple[Path | None, Path | None]:
    from hopsteer_runtime.folders import default_state_dir

    own = default_state_dir("collector")
    if _has_socket(own):
        return own, None
    # To other users the service's folder is closed, which is not to say that no collector runs.
    is_closed = os.path.isdir(_SYSTEM_STATE_DIR) and not os.access(_SYSTEM_STATE_DIR, os.X_OK)  # noqa: PTH112
    if is_closed or _has_socket(_SYSTEM_STATE_DIR):
        return _SYSTEM_STATE_DIR, None
    return (None, RUN_DIR) if _has_socket(RUN_DIR) else (own, None)


def _has_socket(folder: Path) -> bool:
    return os.path.exists(folder / STATUS_SOCKET_NAME)  # noqa: PTH110 (pathlib's raises in a closed folder)
