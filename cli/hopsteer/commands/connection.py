"""The flags by which a command reaches the controller, or the agent on this host."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from hopsteer.commands.options import (
    PATH,
    ca_file_flag,
    cert_file_flag,
    credentials_flag,
    key_file_flag,
    run_dir_flag,
)
from hopsteer_agent.defaults import RUN_DIR
from hopsteer_proto.defaults import CONTROLLER_ADDRESS
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.folders import SYSTEM_STATE_ROOT

if TYPE_CHECKING:
    from hopsteer_proto.client import Client
    from hopsteer_runtime.connection_file import Directions

_Command = Callable[..., None]

_SYSTEM_STATE_DIR = SYSTEM_STATE_ROOT / "controller"

_address_flag = click.option(
    "--controller",
    show_default=f"the credentials' own, or {CONTROLLER_ADDRESS}",
    envvar="HOPSTEER_CONTROLLER",
    show_envvar=True,
    metavar="ADDRESS",
    help="HOST:PORT or unix:PATH; several, with commas.",
)
_token_flag = click.option(
    "--token-file",
    type=PATH,
    envvar="HOPSTEER_TOKEN_FILE",
    show_envvar=True,
    metavar="FILE",
    help="A token, in place of the folder's.",
)
_state_dir_flag = click.option(
    "--state-dir", type=PATH, metavar="DIR", help="On the controller's machine, its state folder."
)
_local_flag = click.option("--local", is_flag=True, help="Go to this host's agent, with no controller.")


_FOR_THE_CONTROLLER = (
    *("host", "hosts", "reason", "controller", "credentials"),
    *("token_file", "ca_file", "cert_file", "key_file"),
)


@dataclass(frozen=True)
class Connection:
    """What the flags say. A folder of credentials supplies the rest."""

    controller: str | None = None
    token_file: Path | None = None
    state_dir: Path | None = None
    ca_file: Path | None = None
    credentials: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def open(self) -> "Client":
        from hopsteer_proto.client import Client
        from hopsteer_runtime.credentials import read_secrets

        found = self._directions()
        path = self.token_file or found.token_file
        if path is None:
            raise BadInputError("the credentials name no token_file")
        try:
            token = read_secrets(path)[0]
        except BadInputError as error:
            is_there = not os.access(path.parent, os.X_OK) and os.path.isdir(path.parent)  # noqa: PTH112
            first = "run this as the controller's user" if is_there else "start `hopsteer controller`"
            hint = f"; {first}, or pass --credentials, --state-dir or --token-file"
            raise BadInputError(f"{error}{'' if self.token_file or self.credentials else hint}") from None
        pair = self if self.cert_file or self.key_file else found
        return Client(
            self.controller or found.address or CONTROLLER_ADDRESS,
            token=token,
            ca_file=self.ca_file or found.ca_file,
            cert_file=pair.cert_file,
            key_file=pair.key_file,
        )

    def _directions(self) -> "Directions":
        from hopsteer_runtime.connection_file import CONNECTION_FILE, Directions, read_directions

        if self.credentials and not self.state_dir:
            return read_directions(self.credentials)
        if self.controller and self.token_file and not self.state_dir:
            return Directions()
        folder = self.state_dir or _usual_folder()
        if os.access(folder / CONNECTION_FILE, os.R_OK):
            return read_directions(folder)
        return Directions(token_file=folder / "operator.token")


def _usual_folder() -> Path:
    """This user's own credentials, or else those of a controller on this machine."""
    from hopsteer_runtime.connection_file import CONNECTION_FILE
    from hopsteer_runtime.folders import default_state_dir

    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "hopsteer"
    if os.access(own / CONNECTION_FILE, os.F_OK):
        return own
    state_dir = default_state_dir("controller")
    is_roots = not os.access(state_dir, os.F_OK) and os.access(_SYSTEM_STATE_DIR, os.F_OK)
    return _SYSTEM_STATE_DIR if is_roots else state_dir


def controller_flags(command: _Command) -> _Command:
    """The command gets them as `connection`."""

    @wraps(command)
    def connected(**flags: Any) -> None:
        given = {field.name: flags.pop(field.name) for field in fields(Connection)}
        context = click.get_current_context()
        # A folder that was typed wins over one from the environment.
        if given["state_dir"] and context.get_parameter_source("credentials") is ParameterSource.COMMANDLINE:
            raise click.UsageError("give --credentials or --state-dir, not both")
        command(connection=Connection(**given), **flags)

    tls = ca_file_flag(cert_file_flag(key_file_flag(connected)))
    return credentials_flag(_state_dir_flag(_address_flag(_token_flag(tls))))


def local_flags(command: _Command) -> _Command:
    """The command gets `run_dir`, which is `None` unless it is to go to this host's agent."""

    @wraps(command)
    def located(local: bool, run_dir: Path | None, **rest: Any) -> None:
        context = click.get_current_context()
        for parameter in context.command.params if local or run_dir else ():
            if parameter.name in _FOR_THE_CONTROLLER and (
                context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE
            ):
                raise click.UsageError(f"{parameter.opts[0]} is for the controller, and not for --local")
        command(run_dir=run_dir or (RUN_DIR if local else None), **rest)

    return _local_flag(run_dir_flag(located))
