"""`place`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from hopsteer.commands.connection import Connection, controller_flags
from hopsteer.commands.options import PATH, json_flag, one_of
from hopsteer.commands.placement_flags import COUNT, dry_run_flag, pattern_flag, prefer_flag
from hopsteer.commands.subjects import blaming_input
from hopsteer_proto.placements import FreeGpus, Pattern, Placement, PlacementRequest
from hopsteer_runtime.errors import BadInputError, HopsteerError

if TYPE_CHECKING:
    from hopsteer_proto.client import Client


def _read_free_gpus(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> list[FreeGpus]:
    parts = [text.partition("=") for text in texts]
    for text, (node, equals, _) in zip(texts, parts, strict=True):
        if not (node.strip() and equals):
            raise click.BadParameter(f"{text!r} is not NODE=GPUS, as in gpu7=0,1,4")
    return [
        FreeGpus(node=node.strip(), gpus=tuple(gpus.replace(",", " ").split())) for node, _, gpus in parts
    ]


@click.command(short_help="Choose the nodes, rank order, GPUs and NICs for a job.")
@click.option("--nodes", "-N", type=COUNT, metavar="N", help="How many nodes.")
@click.option("--gpus", type=COUNT, metavar="N", help="How many GPUs in all.")
@click.option("--gpus-per-node", type=COUNT, metavar="N", help="How many GPUs on each node.")
@click.option(
    "--free", metavar="HOSTLIST", show_default="all, the idle first", help="The nodes to choose from."
)
@click.option(
    "--free-gpus",
    multiple=True,
    metavar="NODE=GPUS",
    callback=_read_free_gpus,
    help="What is left of a node in use, as in gpu7=0,1,4. It may be repeated.",
)
@click.option("--exclude", metavar="HOSTLIST", help="Nodes not to choose.")
@click.option("--include", metavar="HOSTLIST", help="Nodes that the job already has.")
@pattern_flag
@click.option(
    "--require", default="", show_default=False, metavar="TIER", help="Stay in one leaf or pod, or fail."
)
@prefer_flag
@click.option(
    "--job", default="", show_default=False, metavar="NAME", help="Asking again for it replaces this."
)
@dry_run_flag
@click.option("--cancel", metavar="JOB", help="Stop counting an earlier placement, and place nothing.")
@click.option(
    "--topology", type=PATH, multiple=True, metavar="FILE", help="Use this file, and no controller."
)
@click.option("--host-topology", type=PATH, metavar="FILE", help="With --topology: the inside of each node.")
@click.option(
    "--format",
    "form",
    type=one_of("text", "hostlist", "ranks", "rankfile"),
    default="text",
    help="ranks is a node on each line, once for each GPU; rankfile is Open MPI's.",
)
@controller_flags
@json_flag
def place(
    connection: Connection,
    cancel: str | None,
    topology: tuple[Path, ...],
    host_topology: Path | None,
    form: str,
    as_json: bool,
    **asked: Any,
) -> None:
    """Choose where a job should run: compact, and away from isolated nodes and sick or busy links.

    The controller knows the faults and the traffic. With --topology it goes by the cabling alone.
    """
    from hopsteer.views.placement import show_cancelled, show_placement

    _check_flags(is_offline=bool(topology), is_cancelling=cancel is not None)
    if cancel is not None:
        with connection.open() as client, blaming_input():
            show_cancelled(cancel, client.cancel_placement(cancel), as_json=as_json)
        return
    asked |= {"pattern": Pattern(asked["pattern"]), "free_gpus": tuple(asked["free_gpus"])}
    request = PlacementRequest(**{key: value for key, value in asked.items() if value is not None})
    if topology:
        placement = _from_files(request, topology, host_topology)
    else:
        with connection.open() as client, blaming_input():
            placement = _from_controller(request, client)
    show_placement(placement, "json" if as_json else form)


def _check_flags(*, is_offline: bool, is_cancelling: bool) -> None:
    context = click.get_current_context()
    typed = {
        str(parameter.name): parameter.opts[0]
        for parameter in context.command.params
        if context.get_parameter_source(str(parameter.name)) is ParameterSource.COMMANDLINE
    }
    of_controller = asdict(Connection()).keys() | {"cancel"}
    if is_offline and (wrong := typed.keys() & of_controller):
        raise click.UsageError(f"{typed[min(wrong)]} is for the controller, and not for --topology")
    if is_cancelling and (wrong := typed.keys() - of_controller - {"as_json"}):
        raise click.UsageError(f"--cancel places nothing, so it takes no {typed[min(wrong)]}")
    if "host_topology" in typed and not is_offline:
        raise click.UsageError(
            "--host-topology needs --topology; the controller's are in [[placement.hosts]]"
        )
    if {"form", "as_json"} <= typed.keys():
        raise click.UsageError("give --format or --json, not both")
    if not (is_cancelling or typed.keys() & {"nodes", "gpus"}):
        raise click.UsageError("give --nodes or --gpus")


def _from_controller(request: PlacementRequest, client: "Client") -> Placement:
    arguments: dict[str, Any] = {"free_gpus": {part.node: part.gpus for part in request.free_gpus}}
    return client.place(**vars(request) | arguments)


def _from_files(request: PlacementRequest, paths: tuple[Path, ...], host_path: Path | None) -> Placement:
    from hopsteer.views.output import warn
    from hopsteer_controller.placement.needs import NoFitError
    from hopsteer_controller.placement.outlook import Outlook
    from hopsteer_controller.placement.placer import Placer
    from hopsteer_controller.topology_files import load_host_topology, load_topology

    imported = load_topology(*paths)
    for note in imported.notes:
        warn(note)
    outlook = Outlook.of_file(imported, load_host_topology(host_path) if host_path else None)
    try:
        return Placer(hold_ns=0).place(request, outlook, time.time_ns())
    except ValueError as error:
        raise BadInputError(str(error)) from None
    except NoFitError as error:
        raise HopsteerError(str(error)) from None
