"""A placer on a known fabric, which a test can tell of faults and traffic as telemetry would."""

from collections import Counter
from dataclasses import replace

from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.placement.layout import Layout
from hopsteer_controller.placement.outlook import Outlook
from hopsteer_controller.placement.placer import Placer
from hopsteer_controller.placement.troubles import TroubleFinder, Troubles
from hopsteer_proto.nic_links import nic_link
from hopsteer_proto.placements import PlacementRequest
from hopsteer_proto.records import Cause, Finding
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import QpKey
from hopsteer_topology.domains import Domains
from hopsteer_topology.generators import FatTree
from hopsteer_topology.hostlist import expand_hostlist


def two_pods():
    """host0-3 are on leaf0, and so on. leaf0-2 share spine0-1, and leaf3-5 share spine2-3."""
    return FatTree(pods=2, leaves_per_pod=3, hosts_per_leaf=4, spines_per_pod=2).build()


class Site:
    def __init__(self, fabric=None, **outlook):
        self.fabric = fabric or two_pods()
        self.layout, self.names = Layout(Domains(self.fabric)), LinkNames(self.fabric)
        self.outlook = Outlook(layout=self.layout, troubles=Troubles(self.layout), **outlook)
        self.placer, self.now_ns = Placer(), 1000 * SECOND_NS
        self._findings = []

    def link(self, source, target):
        starts = [
            k for node in self.fabric.nodes_named(source) for k in self.fabric.links_from(node).tolist()
        ]
        return next(self.names.link_at(k) for k in starts if self.fabric.link_ends(k)[1] == target)

    def sicken(self, *ends, cause=Cause.SILENT_LOSS, **details):
        """Each pair of ends is one of a finding's suspects."""
        rest = {"queue_pairs": (), "queue_pair_count": 1, "lost": 9, "first_ns": 0, "last_ns": 0}
        rest |= {"description": "", "active": True, "loss_ratio": 0.002} | details
        links = tuple(self.link(*pair) for pair in zip(ends[::2], ends[1::2], strict=True))
        self._findings = [*self._findings, Finding(cause=cause, links=links, **rest)]
        troubles = TroubleFinder(self.layout, self.names.index_of).find(self._findings, ())
        self.outlook = replace(self.outlook, troubles=troubles)

    def send(self, *pairs, seconds=1):
        """Each pair of hosts sends at 100 Gb/s."""
        address = {
            host: self.fabric.nic_addresses[self.fabric.first_nics[at]][0]
            for at, host in enumerate(self.fabric.hosts)
        }
        loads = {
            nic_link(address[src], None): LinkLoad(
                None, None, rates_bps={QpKey(address[src], address[dst], 1): 1e11}
            )
            for src, dst in pairs
        }
        for _ in range(seconds):
            self.now_ns += SECOND_NS
            self.placer.traffic.observe(loads, {a: host for host, a in address.items()}.get, self.now_ns)

    def place(self, nodes=0, *, dry_run=True, **request):
        request = PlacementRequest(nodes=nodes, dry_run=dry_run, **request)
        return self.placer.place(request, self.outlook, self.now_ns)

    def leaves(self, nodes, **request):
        return dict(Counter(share.leaf for share in self.place(nodes, **request).shares))


def hosts(numbers):
    return tuple(expand_hostlist(f"host[{numbers}]"))
