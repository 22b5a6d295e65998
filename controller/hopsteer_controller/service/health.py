"""The health of links, and what lies behind it."""

from collections.abc import Sequence

from hopsteer_controller.diagnosis.wording import link_order
from hopsteer_controller.server.access import Caller
from hopsteer_controller.server.state import State
from hopsteer_controller.service.lookup import find, find_host, statuses_of
from hopsteer_controller.service.operation import READERS, operation
from hopsteer_controller.service.paging import page_of, search
from hopsteer_proto.health import DropsPage, DropsRequest
from hopsteer_proto.queries import AgentPage, Findings, LinkPage, LinksRequest, Nothing, PageRequest
from hopsteer_proto.records import Drops
from hopsteer_telemetry import Link

_MAX_FINDINGS = 500


@operation(READERS, "ListLinks", "GET /api/v1/links")
async def list_links(state: State, caller: Caller, request: LinksRequest) -> LinkPage:
    """Each directed link's health."""
    diagnoser, wanted = state.diagnoser, frozenset(request.health)
    if request.device:
        links = _links_of(state, "device", request.device)
        links = [link for link in links if diagnoser.health_of(link) in wanted] if wanted else links
    else:
        links = diagnoser.links_with(wanted) if wanted else diagnoser.links()
    page, token = page_of(links, link_order, request)
    statuses = await statuses_of(state, page)
    # A period may have closed meanwhile.
    return LinkPage(
        links=tuple(s for s in statuses if s.health in wanted or not wanted), next_page_token=token
    )


@operation(READERS, "ListDrops", "GET /api/v1/drops")
async def list_drops(state: State, caller: Caller, request: DropsRequest) -> DropsPage:
    """Each QP's recent loss, with the links that it may lie on. The loss that began latest comes first."""
    host = request.node and find_host(state, "node", request.node)
    links = set(_links_of(state, "link", request.link)) if request.link else None

    def is_wanted(drops: Drops) -> bool:
        return (links is None or not links.isdisjoint(drops.links)) and (
            not host or host in map(state.subjects.host_at, (drops.qp.src, drops.qp.dst))
        )

    page, token = await search(sorted(state.diagnoser.drops(), key=_onset), _onset, request, is_wanted)
    return DropsPage(drops=tuple(page), next_page_token=token)


@operation(READERS, "ListFindings", "GET /api/v1/findings")
async def list_findings(state: State, caller: Caller, request: Nothing) -> Findings:
    """What the diagnosis holds now: active findings first, then the strongest. At most 500."""
    findings = sorted(state.diagnoser.findings(), key=lambda finding: not finding.active)
    return Findings(findings=tuple(findings[:_MAX_FINDINGS]))


@operation(READERS, "ListAgents", "GET /api/v1/agents")
async def list_agents(state: State, caller: Caller, request: PageRequest) -> AgentPage:
    """The agents that have connected since the controller started."""
    names, token = page_of(state.fleet.names(), lambda name: (name,), request)
    now_ns = state.clock_ns()
    return AgentPage(agents=tuple(state.fleet.status(name, now_ns) for name in names), next_page_token=token)


def _links_of(state: State, key: str, text: str) -> Sequence[Link]:
    subject = find(state, key, text)
    if subject.links:
        return sorted(subject.links, key=link_order)
    return state.devices.links_of(subject.switch or state.devices.host_of(subject.name))


def _onset(drops: Drops) -> tuple[object, ...]:
    """Unlike the time of the last loss, it holds still from one page to the next."""
    return -drops.first_ns, *drops.qp, hash(drops.links)
