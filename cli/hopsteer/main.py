"""The entry point: registers the subcommands, and turns errors into one line and an exit status."""

import gc
import io
import os
import sys

import click

from hopsteer.commands import (
    agent,
    analyze,
    collector,
    controller,
    credentials,
    demo,
    doctor,
    files,
    insight,
    isolation,
    kubernetes,
    lab,
    links,
    moves,
    place,
    rules,
    run,
    schedulers,
    shard,
    sim,
    slurm,
    topology,
)
from hopsteer_runtime.errors import HopsteerError


@click.group(
    commands=[
        analyze.analyze,
        agent.agent,
        doctor.doctor,
        run.run,
        collector.collector,
        shard.shard,
        controller.controller,
        controller.move_state,
        links.links,
        moves.moves,
        *rules.COMMANDS,
        *insight.COMMANDS,
        *isolation.COMMANDS,
        place.place,
        *credentials.COMMANDS,
        schedulers.schedulers,
        slurm.slurm,
        kubernetes.kubernetes,
        lab.lab,
        sim.sim,
        topology.topology,
        demo.demo,
        files.files,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
)
@click.version_option(package_name="hopsteer", message="hopsteer %(version)s")
def cli() -> None:
    """Finds the link that slows a training job, and moves the job's RoCEv2 queue pairs off it."""
    # gRPC's core would otherwise print its own lines beside our errors, which say the same.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Nothing here multiplies matrices, and numpy's idle threads would spin as it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # it would read every installed package's metadata


def main() -> None:
    # Searching for cycles while libraries load, and again at exit, is a fifth of a short command's time.
    gc.set_threshold(50_000)
    # A reason or a job's name may be in any script, whatever the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="hopsteer")
    except HopsteerError as error:
        print(f"hopsteer: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        gc.freeze()
