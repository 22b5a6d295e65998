from typing import Any

import click

from hopsteer.commands.host_daemon import daemon_flags, run_daemon
from hopsteer.commands.options import check_flag, config_flag, tls_flags
from hopsteer_proto.defaults import SHARD_ADDRESS


@click.command(short_help="Run an ingest shard, which takes a pod's reports for the controller.")
@config_flag
@click.option("--name", metavar="NAME", show_default="the host name", help="This shard's name.")
@click.option("--grpc", metavar="ADDRESS", show_default=SHARD_ADDRESS, help="Where agents dial it.")
@tls_flags
@daemon_flags("shard", has_metrics=False)
@check_flag
def shard(**flags: Any) -> None:
    """Hold the streams of some agents, and send the controller their reports summed by link.

    Everything else passes through, both ways. Agents dial it as they would the controller.
    """
    from hopsteer_controller.shards.daemon import check_files, serve
    from hopsteer_controller.shards.settings import ShardSettings

    run_daemon(serve, ShardSettings, flags, role="shard", settings_keys={}, check_files=check_files)
