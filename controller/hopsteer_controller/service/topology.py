"""The topology."""

from functools import lru_cache

import numpy as np

from hopsteer_controller.cabling.workshop import WorkshopError
from hopsteer_controller.server.access import Caller
from hopsteer_controller.server.state import State
from hopsteer_controller.service.errors import StorageError
from hopsteer_controller.service.operation import READERS, operation
from hopsteer_proto.cabling import MAX_LISTED, Domain, Topology, TopologyRequest
from hopsteer_topology.domains import NO_DOMAIN, Domains


@operation(READERS, "GetTopology", "GET /api/v1/topology")
async def get_topology(state: State, caller: Caller, request: TopologyRequest) -> Topology:
    """The fabric's domains, how much of it telemetry has crossed, and the cabling that it contradicts."""
    await state.cabling.restored()
    try:
        file = await state.cabling.as_file() if request.with_file else None
    except WorkshopError as error:
        raise StorageError(f"the file could not be made: {error}") from None
    picture, fabric, clashes = state.cabling.picture, state.cabling.fabric, state.cabling.contradictions()
    domains, unplaced = _listed(picture.domains) if picture.domains else ((), sorted(picture.hosts))
    return Topology(
        source="file" if state.names else "telemetry" if fabric else "none",
        domains=domains,
        is_cabled=fabric is None or fabric.is_cabled,
        host_count=len(fabric.hosts) if fabric else len(unplaced),
        switch_count=len(fabric.switches) if fabric else 0,
        cable_count=fabric.link_count // 2 if fabric else 0,
        switches_seen=picture.switch_count,
        switches_tied=len(picture.switch_names),
        cables_seen=picture.wire_count,
        unclaimed_nics=picture.unclaimed_count,
        unplaced_hosts=tuple(unplaced[:MAX_LISTED]),
        unplaced_host_count=len(unplaced),
        contradictions=tuple(clash.record() for clash in clashes[:MAX_LISTED]),
        contradiction_count=len(clashes),
        file=file,
    )


@lru_cache(maxsize=1)
def _listed(domains: Domains) -> tuple[tuple[Domain, ...], list[str]]:
    """With the hosts that are in none."""
    hosts = domains.fabric.hosts
    unplaced = (
        np.flatnonzero(domains.levels[0].of_hosts == NO_DOMAIN) if domains.levels else range(len(hosts))
    )
    return tuple(Domain(**d._asdict()) for d in domains.records()), [hosts[host] for host in unplaced]
