from pathlib import Path

import click

from hopsteer.commands.options import PATH, check_flag, config_flag, tls_flags, topology_flag
from hopsteer_proto.defaults import CONTROLLER_ADDRESS, HTTP_ADDRESS

_etcd_flag = click.option("--etcd", metavar="HOST:PORT,...", help="The etcd that several controllers share.")


@click.command(short_help="Run the controller, which names faulty links and plans paths.")
@config_flag
@topology_flag
@click.option("--grpc", metavar="ADDRESS", show_default=CONTROLLER_ADDRESS, help="HOST:PORT or unix:PATH.")
@click.option("--http", metavar="ADDRESS", show_default=HTTP_ADDRESS, help="HOST:PORT for REST, or off.")
@click.option("--state-dir", type=PATH, metavar="DIR", help="Holds the tokens, isolations and history.")
@tls_flags
@_etcd_flag
@click.option("--mqtt", metavar="HOST:PORT", help="Publish events to this broker.")
@click.option("--influxdb", metavar="URL", help="Write figures and events to this InfluxDB.")
@click.option("--plan/--no-plan", default=None, help="Without plans, agents steer alone.")
@check_flag
def controller(
    config: Path | None,
    check: bool,
    etcd: str | None,
    mqtt: str | None,
    influxdb: str | None,
    **flags: object,
) -> None:
    """Run the controller, which joins the agents' reports, names faulty links and plans paths."""
    from hopsteer.views.output import print_json
    from hopsteer_controller.server.checking import check_files
    from hopsteer_controller.server.daemon import serve
    from hopsteer_controller.server.settings import ControllerSettings
    from hopsteer_runtime.daemon import run_until_signalled
    from hopsteer_runtime.settings import load_settings

    settings = load_settings(
        ControllerSettings,
        config,
        flags | {"etcd.endpoints": etcd, "mqtt.broker": mqtt, "influxdb.url": influxdb},
    )
    if check:
        check_files(settings)
        print_json(settings.model_dump(mode="json"))
    else:
        run_until_signalled(lambda: serve(settings))


@click.command("move-state", short_help="Move a controller's state from SQLite into etcd.")
@config_flag
@click.option("--state-dir", type=PATH, metavar="DIR", help="The stopped controller's state folder.")
@_etcd_flag
def move_state(config: Path | None, state_dir: Path | None, etcd: str | None) -> None:
    """Move a stopped controller's state into etcd. It is safe to repeat, and overwrites no other state."""
    import asyncio

    from hopsteer_controller.leadership import move
    from hopsteer_controller.server.settings import ControllerSettings
    from hopsteer_runtime.settings import load_settings

    settings = load_settings(ControllerSettings, config, {"state_dir": state_dir, "etcd.endpoints": etcd})
    if not settings.etcd.endpoints:
        raise click.UsageError("give --etcd, or a --config with an [etcd] table")
    moved = asyncio.run(move.move_state(settings.state_dir, settings.etcd))
    if not moved.is_new:
        click.echo(f"This state is already in etcd, under {settings.etcd.prefix}. Nothing was changed.")
        return
    records = ", ".join(f"{table.replace('_', ' ')} {count:,}" for table, count in moved.records.items())
    click.echo(f"Moved into etcd, under {settings.etcd.prefix}, and read back.")
    click.echo(f"Records: {records or 'none'}\nFiles: {', '.join(moved.files) or 'none'}")
    click.echo("Start this folder's controller with the same etcd settings, and then its standby.")
