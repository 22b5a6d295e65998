"""These work on the controller's state folder, whether or not it is running."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from hopsteer.commands.options import PATH, ca_file_flag, json_flag, one_of
from hopsteer_runtime.addresses import canonical_ip, canonical_network

_ROLES = one_of("agent", "collector", "shard", "viewer", "scheduler", "operator")
_HOUR_NS = 3600 * 10**9

_days_flag = click.option(
    "--days", type=click.IntRange(1, 7300), default=825, metavar="N", help="How long a certificate lasts."
)


def _in_state_dir(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--state-dir", type=PATH, metavar="DIR", help="The controller's state folder.")
    @click.option("--config", type=PATH, metavar="FILE", help="Or the controller's settings, which name it.")
    @wraps(command)
    def located(state_dir: Path | None, config: Path | None, **rest: Any) -> None:
        from hopsteer_runtime.folders import default_state_dir

        if config and not state_dir:
            from hopsteer_controller.server.settings import ControllerSettings
            from hopsteer_runtime.settings import load_settings

            state_dir = load_settings(ControllerSettings, config, {}).state_dir
        command(state_dir=state_dir or default_state_dir("controller"), **rest)

    return located


@click.group(short_help="Issue, list and revoke credentials, and make TLS certificates.")
def credentials() -> None:
    """Issue, list and revoke credentials. Run it on the controller's machine; no restart is needed."""


@credentials.command()
@click.argument("names", metavar="NAME...", nargs=-1)
@click.option("--role", type=_ROLES, required=True, help="An agent's NAME is its host's.")
@click.option(
    "--names-from", type=PATH, metavar="FILE", help="A name to a line, then any addresses; - for input."
)
@click.option(
    "--address", multiple=True, type=canonical_ip, metavar="IP", help="Hold the agent to these NICs."
)
@click.option(
    "--network",
    multiple=True,
    type=canonical_network,
    metavar="CIDR",
    help="Hold a collector to traffic to or from these.",
)
@click.option("--out", type=PATH, default="credentials", metavar="DIR", help="Gets a folder for each name.")
@click.option(
    "--controller", metavar="ADDRESS", show_default="where it listens", help="What the holder dials."
)
@ca_file_flag
@_days_flag
@click.option("--replace", is_flag=True, help="Give a new token to a name that has one.")
@click.option(
    "--overlap-hours",
    type=click.IntRange(0, 8760),
    default=0,
    metavar="N",
    help="How long a replaced token lasts.",
)
@click.option("--skip-existing", is_flag=True, help="Pass over names that have a credential.")
@_in_state_dir
@json_flag
def issue(names: tuple[str, ...], state_dir: Path, as_json: bool, **flags: Any) -> None:
    """Make a folder of credentials for each NAME, to copy to its machine."""
    from hopsteer.views import credentials as view
    from hopsteer_controller.access import issuing
    from hopsteer_controller.access.roles import Role

    if flags["address"] and (len(names) != 1 or flags["names_from"]):
        raise click.UsageError(
            "--address is for one NAME; with --names-from, write addresses after each name"
        )
    if flags["replace"] and flags["skip_existing"]:
        raise click.UsageError("give --replace or --skip-existing, not both")
    if flags["overlap_hours"] and not flags["replace"]:
        raise click.UsageError("--overlap-hours needs --replace")
    role, holders = Role(flags["role"]), {name: list(flags["address"]) for name in names}
    if path := flags["names_from"]:
        holders |= issuing.read_holders(Path("/dev/stdin") if str(path) == "-" else path, role)
    order = issuing.Order(
        holders=holders,
        role=role,
        out=flags["out"],
        networks=flags["network"],
        address=flags["controller"],
        ca_file=flags["ca_file"],
        days=flags["days"],
        may_replace=flags["replace"],
        skips_existing=flags["skip_existing"],
        overlap_ns=flags["overlap_hours"] * _HOUR_NS,
    )
    view.print_issued(issuing.issue(state_dir, order), order.out, as_json=as_json)


@credentials.command("list")
@click.option("--role", type=_ROLES, help="Only those with this role.")
@_in_state_dir
@json_flag
def list_(role: str | None, state_dir: Path, as_json: bool) -> None:
    """List the credentials that have been issued."""
    from hopsteer.views import credentials as view
    from hopsteer_controller.access.register_file import read_register

    held = [
        credential for credential in read_register(state_dir).credentials if role in (None, credential.role)
    ]
    view.print_list(sorted(held, key=lambda credential: (credential.role, credential.name)), as_json=as_json)


@credentials.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option(
    "--forget", is_flag=True, help="Drop the record too, so that agent.token may use the name again."
)
@_in_state_dir
@json_flag
def revoke(names: tuple[str, ...], forget: bool, state_dir: Path, as_json: bool) -> None:
    """Stop each NAME's token from working, and end its agent's stream."""
    from hopsteer.views import credentials as view
    from hopsteer_controller.access import issuing

    view.print_revoked(issuing.revoke(state_dir, names, forget=forget), as_json=as_json)


@credentials.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@_days_flag
@_in_state_dir
@json_flag
def tls(names: tuple[str, ...], days: int, state_dir: Path, as_json: bool) -> None:
    """Make the controller a certificate for each NAME or IP address that others dial.

    The first run makes a CA too. Later runs keep it, so a renewal changes nothing on any host.
    """
    from hopsteer.views import credentials as view
    from hopsteer_controller.access.authority import certify_controller
    from hopsteer_controller.access.register_file import locked

    with locked(state_dir, creates=True):
        expiry = certify_controller(state_dir, names, days)
    view.print_certified(state_dir, names, expiry, as_json=as_json)


COMMANDS = [credentials]
