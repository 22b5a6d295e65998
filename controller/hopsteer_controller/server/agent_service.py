"""The stream that each agent holds open."""

import logging
from collections.abc import AsyncIterator
from dataclasses import replace

import grpc

from hopsteer_controller.diagnosis.diagnoser import UNKNOWN_AFTER_NS
from hopsteer_controller.fleet import MAX_NIC_ADDRESSES, FleetFullError, Member
from hopsteer_controller.server.access import Role
from hopsteer_controller.server.downlinks import Downlink
from hopsteer_controller.server.planning_process import OffersLostError
from hopsteer_controller.server.state import State
from hopsteer_proto.columns import MalformedReportError, from_columns
from hopsteer_proto.defaults import check_name
from hopsteer_proto.messages import move_from_message
from hopsteer_proto.plan_messages import orders_from_message
from hopsteer_proto.plans import MAX_MOVES_PER_MESSAGE, Orders
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import AgentServiceServicer
from hopsteer_runtime.addresses import canonical_ip, parse_ip_endpoint
from hopsteer_runtime.units import MS_NS

log = logging.getLogger(__name__)

# A reply costs the server about as much as the report did, so receipts are occasional.
_REPORTS_PER_RECEIPT = 4
# A real move takes a fifth of this. It keeps the longest list of them within one gRPC message.
_MAX_MOVE_BYTES = 1500


class AgentService(AgentServiceServicer):
    def __init__(self, state: State, welcome: pb.Welcome) -> None:
        self._state = state
        self._welcome = welcome

    async def Connect(  # type: ignore[override]  # the stubs allow only generators, which cannot push
        self,
        request_iterator: AsyncIterator[pb.AgentMessage],
        context: grpc.aio.ServicerContext[pb.AgentMessage, pb.ControllerMessage],
    ) -> None:
        await self._state.gate.admit(context, Role.AGENT)
        messages = aiter(request_iterator)
        try:
            member = self._join((await anext(messages, pb.AgentMessage())).hello)
        except ValueError as error:
            await context.abort(
                grpc.StatusCode.INVALID_ARGUMENT, f"the first message must be a Hello: {error}"
            )
        except FleetFullError as error:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
        log.info("agent %s connected, in %s mode", member.name, member.mode)
        downlink = Downlink(context)
        try:
            await downlink.write(pb.ControllerMessage(welcome=self._welcome))
            self._open(member.name, downlink)
            takes_orders = False
            async for message in messages:
                if not self._state.fleet.is_current(member):
                    await context.abort(grpc.StatusCode.ABORTED, f"another agent is now called {member.name}")
                takes_orders = takes_orders or message.HasField("obeyed")
                if not takes_orders:  # an older release keeps to none, whatever its name once acknowledged
                    self._state.rulebook.note_obeyed(member.name, Orders())
                if message.HasField("offer") and self._state.downlinks.get(member.name) is not downlink:
                    continue  # a late one from before a reconnection would spoil the new stream's
                if reply := self._handle(member, message):
                    await downlink.write(reply)
        except OffersLostError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        finally:
            self._close(member.name, downlink)
            self._state.fleet.leave(member)
            log.info("agent %s disconnected", member.name)

    def _open(self, name: str, downlink: Downlink) -> None:
        state = self._state
        state.downlinks[name] = downlink
        state.rulebook.note_agents([name], state.clock_ns())
        state.send_orders(name)
        if state.planning:
            state.planning.forget(name)

    def _close(self, name: str, downlink: Downlink) -> None:
        downlink.close()
        if self._state.downlinks.get(name) is downlink:
            del self._state.downlinks[name]
            if self._state.planning:
                self._state.planning.forget(name)

    def _join(self, hello: pb.Hello) -> Member:
        if len(hello.nic_addresses) > MAX_NIC_ADDRESSES:
            raise ValueError(f"it may list {MAX_NIC_ADDRESSES} NIC addresses at most")
        return self._state.fleet.join(
            check_name(hello.name),
            boot_id=hello.boot_id,
            mode=check_name(hello.mode),
            nic_addresses=[canonical_ip(address) for address in hello.nic_addresses],
            feedback_endpoint=hello.feedback_endpoint and str(parse_ip_endpoint(hello.feedback_endpoint)),
            now_ns=self._state.clock_ns(),
        )

    def _handle(self, member: Member, message: pb.AgentMessage) -> pb.ControllerMessage | None:
        member.heard_ns = self._state.clock_ns()
        kind = message.WhichOneof("kind")
        if kind == "peer_query":
            endpoints = self._state.fleet.feedback_endpoints(message.peer_query.nic_addresses)
            return pb.ControllerMessage(peer_answer=pb.PeerAnswer(feedback_endpoints=endpoints))
        if kind == "offer" and self._state.planning:
            self._state.planning.take_offer(member.name, message.offer, member.heard_ns)
        elif kind == "obeyed":
            self._state.rulebook.note_obeyed(member.name, orders_from_message(message.obeyed))
        elif kind == "move_news":
            self._note_moves(member, message.move_news)
        if kind != "report":
            return None  # which includes kinds that are newer than this controller
        if member.is_new_report(message.report.sequence):
            member.reports[self._ingest(member, message.report)] += 1
        if message.report.sequence % _REPORTS_PER_RECEIPT:
            return None
        return pb.ControllerMessage(receipt=pb.Receipt(sequence=message.report.sequence))

    def _note_moves(self, member: Member, news: pb.MoveNews) -> None:
        for message in news.moves[:MAX_MOVES_PER_MESSAGE]:
            if message.ByteSize() <= _MAX_MOVE_BYTES:
                move = move_from_message(message)
                time_ns = max(0, member.heard_ns - move.time_ns)
                self._state.moves.add(
                    replace(move, host=member.name, time_ns=time_ns, link_names=()), boot_id=member.boot_id
                )

    def _ingest(self, member: Member, report: pb.Report) -> str:
        # Anything older would pass off the past as a link's present health.
        if report.age_ms * MS_NS > UNKNOWN_AFTER_NS:
            return "stale"
        try:
            summaries = from_columns(report.summaries, end_ns=member.heard_ns - report.age_ms * MS_NS)
        except MalformedReportError as error:
            if not member.reports["malformed"]:
                log.warning(
                    "agent %s sent a malformed report, and more will only be counted: %s", member.name, error
                )
            return "malformed"
        self._state.diagnoser.observe(summaries)
        if self._state.planning:
            self._state.planning.observe(report.summaries)
        return "ingested"
