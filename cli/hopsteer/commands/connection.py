"""The flags by which a command reaches the controller, or the agent on this host."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from hopsteer.commands.options import PATH, ca_file_flag, run_dir_flag
from hopsteer_agent.defaults import RUN_DIR
from hopsteer_proto.defaults import CONTROLLER_ADDRESS
from hopsteer_runtime.errors import BadInputError

if TYPE_CHECKING:
    from hopsteer_proto.client import Client

_Command = Callable[..., None]

_address_flag = click.option(
    "--controller",
    default=CONTROLLER_ADDRESS,
    envvar="HOPSTEER_CONTROLLER",
    show_envvar=True,
    metavar="ADDRESS",
    help="HOST:PORT or unix:PATH.",
)
_token_flag = click.option(
    "--token-file",
    type=PATH,
    envvar="HOPSTEER_TOKEN_FILE",
    show_envvar=True,
    metavar="FILE",
    help="A copy of operator.token.",
)
_state_dir_flag = click.option(
    "--state-dir", type=PATH, metavar="DIR", help="Or take the token from this controller folder."
)
_local_flag = click.option("--local", is_flag=True, help="Go to this host's agent, with no controller.")


@dataclass(frozen=True)
class Connection:
    address: str
    token_file: Path | None
    state_dir: Path | None
    ca_file: Path | None

    def open(self) -> "Client":
        from hopsteer_proto.client import Client
        from hopsteer_runtime.credentials import read_secrets
        from hopsteer_runtime.folders import default_state_dir

        path = self.token_file or (self.state_dir or default_state_dir("controller")) / "operator.token"
        try:
            token = read_secrets(path)[0]
        except BadInputError as error:
            hint = "; start `hopsteer controller`, or pass --state-dir or --token-file"
            raise BadInputError(f"{error}{'' if self.token_file else hint}") from None
        return Client(self.address, token=token, ca_file=self.ca_file)


def controller_flags(command: _Command) -> _Command:
    """The command gets them as `connection`."""

    @wraps(command)
    def connected(
        controller: str, token_file: Path | None, state_dir: Path | None, ca_file: Path | None, **rest: Any
    ) -> None:
        command(connection=Connection(controller, token_file, state_dir, ca_file), **rest)

    return _address_flag(_token_flag(_state_dir_flag(ca_file_flag(connected))))


def local_flags(command: _Command) -> _Command:
    """The command gets `run_dir`, which is `None` unless it is to go to this host's agent."""

    @wraps(command)
    def located(local: bool, run_dir: Path | None, **rest: Any) -> None:
        context = click.get_current_context()
        for parameter in context.command.params if local or run_dir else ():
            if parameter.name in ("host", "hosts", "reason", "controller", "token_file", "ca_file") and (
                context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE
            ):
                raise click.UsageError(f"{parameter.opts[0]} is for the controller, and not for --local")
        command(run_dir=run_dir or (RUN_DIR if local else None), **rest)

    return _local_flag(run_dir_flag(located))
