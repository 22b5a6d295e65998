"""Listening TCP sockets."""

import asyncio
import socket

from hopsteer_runtime.addresses import Endpoint
from hopsteer_runtime.errors import HopsteerError


def listen_on_tcp(endpoint: Endpoint, *, purpose: str) -> socket.socket:
    """The socket does not block. Raises HopsteerError if it cannot be bound."""
    try:
        # A name such as localhost may stand for both families, and clients try IPv4 sooner or later.
        family, *_, address = min(socket.getaddrinfo(*endpoint, type=socket.SOCK_STREAM))
        listener = socket.create_server(address, family=family, dualstack_ipv6=endpoint.host == "::")
    except (OSError, ValueError):
        raise HopsteerError(
            f"cannot listen on {endpoint} for {purpose}: it is in use, or not this host's address"
        ) from None
    listener.setblocking(False)
    return listener


async def accept(listener: socket.socket) -> socket.socket:
    """As `loop.sock_accept`, which logs a traceback and loses the caller if one comes as it is cancelled."""
    loop = asyncio.get_running_loop()
    while True:
        try:
            accepted = listener.accept()[0]
        except BlockingIOError:
            descriptor, is_ready = listener.fileno(), asyncio.Event()
            loop.add_reader(descriptor, is_ready.set)
            try:
                await is_ready.wait()
            finally:
                loop.remove_reader(descriptor)
        else:
            accepted.setblocking(False)
            return accepted
