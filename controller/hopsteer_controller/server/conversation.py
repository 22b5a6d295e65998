"""The controller's side of one agent's or collector's stream, whether direct or through a shard."""

import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import grpc
from google.protobuf.message import DecodeError

from hopsteer_controller.access.keeper import RefusedError, ReplacedError
from hopsteer_controller.fleet import Fleet, FleetFullError, Member
from hopsteer_controller.server.access import Caller, Role
from hopsteer_controller.server.agent_messages import AgentMessages
from hopsteer_controller.server.downlinks import Outlet
from hopsteer_controller.server.parts import parts_of
from hopsteer_controller.server.planning_process import OffersLostError
from hopsteer_controller.server.rationing import is_shed
from hopsteer_controller.server.state import State
from hopsteer_controller.server.streams import EndStreamError
from hopsteer_proto.plans import Orders
from hopsteer_proto.v1 import controller_pb2 as pb

log = logging.getLogger(__name__)


# What can end a stream.
STATUS_CODES: dict[type[Exception], grpc.StatusCode] = {
    DecodeError: grpc.StatusCode.INVALID_ARGUMENT,
    RefusedError: grpc.StatusCode.PERMISSION_DENIED,
    ReplacedError: grpc.StatusCode.ABORTED,
    FleetFullError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    OffersLostError: grpc.StatusCode.UNAVAILABLE,
}


def check_caller(caller: Caller | None, role: Role) -> Caller:
    if caller is None:
        problem = "the token is missing, revoked or not this controller's"
        raise EndStreamError(grpc.StatusCode.UNAUTHENTICATED, problem)
    if caller.role is not role:
        raise RefusedError(f"this call needs the {role} token")
    return caller


class Conversation:
    def __init__(self, state: State, fleet: Fleet, member: Member, outlet: Outlet) -> None:
        self.member = member
        self._state, self._fleet, self._outlet = state, fleet, outlet
        self._messages = AgentMessages(state)
        self._takes_orders = member.kind != "agent"

    def take(self, data: bytes) -> list[pb.ControllerMessage]:
        """Returns the replies to an AgentMessage. Raises DecodeError, ReplacedError or OffersLostError."""
        state, member, replies, parts = self._state, self.member, [], parts_of(data)
        self._takes_orders = self._takes_orders or any(part.message.HasField("obeyed") for part in parts)
        self.note_heard()
        for part in parts:
            message = part.message
            # A late offer from before a reconnection would spoil the new stream's.
            if message.HasField("offer") and member.kind == "agent" and not self._is_latest():
                continue
            if is_shed(state.pace, member, part, state.settings.queue_bytes):
                if message.HasField("report") and member.is_new_report(message.report.sequence):
                    member.reports["shed"] += 1
            elif reply := self._messages.take(member, part):
                replies.append(reply)
        return replies

    def note_heard(self) -> None:
        """Raises ReplacedError."""
        state, member = self._state, self.member
        if not self._fleet.is_current(member):
            raise ReplacedError(f"another {member.kind} is now called {member.name}")
        member.heard_ns = state.clock_ns()
        if not self._takes_orders:  # an older release keeps to none, whatever its name once acknowledged
            state.rulebook.note_obeyed(member.name, Orders())

    def _is_latest(self) -> bool:
        return self._state.downlinks.get(self.member.name) is self._outlet


@asynccontextmanager
async def converse(
    state: State,
    hello: pb.Hello,
    caller: Caller,
    digest: str,
    certified: Sequence[str] | None,
    outlet: Outlet,
) -> AsyncIterator[Conversation]:
    """The Welcome is the first thing pushed. STATUS_CODES' errors may come at once or out of the body."""
    try:
        async with state.access.session(hello.name, caller, digest, certified):
            attend = _attend_agent if caller.role is Role.AGENT else _attend_collector
            with attend(state, hello, caller, outlet) as conversation:
                yield conversation
    except RefusedError as error:
        log.warning("%s %s is refused: %s", caller.role, hello.name, error)
        raise


@contextmanager
def _attend_agent(state: State, hello: pb.Hello, caller: Caller, outlet: Outlet) -> Iterator[Conversation]:
    name, now_ns = hello.name, state.clock_ns()
    if state.pace.is_slowed:
        state.pacer.inlet.make_way()
    member = state.fleet.join(
        name,
        boot_id=hello.boot_id,
        mode=hello.mode,
        nic_addresses=(),
        feedback_endpoint=hello.feedback_endpoint,
        now_ns=now_ns,
    )
    try:
        member.is_shared = caller.is_shared
        state.access.claims.settle(member, hello.nic_addresses)
        log.info("agent %s connected, in %s mode", name, member.mode)
        if refused := sorted(member.refused_addresses):
            member.reports["refused_addresses"] = len(refused)
            log.warning("agent %s lists addresses that are not its own: %s", name, ", ".join(refused[:8]))
        outlet.push(state.pacer.welcome(name))
        state.downlinks[name] = outlet
        state.rulebook.note_agents([name], now_ns)
        state.send_orders(name)
        state.inquiry.greet(name)
        if state.planning:
            state.planning.forget(name)
        yield Conversation(state, state.fleet, member, outlet)
    finally:
        if state.downlinks.get(name) is outlet:
            del state.downlinks[name]
            if state.planning:
                state.planning.forget(name)
        state.fleet.leave(member)
        log.info("agent %s disconnected", name)


@contextmanager
def _attend_collector(
    state: State, hello: pb.Hello, caller: Caller, outlet: Outlet
) -> Iterator[Conversation]:
    """It gets no orders, plans or advice, and owns no address."""
    fleet, name, outlets = state.collectors.fleet, hello.name, state.pacer.collectors
    member = fleet.join(
        name, boot_id=hello.boot_id, mode="", nic_addresses=(), feedback_endpoint="", now_ns=state.clock_ns()
    )
    member.kind, outlets[name] = "collector", outlet
    log.info("collector %s connected", name)
    try:
        outlet.push(state.pacer.welcome())
        yield Conversation(state, fleet, member, outlet)
    finally:
        if outlets.get(name) is outlet:
            del outlets[name]
        fleet.leave(member)
        log.info("collector %s disconnected", name)
