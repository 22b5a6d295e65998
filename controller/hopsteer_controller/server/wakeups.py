"""Lets gRPC hand the event loop many events in one turn.

grpcio's poller thread writes a byte to a socket for each event. The loop reads back one byte a turn, though
it takes every event. So the socket fills after some 280, the poller blocks, and from then on events come one
to a turn: 200 a second beside work that takes turns of 5 ms. Emptying the socket lifts that. A release of
grpcio that is woken in another way is left alone.
"""

import asyncio
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from hopsteer_controller.slices import is_giving_way


class _Gathering:
    for_s = 0.0


def batch_wakeups() -> None:
    """Call it before this event loop's first use of gRPC."""
    loop: Any = asyncio.get_running_loop()
    add_reader = loop.add_reader

    def add(source: Any, callback: Callable[..., None], *arguments: object) -> None:
        handler = getattr(getattr(callback, "func", None), "__qualname__", "")
        if handler == "PollerCompletionQueue._handle_events" and isinstance(source, socket.socket):
            callback = partial(_handle_all, source, callback, add_reader)
        add_reader(source, callback, *arguments)

    loop.add_reader = add


def gather_events(for_s: float) -> None:
    """From now on, gRPC's events wait this long for company. A message then costs far less."""
    _Gathering.for_s = for_s


def _handle_all(source: socket.socket, handle_events: Callable[[], None], add_reader: Any) -> None:
    try:
        waiting = len(source.recv(4096, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        if waiting > 1:
            source.recv(waiting - 1, socket.MSG_DONTWAIT)  # the handler reads the last
    except BlockingIOError:  # another thread's loop was quicker
        return
    handle_events()
    if _Gathering.for_s and not is_giving_way():
        loop, again = asyncio.get_running_loop(), (_handle_all, source, handle_events, add_reader)
        loop.remove_reader(source)
        loop.call_later(_Gathering.for_s, lambda: source.fileno() >= 0 and add_reader(source, *again))
