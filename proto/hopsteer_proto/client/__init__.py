"""A small typed client for the controller, and those of its records that `hopsteer_proto.records` lacks."""

from hopsteer_proto.cabling import Domain, Topology
from hopsteer_proto.client.base import ControllerError
from hopsteer_proto.client.gauges import GaugeCalls
from hopsteer_proto.client.health import HealthCalls
from hopsteer_proto.client.insight import InsightCalls
from hopsteer_proto.client.isolation import IsolationCalls
from hopsteer_proto.client.placement import PlacementCalls
from hopsteer_proto.client.schedulers import SchedulerCalls
from hopsteer_proto.client.topology import TopologyCalls
from hopsteer_proto.events import Event, EventKind, IncidentStep
from hopsteer_proto.fabric_map import FabricMap, Identity, Match
from hopsteer_proto.gauges import FleetFigures, JobFigures, LinkFigures, Load, Loads, Series
from hopsteer_proto.health import NodeStatus, PathQuality
from hopsteer_proto.insight import Ending, Explanation, FleetStatus, Incident, Leadership, Verdict
from hopsteer_proto.isolations import (
    AuditRecord,
    AutomationStatus,
    Breaker,
    Isolated,
    Isolation,
    Released,
    Standing,
)
from hopsteer_proto.json_form import to_json
from hopsteer_proto.placements import Bottleneck, NodeShare, Pattern, Placement
from hopsteer_proto.schedulers import NodeStanding, Obedience, SchedulerJob, SchedulerReport, SchedulerStatus

__all__ = [
    "AuditRecord",
    "AutomationStatus",
    "Bottleneck",
    "Breaker",
    "Client",
    "ControllerError",
    "Domain",
    "Ending",
    "Event",
    "EventKind",
    "Explanation",
    "FabricMap",
    "FleetFigures",
    "FleetStatus",
    "Identity",
    "Incident",
    "IncidentStep",
    "Isolated",
    "Isolation",
    "JobFigures",
    "Leadership",
    "LinkFigures",
    "Load",
    "Loads",
    "Match",
    "NodeShare",
    "NodeStanding",
    "NodeStatus",
    "Obedience",
    "PathQuality",
    "Pattern",
    "Placement",
    "Released",
    "SchedulerJob",
    "SchedulerReport",
    "SchedulerStatus",
    "Series",
    "Standing",
    "Topology",
    "Verdict",
    "to_json",
]


class Client(
    GaugeCalls, HealthCalls, InsightCalls, IsolationCalls, PlacementCalls, SchedulerCalls, TopologyCalls
):
    """Uses TLS unless the address is on this machine and no `ca_file` is given.

    `cert_file` and `key_file` are for a controller that asks for client certificates. Given several
    addresses, it follows the leader, and a call waits up to 10 s more for one to take over.
    """
