import asyncio
import socket

from hopsteer_runtime.listening import accept
from tests.support.loops import in_a_loop


@in_a_loop
async def test_a_caller_who_comes_as_accepting_is_cancelled_causes_no_error_and_is_not_lost():
    loop, errors = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: errors.append(context))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        accepting = asyncio.create_task(accept(listener))
        await asyncio.sleep(0)
        with socket.create_connection(listener.getsockname()) as caller:
            loop.call_soon(accepting.cancel)  # in the turn that finds the caller, and ahead of that
            await asyncio.wait([accepting])
            assert errors == []
            with await accept(listener) as accepted:
                assert (accepted.getpeername(), accepted.getblocking()) == (caller.getsockname(), False)
