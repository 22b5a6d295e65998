"""Queries about the fabric."""

import bisect
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import grpc

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.diagnosis.wording import link_order
from hopsteer_controller.fleet import Fleet
from hopsteer_controller.server.access import Gate, Role
from hopsteer_proto import messages
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import FabricServiceServicer

_Item = TypeVar("_Item")
_Context = grpc.aio.ServicerContext[Any, Any]

_DEFAULT_PAGE_SIZE = 1000
_MAX_PAGE_SIZE = 5000
_MAX_FINDINGS = 500
_READERS = (Role.OPERATOR, Role.SCHEDULER)


class FabricService(FabricServiceServicer):
    def __init__(self, gate: Gate, fleet: Fleet, diagnoser: Diagnoser, clock_ns: Callable[[], int]) -> None:
        self._gate = gate
        self._fleet = fleet
        self._diagnoser = diagnoser
        self._clock_ns = clock_ns

    async def ListLinks(self, request: pb.ListLinksRequest, context: _Context) -> pb.ListLinksResponse:
        await self._gate.admit(context, *_READERS)
        links, token = await _page(self._diagnoser.links(), link_order, request, context)
        statuses = self._diagnoser.link_statuses(links, self._clock_ns())
        return pb.ListLinksResponse(
            links=map(messages.link_status_to_message, statuses), next_page_token=token
        )

    async def ListFindings(
        self, request: pb.ListFindingsRequest, context: _Context
    ) -> pb.ListFindingsResponse:
        await self._gate.admit(context, *_READERS)
        findings = sorted(self._diagnoser.findings(), key=lambda finding: not finding.active)
        return pb.ListFindingsResponse(findings=map(messages.finding_to_message, findings[:_MAX_FINDINGS]))

    async def ListAgents(self, request: pb.ListAgentsRequest, context: _Context) -> pb.ListAgentsResponse:
        await self._gate.admit(context, *_READERS)
        names, token = await _page(self._fleet.names(), lambda name: (name,), request, context)
        statuses = [self._fleet.status(name, self._clock_ns()) for name in names]
        return pb.ListAgentsResponse(
            agents=map(messages.agent_status_to_message, statuses), next_page_token=token
        )


async def _page(
    items: Sequence[_Item],
    order: Callable[[_Item], tuple[Any, ...]],
    request: pb.ListLinksRequest | pb.ListAgentsRequest,
    context: _Context,
) -> tuple[Sequence[_Item], str]:
    """The token is the last item's place in the order, so items that come and go shift no page."""
    start = 0
    if request.page_token:
        try:
            start = bisect.bisect_right(items, tuple(json.loads(request.page_token[:1024])), key=order)
        except (ValueError, TypeError, RecursionError):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "page_token is not one that this call gave")
    end = start + min(request.page_size or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)
    return items[start:end], json.dumps(order(items[end - 1])) if end < len(items) else ""
