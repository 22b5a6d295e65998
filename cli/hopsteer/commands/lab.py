import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

import typer

from hopsteer.commands.options import JsonFlag
from hopsteer_runtime.errors import BadInputError

app = typer.Typer(
    help="Run the whole loop on real packets, in Linux network namespaces (needs root).", no_args_is_help=True
)

_SNAP_BYTES = 200


@app.command()
def run(
    scenario: Annotated[Literal["collision", "silent-loss"], typer.Argument(case_sensitive=False)],
    steering: Annotated[
        Literal["ecmp", "local"],
        typer.Option(case_sensitive=False, help="With ecmp, the agents stay in shadow mode."),
    ] = "local",
    seed: Annotated[int, typer.Option(help="Chooses the hashes, the ports and the bad link.")] = 1,
    kill_controller: Annotated[
        bool, typer.Option("--kill-controller", help="Kill it as steering begins.")
    ] = False,
    seconds: Annotated[
        float, typer.Option(min=2, max=3600, help="How long to send after steering begins.")
    ] = 4.5,
    pcap: Annotated[Path | None, typer.Option(metavar="FILE", help="Record what the receivers saw.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Build a leaf-spine with the named trouble, run agents and a controller on it, and compare."""
    from hopsteer.views import lab as view
    from hopsteer.views.output import print_json
    from hopsteer_sim.lab.run import LabPlan, check_requirements, run_lab
    from hopsteer_telemetry import PcapWriter

    check_requirements(scenario)
    with ExitStack() as stack:
        try:
            recorder = (
                PcapWriter(stack.enter_context(pcap.open("wb")), snap_bytes=_SNAP_BYTES) if pcap else None
            )
        except OSError as error:
            raise BadInputError(f"{pcap}: {error.strerror}") from None
        plan = LabPlan(
            scenario=scenario,
            steer=steering == "local",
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
