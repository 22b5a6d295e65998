"""`slurm run`, `slurm place` and `slurm topology`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hopsteer.commands.adapters import adapter_connection, adapter_flags, run_adapter
from hopsteer.commands.connection import Connection, controller_flags
from hopsteer.commands.options import PATH, json_flag, one_of, output_flag
from hopsteer.commands.placement_flags import COUNT, dry_run_flag, pattern_flag, prefer_flag
from hopsteer.views.output import one_line, print_json, warn, write_text
from hopsteer_runtime.errors import HopsteerError

if TYPE_CHECKING:
    from hopsteer_controller.schedulers.slurm.commands import Commands
    from hopsteer_topology.domains import Domain

_bin_dir_flag = click.option(
    "--bin-dir", type=PATH, metavar="DIR", show_default="the PATH", help="Holds sinfo, squeue and scontrol."
)


@click.group(short_help="Have Slurm obey isolations and placements.")
def slurm() -> None:
    """Have Slurm obey isolations and placements."""


@slurm.command(short_help="Run the adapter: drains, held jobs and job IDs.")
@_bin_dir_flag
@adapter_flags
def run(
    config: Path | None, connection: Connection, once: bool, check: bool, as_json: bool, **flags: object
) -> None:
    """Drain isolated nodes, place jobs submitted with `--hold --comment=hopsteer`, and report running jobs.

    Run it as SlurmUser. It never changes someone else's drain, or lifts an administrator's hold.
    """
    from hopsteer_controller.schedulers.adapter import Adapter
    from hopsteer_controller.schedulers.slurm.scheduler import Slurm
    from hopsteer_controller.schedulers.slurm.settings import SlurmSettings
    from hopsteer_runtime.settings import load_settings

    settings = load_settings(SlurmSettings, config, flags)
    if check:
        print_json(settings.model_dump(mode="json"))
        return
    cluster = Slurm(settings, is_once=once)
    adapter = Adapter(cluster, adapter_connection(connection, settings).open, settings)
    cluster.wake = adapter.wake
    run_adapter(adapter, once=once, is_dry_run=settings.dry_run, as_json=as_json)


@slurm.command(short_help="Print sbatch's --nodelist flag for the best idle nodes.")
@click.option("--nodes", "-N", "count", type=COUNT, required=True, metavar="N", help="How many.")
@click.option("--partition", "-p", metavar="NAMES", show_default="Slurm's default", help="As for sbatch.")
@click.option("--constraint", "-C", metavar="FEATURES", help="As for sbatch, with &, | and parentheses.")
@click.option("--gpus-per-node", metavar="[TYPE:]N", help="As for sbatch.")
@click.option("--exclude", "-x", metavar="HOSTLIST", help="As for sbatch.")
@pattern_flag
@click.option("--require", metavar="TIER", help="Stay in one leaf or pod. It implies --strict.")
@prefer_flag
@click.option("--hostlist", "is_bare", is_flag=True, help="Print the nodes alone, and not a flag.")
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is no advice.")
@dry_run_flag
@_bin_dir_flag
@controller_flags
@json_flag
def place(
    connection: Connection,
    count: int,
    partition: str | None,
    constraint: str | None,
    gpus_per_node: str | None,
    exclude: str | None,
    is_bare: bool,
    strict: bool,
    bin_dir: Path | None,
    as_json: bool,
    **wishes: Any,
) -> None:
    """Choose among Slurm's idle nodes, as in: sbatch -N4 $(hopsteer slurm place -N4) job.sh

    If nothing fits or the controller is down, it warns and prints nothing, so Slurm chooses.
    """
    import re

    from hopsteer.views.placement import show_placement
    from hopsteer_controller.schedulers.slurm.commands import Commands
    from hopsteer_controller.schedulers.slurm.needs import Needs, advise, meets
    from hopsteer_controller.schedulers.slurm.nodes import count_gpus, read_nodes
    from hopsteer_topology import TopologyError
    from hopsteer_topology.hostlist import expand_hostlist

    if gpus_per_node and not re.fullmatch(r"([\w.-]+:)?[0-9]{1,9}", gpus_per_node):
        raise click.BadParameter(f"{gpus_per_node!r:.40} is not N or TYPE:N", param_hint="--gpus-per-node")
    try:
        excluded = frozenset(expand_hostlist(exclude or ""))
    except TopologyError as error:
        raise click.BadParameter(str(error), param_hint="--exclude") from None
    meets(constraint or "", frozenset())
    needs = Needs(
        nodes=count,
        partitions=(partition or "").replace(",", " ").split(),
        constraint=constraint or "",
        excluded=excluded,
        gpus=count_gpus(f"gpu:{gpus_per_node or 0}"),
    )
    try:
        with connection.open() as client:
            given = {key: value for key, value in wishes.items() if value}
            placement = advise(client, read_nodes(Commands(bin_dir)), needs, **given)
    except HopsteerError as error:
        if strict or wishes["require"]:
            raise
        warn(one_line(f"Slurm will choose the nodes: {error}"))
        if as_json:
            print_json({"nodes": [], "hostlist": "", "warnings": [str(error)]})
        return
    print("--nodelist=" * (not (is_bare or as_json)), end="")
    show_placement(placement, "json" if as_json else "hostlist")


@slurm.command(short_help="Print the controller's topology as Slurm's topology.conf.")
@click.option(
    "--format",
    "form",
    type=one_of("tree", "block", "yaml"),
    default="tree",
    help="For topology/tree, for topology/block, or as topology.yaml.",
)
@click.option("--all-hosts", is_flag=True, help="Write every host as the controller names it, with no sinfo.")
@output_flag
@_bin_dir_flag
@controller_flags
def topology(
    connection: Connection, form: str, all_hosts: bool, output: Path | None, bin_dir: Path | None
) -> None:
    """Print the topology that the controller was given or has learned, for the nodes that Slurm has.

    For a file and no controller, use `hopsteer topology convert --to slurm`.
    """
    from hopsteer_controller.schedulers.slurm.commands import Commands
    from hopsteer_topology import TopologyError, slurm_export
    from hopsteer_topology.domains import Domain

    with connection.open() as client:
        domains = [Domain(**asdict(domain)) for domain in client.topology().domains]
    if not domains:
        raise HopsteerError("the controller has no topology yet; give it --topology, or wait for telemetry")
    if not all_hosts:
        domains = _for_slurm(domains, Commands(bin_dir), is_tree=form == "tree")
    writers = {
        "tree": slurm_export.format_slurm_tree,
        "block": slurm_export.format_slurm_block,
        "yaml": slurm_export.format_slurm_yaml,
    }
    try:
        text = "".join(writers[form](domains))
    except TopologyError as error:
        raise HopsteerError(str(error)) from None
    write_text([text], output)


def _for_slurm(domains: "list[Domain]", commands: "Commands", *, is_tree: bool) -> "list[Domain]":
    from hopsteer_controller.schedulers.scheduler import SchedulerError
    from hopsteer_controller.schedulers.slurm.nodes import read_nodes
    from hopsteer_controller.schedulers.slurm.topology import in_slurms_names, with_unplaced
    from hopsteer_topology.hostlist import compress_hostlist

    try:
        nodes = {name: node.standing() for name, node in read_nodes(commands).items()}
    except SchedulerError as error:
        raise HopsteerError(f"{error}. With --all-hosts, Slurm is not asked") from None
    if not (domains := in_slurms_names(domains, nodes)):
        raise HopsteerError("none of Slurm's nodes is in the controller's topology; compare their names")
    placed = {node for domain in domains for node in domain.hosts}
    if not (unplaced := [node for node in nodes if node not in placed]):
        return domains
    fate = "are put on a switch of their own" if is_tree else "are left out"
    warn(f"these nodes are not in the controller's topology, and {fate}: {compress_hostlist(unplaced):.300}")
    return with_unplaced(domains, unplaced) if is_tree else domains
