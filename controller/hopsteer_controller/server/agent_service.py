"""The stream that each agent holds open."""

import logging
from collections.abc import AsyncIterator, Callable

import grpc

from hopsteer_controller.diagnosis.diagnoser import UNKNOWN_AFTER_NS, Diagnoser
from hopsteer_controller.fleet import MAX_NIC_ADDRESSES, Fleet, FleetFullError, Member
from hopsteer_controller.server.access import Gate, Role
from hopsteer_proto.columns import MalformedReportError, from_columns
from hopsteer_proto.defaults import check_name
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import AgentServiceServicer
from hopsteer_runtime.addresses import canonical_ip, parse_ip_endpoint
from hopsteer_runtime.units import MS_NS

log = logging.getLogger(__name__)

# A reply costs the server about as much as the report did, so receipts are occasional.
_REPORTS_PER_RECEIPT = 4


class AgentService(AgentServiceServicer):
    def __init__(
        self, gate: Gate, fleet: Fleet, diagnoser: Diagnoser, welcome: pb.Welcome, clock_ns: Callable[[], int]
    ) -> None:
        self._gate = gate
        self._fleet = fleet
        self._diagnoser = diagnoser
        self._welcome = welcome
        self._clock_ns = clock_ns

    async def Connect(
        self,
        request_iterator: AsyncIterator[pb.AgentMessage],
        context: grpc.aio.ServicerContext[pb.AgentMessage, pb.ControllerMessage],
    ) -> AsyncIterator[pb.ControllerMessage]:
        await self._gate.admit(context, Role.AGENT)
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
        try:
            yield pb.ControllerMessage(welcome=self._welcome)
            async for message in messages:
                if not self._fleet.is_current(member):
                    await context.abort(grpc.StatusCode.ABORTED, f"another agent is now called {member.name}")
                if reply := self._handle(member, message):
                    yield reply
        finally:
            self._fleet.leave(member)
            log.info("agent %s disconnected", member.name)

    def _join(self, hello: pb.Hello) -> Member:
        if len(hello.nic_addresses) > MAX_NIC_ADDRESSES:
            raise ValueError(f"it may list {MAX_NIC_ADDRESSES} NIC addresses at most")
        return self._fleet.join(
            check_name(hello.name),
            boot_id=hello.boot_id,
            mode=check_name(hello.mode),
            nic_addresses=[canonical_ip(address) for address in hello.nic_addresses],
            feedback_endpoint=hello.feedback_endpoint and str(parse_ip_endpoint(hello.feedback_endpoint)),
            now_ns=self._clock_ns(),
        )

    def _handle(self, member: Member, message: pb.AgentMessage) -> pb.ControllerMessage | None:
        member.heard_ns = self._clock_ns()
        if message.HasField("peer_query"):
            endpoints = self._fleet.feedback_endpoints(message.peer_query.nic_addresses)
            return pb.ControllerMessage(peer_answer=pb.PeerAnswer(feedback_endpoints=endpoints))
        if not message.HasField("report"):
            return None  # a kind of message that is newer than this controller
        if member.is_new_report(message.report.sequence):
            member.reports[self._ingest(member, message.report)] += 1
        if message.report.sequence % _REPORTS_PER_RECEIPT:
            return None
        return pb.ControllerMessage(receipt=pb.Receipt(sequence=message.report.sequence))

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
        self._diagnoser.observe(summaries)
        return "ingested"
