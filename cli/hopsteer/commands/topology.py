import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hopsteer.commands.options import PATH, json_flag, one_of, output_flag, set_flag
from hopsteer.commands.topology_host import host
from hopsteer.commands.topology_live import live
from hopsteer.views.output import print_json, warn, write_text
from hopsteer_runtime.errors import BadInputError, HopsteerError

if TYPE_CHECKING:
    from hopsteer_topology.host import HostTopology
    from hopsteer_topology.importers import Imported

_all_flag = click.option("--all", "show_all", is_flag=True, help="Cut no list short.")


def _file_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """The flags are named as the fields of `ImportOptions`."""
    for flag, name, metavar, text in reversed(
        [
            ("--host", "hosts", "PATTERN", "Take the devices with such names for hosts, as in 'gpu*'."),
            ("--switch", "switches", "PATTERN", "Take them for switches."),
            ("--ignore", "ignored", "PATTERN", "Leave them out, with their cables."),
            ("--label", "labels", "KEY", "A Kubernetes label that groups nodes; give each, widest first."),
        ]
    ):
        command = click.option(flag, name, multiple=True, metavar=metavar, help=text)(command)
    command = click.option("--slurm-topology", metavar="NAME", help="Which of a topology.yaml's.")(command)
    return click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)(command)


@click.group(short_help="Show, convert, check and write topology files.", commands=[host, live])
def topology() -> None:
    """Work with the files that --topology takes.

    Their format is known by their content: Graphviz DOT, containerlab, LLDP dumps, Slurm's topology.conf,
    topology.yaml or `scontrol show topology`, `kubectl get nodes`, or Hopsteer's own. Several LLDP dumps, or
    a folder of them, are merged. With - the file is standard input.
    """


@topology.command(short_help="Show a file's hosts, switches and domains.")
@_file_arguments
@click.option("--cables", is_flag=True, help="List each cable too.")
@click.option("--roles", is_flag=True, help="Say why each device was taken for a host or a switch.")
@_all_flag
@json_flag
def show(
    files: tuple[Path, ...], cables: bool, roles: bool, show_all: bool, as_json: bool, **options: Any
) -> None:
    """Show what FILE holds, as a tree of the groups of hosts that are near each other."""
    from hopsteer.views import topology_file as view
    from hopsteer.views.host import print_host
    from hopsteer_topology.domains import Domains
    from hopsteer_topology.importers import Imported

    if not isinstance(imported := _load(files, options), Imported):
        print_host(imported, as_json=as_json)
        return
    domains = Domains(imported.fabric).records()
    if as_json:
        print_json(view.topology_json(imported, domains, with_cables=cables))
        return
    view.print_topology(imported, domains, show_all=show_all)
    # With no hosts there is no tree, as for one switch's LLDP dump.
    if cables or (not domains and 0 < imported.fabric.link_count <= 1024):
        view.print_cables(imported.fabric)
    if roles:
        view.print_roles(imported, show_all=show_all)


@topology.command(short_help="Write a file in another format.")
@_file_arguments
@click.option(
    "--to",
    "target",
    type=one_of("hopsteer", "dot", "slurm", "slurm-block", "slurm-yaml"),
    default="hopsteer",
    help="The format to write.",
)
@output_flag
@json_flag
def convert(files: tuple[Path, ...], target: str, output: Path | None, as_json: bool, **options: Any) -> None:
    """Write FILE as Hopsteer's own file, as DOT, or for Slurm."""
    from hopsteer_topology import TopologyError
    from hopsteer_topology.exports import export_topology
    from hopsteer_topology.importers import Imported

    if not isinstance(imported := _load(files, options), Imported):
        raise BadInputError(
            f"{files[0]}: this is the inside of one host; `topology host --json` gives its JSON"
        )
    try:
        text, losses = export_topology(imported, target)
    except TopologyError as error:
        raise HopsteerError(f"{files[0]}: {error}") from None
    for loss in losses:
        warn(loss)
    if output or not as_json:
        write_text([text], output)
    if as_json:
        notes = [*imported.notes, *losses]
        print_json(
            {"format": imported.format, "to": target, "text": None if output else text, "notes": notes}
        )


@topology.command(short_help="Look for miscabling in a file.")
@_file_arguments
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is any problem.")
@_all_flag
@json_flag
def check(files: tuple[Path, ...], strict: bool, show_all: bool, as_json: bool, **options: Any) -> None:
    """Look in FILE for islands, missing cables, odd uplinks and speeds, miswired rails and one-sided LLDP.

    The exit status is 0 if the file could be read, whatever was found, and 2 if not.
    """
    from hopsteer.views.host import describe_host
    from hopsteer.views.topology_file import describe_fabric, print_problems
    from hopsteer_topology.domains import Domains
    from hopsteer_topology.importers.imported import Imported, Problem
    from hopsteer_topology.lint import find_problems

    if isinstance(loaded := _load(files, options), Imported):
        summary, problems = (
            describe_fabric(loaded),
            [*loaded.problems, *find_problems(Domains(loaded.fabric))],
        )
    else:
        summary, problems = describe_host(loaded), [Problem("host", text, ()) for text in loaded.warnings]
    if as_json:
        print_json({"format": loaded.format, "problems": [problem._asdict() for problem in problems]})
    else:
        print(summary)
        print_problems(problems, show_all=show_all)
    if strict and problems:
        sys.exit(1)


@topology.command(short_help="Write a scenario's fabric as a topology file.")
@click.argument("scenario")
@set_flag()
@output_flag
def generate(scenario: str, changes: dict[str, object], output: Path | None) -> None:
    """Write the fabric of SCENARIO, which is a TOML file or a name from `hopsteer sim list`."""
    from hopsteer_sim.scenario.scenario import load_scenario
    from hopsteer_topology import format_topology

    write_text(format_topology(load_scenario(scenario, changes).build_fabric()), output)


def _load(files: tuple[Path, ...], options: dict[str, Any]) -> "Imported | HostTopology":
    from hopsteer_controller.topology_files import import_sources, read_sources
    from hopsteer_topology import TopologyError
    from hopsteer_topology.host import is_host_topology, parse_host_topology
    from hopsteer_topology.importers import ImportOptions

    sources = read_sources(*files)
    name, text = sources[0]
    if len(sources) == 1 and is_host_topology(text):
        try:
            return parse_host_topology(text)
        except TopologyError as error:
            raise BadInputError(f"{name}: {error}") from None
    imported = import_sources(sources, ImportOptions(**options))
    for note in imported.notes:
        warn(note)
    return imported
