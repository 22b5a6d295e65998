"""aiomqtt's client, with a race mended."""

from typing import TYPE_CHECKING, Any

import aiomqtt

if TYPE_CHECKING:
    from aiomqtt.types import PahoSocket
    from paho.mqtt.client import Client as PahoClient


class MqttClient(aiomqtt.Client):
    """aiomqtt 2 begins to watch a socket a turn of the loop after paho asks, and goes by its number.

    If the broker hangs up in between, that number is closed, or is by then another connection's.
    """

    def _on_socket_register_write(self, client: "PahoClient", userdata: Any, sock: "PahoSocket") -> None:
        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:  # whoever waits on the client raises it
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)

        def watch_if_open() -> None:
            if client.socket() is sock:
                self._loop.add_writer(sock.fileno(), write)

        self._loop.call_soon_threadsafe(watch_if_open)
