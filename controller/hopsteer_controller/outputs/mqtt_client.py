"""aiomqtt's client, with two races mended."""

from typing import TYPE_CHECKING, Any, Self

import aiomqtt

if TYPE_CHECKING:
    from aiomqtt.types import PahoSocket
    from paho.mqtt.client import Client as PahoClient


class MqttClient(aiomqtt.Client):
    async def __aenter__(self) -> Self:
        """If a publish times out before the keepalive, nobody reads why the connection then broke."""
        await super().__aenter__()
        self._disconnected.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        return self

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
