"""Calls that a freeze or a change of role cuts short."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import AsyncMock, Mock

import grpc
from grpc._cython import cygrpc

from hopsteer_controller.server.listeners import bind_grpc
from hopsteer_proto.client.controllers import Controllers
from hopsteer_proto.dialler import Dialler
from hopsteer_proto.link_settings import ControllerLinkSettings
from hopsteer_proto.transport import explain_failure
from tests.support.daemons import eventually
from tests.support.loops import in_a_loop


def serving(answer):
    return [grpc.method_handlers_generic_handler("s", {"m": grpc.unary_unary_rpc_method_handler(answer)})]


def test_a_call_that_a_stopping_server_cancels_goes_to_the_next():
    with ExitStack() as stack:
        addresses = []
        for answer in (lambda _, call: call.abort(grpc.StatusCode.CANCELLED, ""), lambda *_: b"done"):
            server = grpc.server(ThreadPoolExecutor(1), serving(answer))
            addresses.append(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
            server.start()
            stack.callback(server.stop, None)
        controllers = Controllers(addresses, None, None, None)
        stack.callback(controllers.close)
        assert controllers.call("/s/m", b"", 30, ()) == b"done"


@in_a_loop
async def test_only_an_answer_whose_caller_has_gone_is_kept_out_of_the_log(caplog):
    """That error needs a race inside gRPC, so it is raised by hand."""
    errors = [cygrpc.ExecuteBatchError("gone"), KeyError("bug")]

    async def fail(*_):
        raise errors.pop(0)

    server = grpc.aio.server(handlers=serving(fail))
    address = bind_grpc(server, "127.0.0.1:0", None)
    await server.start()
    async with grpc.aio.insecure_channel(address) as channel:
        gone = channel.unary_unary("/s/m")(b"")
        await asyncio.to_thread(eventually, lambda: len(errors) == 1)
        gone.cancel()
        assert await channel.unary_unary("/s/m")(b"").code() is grpc.StatusCode.UNKNOWN
    await server.stop(None)
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]


@in_a_loop
async def test_a_refusal_whose_reason_grpc_lost_keeps_the_last_until_a_welcome_or_takeover(tmp_path, caplog):
    async def end_with(details):
        ending = await dialler.converse(
            AsyncMock(done=Mock(), details=AsyncMock(return_value=details)), job()
        )
        await dialler.move_on(ending, meanwhile="", delay_s=0)
        return ending

    async def job():
        pass

    (tmp_path / "token").write_text("t" * 16)
    dialler = Dialler(ControllerLinkSettings(address="127.0.0.1:1", token_file=tmp_path / "token"))
    lost = "Internal error from Core"
    assert [await end_with(details) for details in ("revoked", lost, "revoked")] == ["revoked"] * 3
    assert caplog.text.count("not connected") == 1
    dialler.admit(1)
    assert await end_with(lost) == "the stream broke"
    dialler.succession.term = 2
    assert [await end_with(details) for details in ("standby", lost)] == ["standby", "the stream broke"]


def test_etcds_refusal_of_a_caller_with_no_certificate_is_explained():
    details = (
        "failed to connect to all addresses; last error: UNAVAILABLE: Unwrap failed (TSI_DATA_CORRUPTED)"
    )
    assert "client certificate" in explain_failure(details)
