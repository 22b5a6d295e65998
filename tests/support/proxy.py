"""A TCP proxy on loopback that can be cut. A cut is silence, as in a partition, and not a refusal."""

import asyncio
import threading
from contextlib import suppress

from hopsteer_runtime.addresses import parse_endpoint
from tests.support.daemons import free_port


class Proxy:
    def __init__(self, target):
        self.address = f"127.0.0.1:{free_port()}"
        self._target = parse_endpoint(target)
        self._is_cut = False
        self._relays = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._accept, *parse_endpoint(self.address)))

    def cut(self):
        self._is_cut = True

    def heal(self):
        """Connections that were cut have lost bytes, so they are reset."""
        if self._is_cut:
            self._run(self._reset())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self._run(self._reset())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _reset(self):
        self._is_cut, relays = False, list(self._relays)
        for relay in relays:
            relay.cancel()
        await asyncio.gather(*relays, return_exceptions=True)
        await asyncio.sleep(0)

    def _accept(self, reader, writer):
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, reader, writer):
        writers = [writer]
        try:
            await self._stall_if_cut()
            with suppress(OSError):
                far_reader, far_writer = await asyncio.open_connection(*self._target)
                writers.append(far_writer)
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
        finally:
            for each in writers:
                each.transport.abort()

    async def _pump(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self._stall_if_cut()
                writer.write(data)
                await writer.drain()
        await self._stall_if_cut()
        writer.close()

    async def _stall_if_cut(self):
        if self._is_cut:
            await asyncio.Future()
