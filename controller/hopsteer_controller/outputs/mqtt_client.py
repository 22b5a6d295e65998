"""aiomqtt's client, with three races mended."""

import asyncio
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import aiomqtt

if TYPE_CHECKING:
    from aiomqtt.types import PahoSocket
    from paho.mqtt.client import Client as PahoClient

_Result = TypeVar("_Result")


class MqttClient(aiomqtt.Client):
    async def __aenter__(self) -> Self:
        """If a publish times out before the keepalive, nobody reads why the connection then broke."""
        await super().__aenter__()
        self._disconnected.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        return self

    async def _wait_for(self, fut: Awaitable[_Result], timeout: float | None) -> _Result:
        """Python 3.11's `wait_for` loses a cancellation that comes in the same turn as the answer."""
        try:
            async with asyncio.timeout(self.timeout if timeout is None else timeout):
                return await fut
        except TimeoutError:
            raise aiomqtt.MqttError("Operation timed out") from None

    def _on_socket_register_write(self, client: "PahoClient", userdata: Any, sock: "PahoSocket") -> None:
        """aiomqtt 2 begins to watch a socket a turn of the loop after paho asks, and goes by its number.

        If the broker hangs up in between, that number is closed, or is by then another connection's.
        """

        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:  # whoever waits on the client raises it
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)

        def watch_if_open() -> None:
            if (current := client.socket()) is not None and current is sock:
                self._loop.add_writer(current.fileno(), write)

        self._loop.call_soon_threadsafe(watch_if_open)
