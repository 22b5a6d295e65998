"""Runs a shard. It keeps nothing, and takes agents only while it has a leader to admit them."""

import logging
from random import Random
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from hopsteer_controller.server.access import presented_digest
from hopsteer_controller.server.listeners import Health, add_health, bind_grpc
from hopsteer_controller.server.pacer import watch_load
from hopsteer_controller.server.streams import (
    Context,
    EndStreamError,
    add_streams,
    authorization_of,
    certified_names,
    read_hello,
)
from hopsteer_controller.server.wakeups import batch_wakeups
from hopsteer_controller.shards.relay import Call, Relay
from hopsteer_controller.shards.settings import ShardSettings
from hopsteer_proto.contract import SERVICES
from hopsteer_proto.dialler import Dialler
from hopsteer_proto.transport import SERVER_OPTIONS, bearer
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1.controller_pb2_grpc import AgentServiceStub
from hopsteer_runtime.backoff import Backoff
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.descriptors import raise_descriptor_limit

log = logging.getLogger(__name__)

# What an agent sends must still fit the leader's 4 MiB with a batch around it.
_OPTIONS = [*SERVER_OPTIONS, ("grpc.max_receive_message_length", 3 << 20)]
_NO_LEADER = "it is a shard, and has no controller just now"


async def serve(settings: ShardSettings) -> None:
    """Runs until cancelled."""
    raise_descriptor_limit()
    batch_wakeups()
    shard, server = _Shard(settings), grpc.aio.server(options=_OPTIONS)
    codes: dict[type[Exception], grpc.StatusCode] = {DecodeError: grpc.StatusCode.INVALID_ARGUMENT}
    add_streams(server, codes, Connect=shard.hold)
    server.add_generic_rpc_handlers([_OtherCalls()])
    health = await add_health(server, None)
    address = bind_grpc(server, settings.grpc, settings.tls)
    await server.start()
    try:
        log.info("shard %s is listening on %s", settings.name, address)
        await shard.follow_leader(health)
    finally:
        await server.stop(grace=0.1)


def check_files(settings: ShardSettings) -> None:
    """Opens each file that the settings name, as a start would."""
    Dialler(settings.controller)
    if settings.tls:
        settings.tls.grpc_credentials()


class _OtherCalls(grpc.GenericRpcHandler):
    """Were they left unimplemented, a caller would take the shard for a controller of an older release."""

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        is_ours = any(details.method.startswith(f"/{service.full_name}/") for service in SERVICES)
        return grpc.stream_stream_rpc_method_handler(self._refuse) if is_ours else None

    async def _refuse(self, requests: object, context: Any) -> None:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "it is a shard, which takes only agents")


class _Shard:
    def __init__(self, settings: ShardSettings) -> None:
        self._settings = settings
        self._dialler = Dialler(settings.controller)
        self._backoff = Backoff(Random(), first_s=0.25, longest_s=2)
        self._relay: Relay | None = None

    async def hold(self, context: Context) -> None:
        if not (digest := presented_digest(authorization_of(context))):
            raise EndStreamError(grpc.StatusCode.UNAUTHENTICATED, "the token is missing")
        hello = await read_hello(context, pb.AgentMessage)
        if self._relay is None:
            raise EndStreamError(grpc.StatusCode.UNAVAILABLE, _NO_LEADER)
        names = certified_names(context) if self._settings.tls_client_ca else []
        await self._relay.hold(
            context, pb.StreamOpened(hello=hello, token_sha256=digest, certified_names=names)
        )

    async def follow_leader(self, health: Health) -> None:
        dialler = self._dialler
        while True:
            channel, token = await dialler.dial()
            async with channel:
                call: Call = AgentServiceStub(channel).Relay(metadata=bearer(token))
                jobs = self._relay_on(call, health), dialler.succession.await_successor()
                ending = await dialler.converse(call, *jobs)
            await dialler.move_on(
                ending, meanwhile="agents steer alone", delay_s=self._backoff.next_delay_s()
            )

    async def _relay_on(self, call: Call, health: Health) -> None:
        await call.write(pb.ShardMessage(hello=pb.Hello(name=self._settings.name, mode="shard")))
        if not isinstance(first := await call.read(), pb.LeaderMessage):
            return
        self._dialler.admit(first.welcome.term)
        self._backoff.reset()
        relay = self._relay = Relay(first.welcome)
        try:
            await health.say(is_serving=True)
            log.info("controller %s: connected", self._dialler.succession.address)
            await run_together(
                relay.write(call), relay.read(call), watch_load(relay.pace, relay.inlet, relay.count_agents)
            )
        finally:
            self._relay = None
            relay.close(_NO_LEADER)
            await health.say(is_serving=False)
