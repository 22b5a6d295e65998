"""The stream that each agent, collector and shard holds open."""

from functools import partial

import grpc

from hopsteer_controller.server.access import Role, presented_digest
from hopsteer_controller.server.conversation import STATUS_CODES, check_caller, converse
from hopsteer_controller.server.downlinks import WRITES_PER_TURN, Downlink
from hopsteer_controller.server.rationing import read_in_turn
from hopsteer_controller.server.state import State
from hopsteer_controller.server.streams import (
    Context,
    add_streams,
    authorization_of,
    certified_names,
    read_hello,
)
from hopsteer_controller.server.turnstile import Turnstile
from hopsteer_controller.shards.reception import Reception
from hopsteer_proto.v1 import controller_pb2 as pb


def add_agent_service(server: grpc.aio.Server, state: State) -> None:
    service = _AgentService(state)
    add_streams(server, STATUS_CODES, Connect=service.connect, Collect=service.collect, Relay=service.relay)


class _AgentService:
    def __init__(self, state: State) -> None:
        self._state = state
        self._turnstile = Turnstile(WRITES_PER_TURN)

    async def connect(self, context: Context) -> None:
        await self._hold(context, Role.AGENT, self._state.settings.access.agent_time_share)

    async def collect(self, context: Context) -> None:
        await self._hold(context, Role.COLLECTOR, self._state.settings.access.collector_time_share)

    async def relay(self, context: Context) -> None:
        state, header = self._state, authorization_of(context)
        caller = check_caller(state.gate.identify(header), Role.SHARD)
        hello = await read_hello(context, pb.ShardMessage)
        async with state.access.session(
            hello.name, caller, presented_digest(header), self._certified(context)
        ):
            await Reception(state, context).run(hello)

    async def _hold(self, context: Context, role: Role, share: float) -> None:
        state, header = self._state, authorization_of(context)
        digest = presented_digest(header)
        known = state.gate.identify_agent(digest) if role is Role.AGENT else state.gate.identify(header)
        caller = check_caller(known, role)
        hello, downlink = await read_hello(context, pb.AgentMessage), Downlink(context, self._turnstile)
        try:
            async with converse(
                state, hello, caller, digest, self._certified(context), downlink
            ) as conversation:
                await downlink.flush()
                read = partial(
                    read_in_turn, context, state.pacer.inlet, conversation.member, share, conversation.take
                )
                while (replies := await read()) is not None:
                    while replies:
                        await downlink.write(replies.pop(0))
        finally:
            downlink.close()

    def _certified(self, context: Context) -> list[str] | None:
        return certified_names(context) if self._state.settings.tls_client_ca else None
