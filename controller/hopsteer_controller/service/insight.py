"""What happened, and why."""

import asyncio
from collections import Counter
from dataclasses import replace
from heapq import nlargest

from hopsteer_controller.explain import status, window
from hopsteer_controller.explain.selection import brief, gravity, listing_order, suspects_any
from hopsteer_controller.explain.why import explain
from hopsteer_controller.server.access import Caller
from hopsteer_controller.server.state import State
from hopsteer_controller.service import facts
from hopsteer_controller.service.errors import InvalidError, NotFoundError, StorageError
from hopsteer_controller.service.operation import READERS, checking_input, operation
from hopsteer_controller.service.paging import search
from hopsteer_proto.defaults import MAX_LISTED_MOVES, check_pattern
from hopsteer_proto.insight import (
    MAX_INCIDENTS_PER_PAGE,
    Explanation,
    FleetStatus,
    Incident,
    IncidentPage,
    IncidentRequest,
    IncidentsRequest,
    WhyRequest,
)
from hopsteer_proto.plans import matches
from hopsteer_proto.queries import Moves, MovesRequest, Nothing

_DEFAULT_MOVES = 100
_WORST_INCIDENTS = 5


@operation(READERS, "ListMoves", "GET /api/v1/moves")
async def list_moves(state: State, caller: Caller, request: MovesRequest) -> Moves:
    """The fleet's moves, the latest first."""
    with checking_input():
        host, job = (check_pattern(text or "*") for text in (request.host, request.job))
    limit = min(request.limit or _DEFAULT_MOVES, MAX_LISTED_MOVES)
    moves = state.moves.latest(host=host, job=job, with_declined=request.with_declined, limit=limit)
    return Moves(moves=tuple(moves))


@operation(READERS, "Explain", "GET /api/v1/why")
async def why(state: State, caller: Caller, request: WhyRequest) -> Explanation:
    """What the network did to a job, host, switch or link, now or at a past time."""
    now_ns = state.clock_ns()
    with checking_input():
        asked = window.asked(request.at, request.since, request.until, now_ns, reach_ns=window.LATELY_NS)
    if asked and asked.until_ns - asked.since_ns > window.LONGEST_NS:
        raise InvalidError("a question may span 31 days at most")
    subject = facts.identify(state, request.subject, request.kind)
    answer = explain(await facts.gather(state, subject, asked, now_ns))
    example = answer.steering.example and state.moves.named(answer.steering.example)
    return replace(answer, steering=replace(answer.steering, example=example))


@operation(READERS, "ListIncidents", "GET /api/v1/incidents")
async def list_incidents(state: State, caller: Caller, request: IncidentsRequest) -> IncidentPage:
    """Open faults, open congestion, and then what has ended; each the latest first."""
    now_ns = state.clock_ns()
    with checking_input():
        asked = window.asked(request.at, request.since, request.until, now_ns, reach_ns=now_ns)
        job, host = (text and check_pattern(text) for text in (request.job, request.host))
    subject = facts.identify(state, request.link, "link") if request.link else ""
    links = set() if isinstance(subject, str) else state.subjects.spellings(subject.links)

    def is_wanted(incident: Incident) -> bool:
        finding = incident.finding
        return (
            (not request.cause or finding.cause in request.cause)
            and (not asked or asked.meets(finding.first_ns, incident.ended_ns or now_ns))
            and (not links or suspects_any(incident, links))
            and (not job or any(matches(hit.job, [job]) for hit in incident.jobs))
            and (not host or any(matches(name, [host]) for name in incident.hosts))
        )

    log = state.history.incidents
    size = min(request.page_size or MAX_INCIDENTS_PER_PAGE, MAX_INCIDENTS_PER_PAGE)
    ordered = sorted(log.open() if request.only_open else log, key=listing_order)
    page, token = await search(ordered, listing_order, replace(request, page_size=size), is_wanted)
    return IncidentPage(incidents=tuple(brief(incident, job) for incident in page), next_page_token=token)


@operation(READERS, "GetIncident", "GET /api/v1/incidents/{id}")
async def get_incident(state: State, caller: Caller, request: IncidentRequest) -> Incident:
    """One incident in full, with its QPs and what each of them lost."""
    try:
        async with asyncio.timeout(facts.READ_WITHIN_S):
            incident = await state.history.incidents.in_full(request.id)
    except TimeoutError:
        raise StorageError("the store is too slow; the list of incidents has this one in brief") from None
    if incident is None:
        raise NotFoundError(f"no incident {request.id} is on record")
    return incident


@operation(READERS, "GetStatus", "GET /api/v1/status")
async def get_status(state: State, caller: Caller, request: Nothing) -> FleetStatus:
    """What the controller sees, what it cannot, and what is amiss."""
    now_ns, history, fabric = state.clock_ns(), state.history, state.names and state.names.fabric
    agents = [state.fleet.status(name, now_ns) for name in state.fleet.names()]
    unheard = sorted({*state.rulebook.agent_names()} - {agent.name for agent in agents})
    hosts = state.devices.agents()
    # Among 8,192 agents each of these steps takes some 25 ms, so other calls get a turn between them.
    await asyncio.sleep(0)
    fleet = history.roster.sample_fleet(hosts, now_ns)
    await asyncio.sleep(0)
    states, modes = status.count_agents(agents, len(unheard))
    healths, links_seen = state.diagnoser.link_counts(now_ns)
    incidents, isolations = history.incidents.open(), state.isolation.current()
    collectors = state.collectors.statuses(now_ns)
    return FleetStatus(
        time_ns=now_ns,
        started_ns=history.started_ns,
        agents=states,
        modes=modes,
        links={health.value: count for health, count in healths.items()},
        links_seen=links_seen,
        has_topology=fabric is not None,
        jobs=sum(bool(name and job.shares) for name, job in history.roster.jobs.items()),
        queue_pairs=fleet.queue_pairs,
        queue_pairs_seen=fleet.seen,
        queue_pairs_idle=fleet.quiet,
        open_incidents=dict(Counter(incident.finding.cause.value for incident in incidents)),
        worst_incidents=tuple(map(brief, nlargest(_WORST_INCIDENTS, incidents, key=gravity))),
        isolated_nodes=sum(isolation.node is not None for isolation in isolations),
        isolated_links=sum(isolation.node is None for isolation in isolations),
        automatic_isolation=state.settings.isolation.automatic,
        breaker=state.isolation.breaker,
        rules=state.rulebook.state().rules,
        store_error=history.archive.writer.trouble(now_ns) or state.store.failure,
        unwritten=len(history.archive.writer),
        shed={name: count for name, count in state.shed.items() if count},
        mqtt=state.mqtt.connection,
        influxdb=state.influxdb.status,
        schedulers=state.schedulers.statuses(),
        collectors=collectors,
        report_interval_ns=state.pace.interval_ns,
        is_overloaded=state.pace.is_overloaded,
        shards=state.shards.statuses(now_ns),
        leadership=state.tenure.status,
        concerns=status.list_concerns(
            fleet,
            agents,
            collectors,
            unheard=unheard,
            uptime_ns=now_ns - history.started_ns,
            hosts_without_agent=sorted({*fabric.hosts} - {*hosts, *unheard}) if fabric else (),
            unnamed_links=state.diagnoser.unnamed_links(),
            switch_ids={*fabric.switch_ids.tolist()} if fabric else (),
            miscabled=[clash.place for clash in state.cabling.contradictions()],
            sharing_token=state.fleet.sharing_token(),
            planner_failure=state.planning.failure if state.planning else None,
        ),
    )
