"""The health of hosts, and of the paths between them."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from hopsteer_controller.diagnosis.diagnoser import UNKNOWN_AFTER_NS
from hopsteer_controller.health.nodes import node_health, node_status
from hopsteer_controller.health.paths import path_quality
from hopsteer_controller.server.access import Caller
from hopsteer_controller.server.state import State
from hopsteer_controller.service.errors import InvalidError
from hopsteer_controller.service.lookup import find_host, statuses_of
from hopsteer_controller.service.operation import READERS, checking_input, operation
from hopsteer_controller.service.paging import in_turns, search
from hopsteer_proto.health import NodePage, NodeRequest, NodesRequest, NodeStatus, PathQuality, PathRequest
from hopsteer_proto.records import AgentStatus, Health
from hopsteer_runtime.addresses import canonical_ip


@operation(READERS, "ListNodes", "GET /api/v1/nodes")
async def list_nodes(state: State, caller: Caller, request: NodesRequest) -> NodePage:
    """Each host's health, by name."""
    fleet = Hosts(state)

    def is_wanted(host: str) -> bool:
        return request.is_isolated in (None, host in fleet.isolations) and (
            not request.health or fleet.health(host) in request.health
        )

    hosts, token = await search(sorted(fleet.names), lambda name: (name,), request, is_wanted)
    statuses = [fleet.status(host) async for batch in in_turns(hosts) for host in batch]
    return NodePage(nodes=tuple(statuses), next_page_token=token)


@operation(READERS, "GetNode", "GET /api/v1/nodes/{node}")
async def get_node(state: State, caller: Caller, request: NodeRequest) -> NodeStatus:
    """One host's health."""
    fleet = Hosts(state)
    return fleet.status(
        request.node if request.node in fleet.names else find_host(state, "node", request.node)
    )


@operation(READERS, "GetPathQuality", "GET /api/v1/paths")
async def get_path_quality(state: State, caller: Caller, request: PathRequest) -> PathQuality:
    """The quality of the equal-cost paths from one host to another."""
    source, target = _end(state, "from", request.source), _end(state, "to", request.target)
    hosts = [state.subjects.host_at(end) or end for end in (source, target)]
    if source == target or (hosts[0] == hosts[1] and hosts[0] in (source, target)):
        raise InvalidError(f"from and to are both {hosts[0]}")
    with checking_input():
        graph = state.devices.paths(source, target)
    statuses = await statuses_of(state, graph.links())
    quality = path_quality(source, target, graph, statuses, set(state.isolation.isolated_links()))
    isolated = {isolation.node for isolation in state.isolation.current()}
    return replace(quality, isolated_nodes=tuple(host for host in dict.fromkeys(hosts) if host in isolated))


def _end(state: State, key: str, text: str) -> str:
    """An address need not be any agent's: a switch may export the telemetry of its traffic."""
    with suppress(ValueError):
        return canonical_ip(text)
    if "/" in text and state.names and state.names.fabric.nodes_named(text):
        return text.removesuffix("/")
    return find_host(state, key, text)


class Hosts:
    """The fleet's hosts as they are now. Make one afresh for each request."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._agents = state.devices.agents()
        self._isolated_links = set(state.isolation.isolated_links())
        self.isolations = {
            state.devices.host_of(i.node): i.reason for i in state.isolation.current() if i.node
        }
        # The rulebook remembers agents across a restart, so a host that has died since is still listed.
        expected = state.names.fabric.hosts if state.names else state.rulebook.agent_names()
        self.names = {*expected, *self._agents, *self.isolations}

    @cached_property
    def _sifted(self) -> tuple[set[str], set[str]] | None:
        return self._state.devices.sift(self._state.clock_ns() - UNKNOWN_AFTER_NS)

    def health(self, host: str) -> Health:
        if self._sifted and host not in self._sifted[1]:
            return Health.HEALTHY if host in self._sifted[0] else Health.UNKNOWN
        return node_health(self._state.devices.healths_of(host).values(), self._agent(host))

    def status(self, host: str) -> NodeStatus:
        state = self._state
        return node_status(
            host,
            state.devices.healths_of(host),
            self._agent(host),
            isolation_reason=self.isolations.get(host),
            isolated_links=self._isolated_links,
            status_of=lambda link: state.diagnoser.link_statuses([link], state.clock_ns())[0],
        )

    def _agent(self, host: str) -> AgentStatus | None:
        with suppress(KeyError):  # it has none, or the fleet has forgotten it since the request began
            return self._state.fleet.status(self._agents[host], self._state.clock_ns())
        return None
