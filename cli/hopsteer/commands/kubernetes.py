import re
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hopsteer.commands.adapters import adapter_connection, adapter_flags, run_adapter
from hopsteer.commands.connection import Connection, controller_flags
from hopsteer.commands.options import PATH, json_flag, one_of
from hopsteer_runtime.errors import HopsteerError, MissingExtraError

if TYPE_CHECKING:
    from hopsteer_proto.cabling import Domain

_NAME_PART = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


@click.group(short_help="Have Kubernetes obey isolations and placements.")
def kubernetes() -> None:
    """Have Kubernetes obey isolations and placements."""


@kubernetes.command(short_help="Run the adapter: taints, labels, scheduling gates and the extender.")
@click.option(
    "--kubeconfig",
    type=PATH,
    metavar="FILE",
    show_default="$KUBECONFIG, the pod's service account, or ~/.kube/config",
    help="How to reach the cluster.",
)
@click.option(
    "--context", metavar="NAME", help="One of the kubeconfig's contexts, in place of its current one."
)
@click.option("--extender", metavar="ADDRESS", show_default="127.0.0.1:7473", help="HOST:PORT, or off.")
@adapter_flags
def run(
    config: Path | None, connection: Connection, once: bool, check: bool, as_json: bool, **flags: object
) -> None:
    """Taint isolated nodes, label nodes, place gated pods, serve the extender, and report pods as jobs."""
    from importlib.util import find_spec

    from hopsteer.views.kubernetes import print_preview
    from hopsteer.views.output import print_json
    from hopsteer_controller.schedulers.kubernetes.settings import KubernetesSettings
    from hopsteer_runtime.settings import load_settings

    flags["extender.listen"] = flags.pop("extender")
    settings = load_settings(KubernetesSettings, config, flags)
    if check:
        print_json(settings.model_dump(mode="json"))
        return
    if not find_spec("kubernetes"):
        raise MissingExtraError("the adapter", "kubernetes")
    from hopsteer_controller.schedulers.adapter import Adapter
    from hopsteer_controller.schedulers.kubernetes.scheduler import Kubernetes

    connect = adapter_connection(connection, settings).open
    with connect() as client, closing(Kubernetes(settings, connect, is_once=once)) as cluster:
        adapter = Adapter(cluster, connect, settings)
        cluster.wake = adapter.wake
        run_adapter(adapter, once=once, is_dry_run=settings.dry_run, as_json=as_json)
        if once and settings.dry_run:
            print_preview(cluster.preview(client), is_aside=as_json)


@kubernetes.group(short_help="Print the fabric as objects for Kueue or Volcano.")
def export() -> None:
    """Print the fabric as objects for `kubectl apply -f -`, from the controller or from a topology file."""


def _object_name(text: str) -> str:
    if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError(f"{text!r:.80} is not 1 to 63 lower-case letters, digits and inner hyphens")
    return text


def _label(text: str) -> tuple[str, str]:
    if not re.fullmatch(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME_PART}=({_NAME_PART})?", text):
        raise ValueError(f"{text!r:.80} is not a label's KEY=VALUE")
    key, _, value = text.partition("=")
    return key, value


_topology_flag = click.option(
    "--topology", type=PATH, multiple=True, metavar="FILE", help="Read this, and not the controller's."
)
_name_flag = click.option(
    "--name",
    type=_object_name,
    default="hopsteer",
    metavar="NAME",
    help="What the objects' names start with.",
)


@export.command(short_help="A Topology and its ResourceFlavor.")
@_topology_flag
@_name_flag
@click.option(
    "--node-label",
    type=_label,
    multiple=True,
    metavar="KEY=VALUE",
    show_default="the whole fabric",
    help="Selects the flavor's nodes; repeat for more.",
)
@click.option("--api-version", type=one_of("v1beta2", "v1beta1"), default="v1beta2", help="Kueue's.")
@controller_flags
@json_flag
def kueue(
    name: str, node_label: tuple[tuple[str, str], ...], api_version: str, as_json: bool, **source: Any
) -> None:
    """Print a Topology and its ResourceFlavor. They go by the labels that the adapter puts on nodes."""
    from hopsteer.views.kubernetes import print_objects
    from hopsteer_controller.schedulers.kubernetes.exports import kueue_objects

    print_objects(kueue_objects(_domains(**source), name, dict(node_label), api_version), as_json=as_json)


@export.command(short_help="A HyperNode for each domain.")
@_topology_flag
@_name_flag
@click.option("--by-label", is_flag=True, help="Select nodes by the adapter's label, and not by name.")
@controller_flags
@json_flag
def volcano(name: str, by_label: bool, as_json: bool, **source: Any) -> None:
    """Print a HyperNode for each leaf, and for each domain above them."""
    from hopsteer.views.kubernetes import print_objects
    from hopsteer_controller.schedulers.kubernetes.exports import volcano_objects

    print_objects(volcano_objects(_domains(**source), name, by_label=by_label), as_json=as_json)


def _domains(topology: tuple[Path, ...], connection: Connection) -> "list[Domain]":
    if topology:
        from hopsteer.views.output import warn
        from hopsteer_controller.topology_files import load_topology
        from hopsteer_proto.cabling import Domain
        from hopsteer_topology.domains import Domains

        imported = load_topology(*topology)
        for note in imported.notes:
            warn(note)
        domains = [Domain(**domain._asdict()) for domain in Domains(imported.fabric).records()]
    else:
        with connection.open() as client:
            domains = list(client.topology().domains)
    if not domains:
        raise HopsteerError(
            "no host of this topology is cabled to a switch"
            if topology
            else "the controller has no topology yet"
        )
    return domains
