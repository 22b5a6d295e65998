import sys
from contextlib import ExitStack
from pathlib import Path

import click

from hopsteer.commands.options import PATH, json_flag, one_of

_SNAP_BYTES = 200


@click.group(short_help="Run the whole loop on real packets (needs root).")
def lab() -> None:
    """Run the whole loop on real packets, in Linux network namespaces (needs root)."""


@lab.command(short_help="Build a leaf-spine with a trouble, and compare before and after.")
@click.argument("scenario", type=one_of("collision", "silent-loss", "swap"))
@click.option(
    "--steering",
    type=one_of("ecmp", "local", "full"),
    default="local",
    help="ecmp leaves agents in shadow mode; full adds the controller's plans.",
)
@click.option("--seed", default=1, help="Chooses the hashes, the ports and the bad link.")
@click.option("--kill-controller", is_flag=True, help="Kill the controller as steering begins.")
@click.option("--seconds", type=click.IntRange(2, 3600), default=5, help="How long to go on once it has.")
@click.option("--pcap", type=PATH, metavar="FILE", help="Record what the receivers saw.")
@json_flag
def run(
    scenario: str,
    steering: str,
    seed: int,
    kill_controller: bool,
    seconds: int,
    pcap: Path | None,
    as_json: bool,
) -> None:
    """Build a leaf-spine with the named trouble, run agents and a controller on it, and compare."""
    from hopsteer.views import lab as view
    from hopsteer.views.output import print_json
    from hopsteer_runtime.output_file import open_output
    from hopsteer_sim.lab.run import LabPlan, check_requirements, run_lab
    from hopsteer_telemetry import PcapWriter

    check_requirements(scenario)
    with ExitStack() as stack:
        recorder = (
            PcapWriter(stack.enter_context(open_output(pcap)), snap_bytes=_SNAP_BYTES) if pcap else None
        )
        plan = LabPlan(
            scenario=scenario,
            steer=steering != "ecmp",
            plan_paths=steering == "full",
            seed=seed,
            steered_s=seconds,
            kill_controller=kill_controller,
            command=[sys.executable, "-P", "-m", "hopsteer"],
            recorder=recorder,
        )
        result = run_lab(plan, announce=lambda step: print(step, file=sys.stderr))
    if as_json:
        print_json(view.to_json(result))
    else:
        view.print_result(plan, result)
