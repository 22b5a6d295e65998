"""Flags that several subcommands share."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from hopsteer_agent.defaults import RUN_DIR
from hopsteer_proto.defaults import check_pattern

_Command = Callable[..., None]

# Whoever opens a path reports what is wrong with it, in one line.
PATH = click.Path(path_type=Path, readable=False)


def pattern(text: str) -> str:
    """click takes the word for its help from this name."""
    return check_pattern(text)


PATTERN = click.types.FuncParamType(pattern)

run_dir_flag = click.option(
    "--run-dir", type=PATH, metavar="DIR", show_default=str(RUN_DIR), help="Holds the agent's sockets."
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
all_flag = click.option("--all", "show_all", is_flag=True, help="List every row, and not only the worst.")
config_flag = click.option("--config", type=PATH, metavar="FILE", help="A TOML file. Flags win over it.")
output_flag = click.option(
    "-o", "--output", type=PATH, metavar="FILE", show_default="standard output", help="Where to."
)
check_flag = click.option("--check", is_flag=True, help="Print the settings that would be used, and exit.")
topology_flag = click.option("--topology", type=PATH, metavar="FILE", help="Gives links their names.")
ca_file_flag = click.option("--ca-file", type=PATH, metavar="FILE", help="The CA that signed the controller.")
cert_file_flag = click.option(
    "--cert-file", type=PATH, metavar="FILE", help="A client certificate, if the controller asks for one."
)
key_file_flag = click.option("--key-file", type=PATH, metavar="FILE", help="That certificate's private key.")
credentials_flag = click.option(
    "--credentials",
    type=PATH,
    envvar="HOPSTEER_CREDENTIALS",
    show_envvar=True,
    metavar="DIR",
    help="A folder from `hopsteer credentials issue`.",
)


def tls_flags(command: _Command) -> _Command:
    """A server's own."""
    for name, text in (
        ("--tls-client-ca", "Admit only clients that this CA signed."),
        ("--tls-key", "The certificate's private key."),
        ("--tls-cert", "Needed to listen beyond loopback."),
    ):
        command = click.option(name, type=PATH, metavar="FILE", help=text)(command)
    return command


def one_of(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def _read_changes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, object]:
    import tomllib

    changes: dict[str, object] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise click.BadParameter(f"{text!r} is not KEY=VALUE")
        with suppress(ValueError, RecursionError):  # otherwise a bare word, whose quotes the shell took
            value = tomllib.loads(f"value = {value}")["value"]
        changes[key.lower().replace("-", "_")] = value
    return changes


def set_flag(what: str = "one key, as in fabric.spines=4") -> Callable[[_Command], _Command]:
    return click.option(
        "--set",
        "changes",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_read_changes,
        help=f"Change {what}. It may be repeated.",
    )
