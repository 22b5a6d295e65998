"""How a controller or a shard takes the calls of `AgentService`. They are bytes, so each is parsed once."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import grpc
from google.protobuf.message import DecodeError

from hopsteer_controller.fleet import MAX_NIC_ADDRESSES
from hopsteer_proto.defaults import check_name
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.addresses import canonical_ip, parse_ip_endpoint

Context = grpc.aio.ServicerContext[bytes, bytes]
_Holder = Callable[[Context], Awaitable[None]]

_HELLO_WITHIN_S = 30


class EndStreamError(Exception):
    """Ends a stream with this status."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


def add_streams(
    server: grpc.aio.Server, codes: Mapping[type[Exception], grpc.StatusCode], **holders: _Holder
) -> None:
    """`codes` gives the status for each other error that may end a stream."""

    async def hold(holder: _Holder, _: object, context: Context) -> None:
        try:
            await holder(context)
        except EndStreamError as error:
            await context.abort(error.code, str(error))
        except tuple(codes) as error:
            await context.abort(codes[type(error)], str(error))

    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        name: grpc.stream_stream_rpc_method_handler(partial(hold, holder)) for name, holder in holders.items()
    }
    service = pb.DESCRIPTOR.services_by_name["AgentService"].full_name
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])


def authorization_of(context: Context) -> str | bytes | None:
    return dict(context.invocation_metadata() or ()).get("authorization")


def certified_names(context: Context) -> list[str]:
    found = context.auth_context()
    names = found.get("x509_subject_alternative_name") or found.get("x509_common_name") or ()
    return [name.decode(errors="replace") for name in names]


async def read_hello(context: Context, kind: type[pb.AgentMessage | pb.ShardMessage]) -> pb.Hello:
    try:
        async with asyncio.timeout(_HELLO_WITHIN_S):
            data = await context.read()
        return checked_hello(kind.FromString(data if isinstance(data, bytes) else b"").hello)
    except (DecodeError, TimeoutError) as error:
        raise _no_hello(error) from None


def checked_hello(hello: pb.Hello) -> pb.Hello:
    try:
        if len(hello.nic_addresses) > MAX_NIC_ADDRESSES:
            raise ValueError(f"it may list {MAX_NIC_ADDRESSES} NIC addresses at most")
        return pb.Hello(
            name=check_name(hello.name),
            boot_id=hello.boot_id,
            mode=check_name(hello.mode),
            nic_addresses=map(canonical_ip, hello.nic_addresses),
            feedback_endpoint=hello.feedback_endpoint and str(parse_ip_endpoint(hello.feedback_endpoint)),
        )
    except ValueError as error:
        raise _no_hello(error) from None


def _no_hello(cause: Exception) -> EndStreamError:
    problem = f"the first message must be a Hello: {str(cause) or 'none came'}"
    return EndStreamError(grpc.StatusCode.INVALID_ARGUMENT, problem)
