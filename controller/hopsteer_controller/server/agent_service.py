"""The stream that each agent and collector holds open."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator

import grpc
from google.protobuf.message import DecodeError

from hopsteer_controller.access.keeper import RefusedError, ReplacedError
from hopsteer_controller.fleet import MAX_NIC_ADDRESSES, FleetFullError, Member
from hopsteer_controller.server.access import Caller, Role, presented_digest
from hopsteer_controller.server.agent_messages import AgentMessages
from hopsteer_controller.server.downlinks import Downlink
from hopsteer_controller.server.planning_process import OffersLostError
from hopsteer_controller.server.state import State
from hopsteer_proto.defaults import check_name
from hopsteer_proto.plans import Orders
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import AgentServiceServicer
from hopsteer_runtime.addresses import canonical_ip, parse_ip_endpoint
from hopsteer_runtime.units import SECOND_NS

log = logging.getLogger(__name__)

_Context = grpc.aio.ServicerContext[pb.AgentMessage, pb.ControllerMessage]

_HELLO_WITHIN_S = 30
# What gRPC and protobuf spend on a message before it is handled, as measured.
_MESSAGE_COST_NS, _BYTE_COST_NS = 400_000, 5
# An agent may use its share of this long at once, as when it sends what it kept during an outage.
_BURST_NS = 4 * SECOND_NS
# Waking up costs about as much as a small message does.
_SHORTEST_PAUSE_S = 0.05
_STATUS_CODES = {
    DecodeError: grpc.StatusCode.INVALID_ARGUMENT,
    RefusedError: grpc.StatusCode.PERMISSION_DENIED,
    ReplacedError: grpc.StatusCode.ABORTED,
    FleetFullError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    OffersLostError: grpc.StatusCode.UNAVAILABLE,
}


class AgentService(AgentServiceServicer):
    def __init__(self, state: State, welcome: pb.Welcome) -> None:
        self._state = state
        self._welcome = welcome
        self._messages = AgentMessages(state)

    async def Connect(  # type: ignore[override]  # the stubs allow only generators, which cannot push
        self, request_iterator: AsyncIterator[pb.AgentMessage], context: _Context
    ) -> None:
        await self._hold(Role.AGENT, request_iterator, context)

    async def Collect(  # type: ignore[override]
        self, request_iterator: AsyncIterator[pb.AgentMessage], context: _Context
    ) -> None:
        await self._hold(Role.COLLECTOR, request_iterator, context)

    async def _hold(
        self, role: Role, request_iterator: AsyncIterator[pb.AgentMessage], context: _Context
    ) -> None:
        gate, header = self._state.gate, dict(context.invocation_metadata() or ()).get("authorization")
        digest = presented_digest(header)
        caller = gate.identify_agent(digest) if role is Role.AGENT else gate.identify(header)
        if caller is None:
            problem = "the token is missing, revoked or not this controller's"
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, problem)
        if caller.role is not role:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, f"this call needs the {role} token")
        messages = aiter(request_iterator)
        try:
            async with asyncio.timeout(_HELLO_WITHIN_S):
                hello = _checked((await anext(messages, pb.AgentMessage())).hello)
        except (ValueError, DecodeError, TimeoutError) as error:
            problem = f"the first message must be a Hello: {str(error) or 'none came'}"
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)
        try:
            async with self._state.access.session(hello.name, caller, digest, self._certified(context)):
                if role is Role.AGENT:
                    await self._serve(self._join(hello, caller), messages, context)
                else:
                    await self._serve_collector(hello, messages, context)
        except tuple(_STATUS_CODES) as error:
            if isinstance(error, RefusedError):
                log.warning("%s %s is refused: %s", role, hello.name, error)
            await context.abort(_STATUS_CODES[type(error)], str(error))

    def _certified(self, context: _Context) -> list[str] | None:
        if not self._state.settings.tls_client_ca:
            return None
        found = context.auth_context()
        names = found.get("x509_subject_alternative_name") or found.get("x509_common_name") or ()
        return [name.decode(errors="replace") for name in names]

    def _join(self, hello: pb.Hello, caller: Caller) -> Member:
        member = self._state.fleet.join(
            hello.name,
            boot_id=hello.boot_id,
            mode=hello.mode,
            nic_addresses=(),
            feedback_endpoint=hello.feedback_endpoint,
            now_ns=self._state.clock_ns(),
        )
        member.is_shared = caller.is_shared
        self._state.access.claims.settle(member, hello.nic_addresses)
        log.info("agent %s connected, in %s mode", member.name, member.mode)
        if refused := sorted(member.refused_addresses):
            member.reports["refused_addresses"] = len(refused)
            log.warning(
                "agent %s lists addresses that are not its own: %s", member.name, ", ".join(refused[:8])
            )
        return member

    async def _serve(
        self, member: Member, messages: AsyncIterator[pb.AgentMessage], context: _Context
    ) -> None:
        state, downlink = self._state, Downlink(context)
        try:
            await downlink.write(pb.ControllerMessage(welcome=self._welcome))
            self._open(member.name, downlink)
            takes_orders = False
            async for message in messages:
                if not state.fleet.is_current(member):
                    raise ReplacedError(f"another agent is now called {member.name}")
                started_ns, reply = time.thread_time_ns(), None
                takes_orders = takes_orders or message.HasField("obeyed")
                if not takes_orders:  # an older release keeps to none, whatever its name once acknowledged
                    state.rulebook.note_obeyed(member.name, Orders())
                # A late offer from before a reconnection would spoil the new stream's.
                if not message.HasField("offer") or state.downlinks.get(member.name) is downlink:
                    reply = self._messages.take(member, message)
                cost_ns = message.ByteSize() * _BYTE_COST_NS + time.thread_time_ns() - started_ns
                if reply:
                    await downlink.write(reply)
                await self._pace(member, _MESSAGE_COST_NS + cost_ns)
        finally:
            self._close(member.name, downlink)
            state.fleet.leave(member)
            log.info("agent %s disconnected", member.name)

    async def _serve_collector(
        self, hello: pb.Hello, messages: AsyncIterator[pb.AgentMessage], context: _Context
    ) -> None:
        """It gets no orders, plans or advice, and owns no address."""
        fleet = self._state.collectors.fleet
        member = fleet.join(
            hello.name,
            boot_id=hello.boot_id,
            mode="",
            nic_addresses=(),
            feedback_endpoint="",
            now_ns=self._state.clock_ns(),
        )
        member.kind = "collector"
        log.info("collector %s connected", member.name)
        try:
            await context.write(pb.ControllerMessage(welcome=self._welcome))
            async for message in messages:
                if not fleet.is_current(member):
                    raise ReplacedError(f"another collector is now called {member.name}")
                started_ns = time.thread_time_ns()
                reply = self._messages.take(member, message)
                cost_ns = message.ByteSize() * _BYTE_COST_NS + time.thread_time_ns() - started_ns
                if reply:
                    await context.write(reply)
                await self._pace(member, _MESSAGE_COST_NS + cost_ns)
        finally:
            fleet.leave(member)
            log.info("collector %s disconnected", member.name)

    async def _pace(self, member: Member, cost_ns: int) -> None:
        """Stops reading from an agent that has had its share of time. Flow control then holds it back."""
        now_ns, access = self._state.clock_ns(), self._state.settings.access
        share = access.collector_time_share if member.kind == "collector" else access.agent_time_share
        member.repaid_ns = max(member.repaid_ns, now_ns) + int(cost_ns / share)
        if (wait_ns := member.repaid_ns - now_ns - _BURST_NS) > 0:
            if not member.reports["throttled"]:
                log.warning(
                    "%s %s sends more than its share, and is being slowed down", member.kind, member.name
                )
            member.reports["throttled"] += 1
            await asyncio.sleep(max(wait_ns / SECOND_NS, _SHORTEST_PAUSE_S))

    def _open(self, name: str, downlink: Downlink) -> None:
        state = self._state
        state.downlinks[name] = downlink
        state.rulebook.note_agents([name], state.clock_ns())
        state.send_orders(name)
        state.inquiry.greet(name)
        if state.planning:
            state.planning.forget(name)

    def _close(self, name: str, downlink: Downlink) -> None:
        downlink.close()
        if self._state.downlinks.get(name) is downlink:
            del self._state.downlinks[name]
            if self._state.planning:
                self._state.planning.forget(name)


def _checked(hello: pb.Hello) -> pb.Hello:
    if len(hello.nic_addresses) > MAX_NIC_ADDRESSES:
        raise ValueError(f"it may list {MAX_NIC_ADDRESSES} NIC addresses at most")
    return pb.Hello(
        name=check_name(hello.name),
        boot_id=hello.boot_id,
        mode=check_name(hello.mode),
        nic_addresses=map(canonical_ip, hello.nic_addresses),
        feedback_endpoint=hello.feedback_endpoint and str(parse_ip_endpoint(hello.feedback_endpoint)),
    )
