"""Queries about the fabric, and the operator's rules."""

import bisect
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import grpc

from hopsteer_controller.diagnosis.wording import link_order
from hopsteer_controller.server.access import Role
from hopsteer_controller.server.state import State
from hopsteer_proto import messages
from hopsteer_proto.defaults import MAX_LISTED_MOVES, check_pattern
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import FabricServiceServicer

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_Context = grpc.aio.ServicerContext[Any, Any]

_DEFAULT_PAGE_SIZE = 1000
_MAX_PAGE_SIZE = 5000
_MAX_FINDINGS = 500
_DEFAULT_MOVES = 100
_READERS = (Role.OPERATOR, Role.SCHEDULER)


class FabricService(FabricServiceServicer):
    def __init__(self, state: State) -> None:
        self._state = state

    async def ListLinks(self, request: pb.ListLinksRequest, context: _Context) -> pb.ListLinksResponse:
        await self._state.gate.admit(context, *_READERS)
        links, token = await _page(self._state.diagnoser.links(), link_order, request, context)
        statuses = self._state.diagnoser.link_statuses(links, self._state.clock_ns())
        return pb.ListLinksResponse(
            links=map(messages.link_status_to_message, statuses), next_page_token=token
        )

    async def ListFindings(
        self, request: pb.ListFindingsRequest, context: _Context
    ) -> pb.ListFindingsResponse:
        await self._state.gate.admit(context, *_READERS)
        findings = sorted(self._state.diagnoser.findings(), key=lambda finding: not finding.active)
        return pb.ListFindingsResponse(findings=map(messages.finding_to_message, findings[:_MAX_FINDINGS]))

    async def ListAgents(self, request: pb.ListAgentsRequest, context: _Context) -> pb.ListAgentsResponse:
        await self._state.gate.admit(context, *_READERS)
        names, token = await _page(self._state.fleet.names(), lambda name: (name,), request, context)
        statuses = [self._state.fleet.status(name, self._state.clock_ns()) for name in names]
        return pb.ListAgentsResponse(
            agents=map(messages.agent_status_to_message, statuses), next_page_token=token
        )

    async def ListMoves(self, request: pb.ListMovesRequest, context: _Context) -> pb.ListMovesResponse:
        await self._state.gate.admit(context, *_READERS)
        try:
            host, job = (check_pattern(text or "*") for text in (request.host, request.job))
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        limit = min(request.limit or _DEFAULT_MOVES, MAX_LISTED_MOVES)
        moves = self._state.moves.latest(host=host, job=job, with_declined=request.with_declined, limit=limit)
        return pb.ListMovesResponse(moves=map(messages.move_to_message, moves))

    async def ListRules(self, request: pb.ListRulesRequest, context: _Context) -> pb.Rules:
        await self._state.gate.admit(context, *_READERS)
        return messages.rules_to_message(self._state.rulebook.state())

    async def ChangeRules(self, request: pb.ChangeRulesRequest, context: _Context) -> pb.Rules:
        state = self._state
        await self._state.gate.admit(context, Role.OPERATOR)
        add, remove = (
            list(map(messages.rule_from_message, rules)) for rules in (request.add, request.remove)
        )
        try:
            changed = state.rulebook.change(add, remove, state.clock_ns())
        except LookupError as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, str(error))
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        for verb, rules in (("added", add), ("removed", remove)):
            for rule in rules:
                log.warning("%s %s: host %s, job %s", rule.kind, verb, rule.host, rule.job)
        # Before the write, so that a full disk cannot stand in the way of a freeze.
        for agent in changed:
            state.send_orders(agent)
        try:
            await state.save_rules()
        except OSError as error:
            problem = (
                f"the change is in force, but a restart would lose it: {state.rules_path}: {error.strerror}"
            )
            await context.abort(grpc.StatusCode.DATA_LOSS, problem)
        return messages.rules_to_message(state.rulebook.state())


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
