from pathlib import Path

import click

from hopsteer.commands.options import PATH, json_flag, run_dir_flag
from hopsteer_agent.defaults import RDMA_SYSFS


@click.command(short_help="Say what will work on this host's NICs.")
@click.option("--sysfs", type=PATH, metavar="DIR", show_default=str(RDMA_SYSFS), help="Or a copy of it.")
@click.option("--config", type=PATH, metavar="FILE", help="The agent's TOML file. Flags win over it.")
@run_dir_flag
@json_flag
def doctor(sysfs: Path | None, config: Path | None, run_dir: Path | None, as_json: bool) -> None:
    """Say for each RDMA NIC whether counters, hop telemetry, live steering and probes will work.

    It changes nothing, sends nothing, and needs no controller. A running agent adds what it has seen.
    """
    from hopsteer.views.output import print_json
    from hopsteer_agent.host.doctor import examine
    from hopsteer_agent.settings import AgentSettings
    from hopsteer_runtime.settings import load_settings

    report = examine(load_settings(AgentSettings, config, {"host.sysfs": sysfs, "run_dir": run_dir}))
    if as_json:
        print_json(report)
    else:
        from hopsteer.views.doctor import print_report

        print_report(report)
