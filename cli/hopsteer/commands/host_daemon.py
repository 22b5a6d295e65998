"""What `agent`, `collector` and `shard` share: their flags, and how those become settings."""

from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hopsteer.commands.options import PATH, ca_file_flag, cert_file_flag, key_file_flag

if TYPE_CHECKING:
    from hopsteer_runtime.settings import Settings

_Command = Callable[..., None]
_SettingsT = TypeVar("_SettingsT", bound="Settings")

_SETTINGS_KEYS = {
    "controller": "controller.address",
    "token_file": "controller.token_file",
    "ca_file": "controller.ca_file",
    "cert_file": "controller.cert_file",
    "key_file": "controller.key_file",
    "metrics": "metrics.listen",
}


def daemon_flags(role: str, *, has_metrics: bool = True) -> Callable[[_Command], _Command]:
    flags = (
        click.option(
            "--credentials", type=PATH, metavar="DIR", help="A folder from `hopsteer credentials issue`."
        ),
        click.option("--controller", metavar="ADDRESS", help="HOST:PORT or unix:PATH; several, with commas."),
        click.option(
            "--token-file", type=PATH, metavar="FILE", help=f"Its own token, or a copy of {role}.token."
        ),
        ca_file_flag,
        cert_file_flag,
        key_file_flag,
        click.option("--metrics", metavar="IP:PORT", help="Where to serve /metrics for Prometheus."),
    )

    def decorate(command: _Command) -> _Command:
        for flag in reversed(flags if has_metrics else flags[:-1]):
            command = flag(command)
        return command

    return decorate


def run_daemon(
    serve: Callable[[_SettingsT], Coroutine[Any, Any, None]],
    model: type[_SettingsT],
    flags: dict[str, Any],
    *,
    role: str,
    settings_keys: Mapping[str, str],
    check_files: Callable[[_SettingsT], None] = lambda _: None,
) -> None:
    """`settings_keys` has the daemon's own flags whose settings go by other names."""
    from hopsteer.views.output import print_json
    from hopsteer_runtime.daemon import run_until_signalled
    from hopsteer_runtime.settings import load_settings

    config, check, folder = flags.pop("config"), flags.pop("check"), flags.pop("credentials")
    if folder:
        flags = _with_credentials(flags, folder, role)
    keys = {**_SETTINGS_KEYS, **settings_keys}
    given = {keys.get(name, name): value for name, value in flags.items() if value != ()}
    settings = load_settings(model, config, given)
    if check:
        check_files(settings)
        print_json(settings.model_dump(mode="json"))
    else:
        run_until_signalled(lambda: serve(settings))


def _with_credentials(flags: dict[str, Any], folder: Path, role: str) -> dict[str, Any]:
    """Fills the flags that were not given from an issued folder."""
    from hopsteer_runtime.connection_file import read_directions

    issued = read_directions(folder)._asdict()
    if not issued["name"]:
        raise click.UsageError(f"{folder} was not issued with --role {role}")
    issued["controller"] = issued.pop("address")
    return flags | {name: issued[name] for name, value in flags.items() if value is None and name in issued}
