"""The way to other agents: the directory, its cache on disk, and the feedback socket."""

import asyncio
import logging
from pathlib import Path

from hopsteer_agent.defaults import SUMMARIES_PER_S
from hopsteer_agent.feedback.channel import FeedbackChannel
from hopsteer_agent.feedback.directory import Directory
from hopsteer_agent.settings import RelaySettings
from hopsteer_runtime.addresses import Endpoint
from hopsteer_runtime.credentials import read_secrets
from hopsteer_runtime.textfile import write_private

log = logging.getLogger(__name__)


class Peering:
    """`peer_port` is where a peer listens if nothing says otherwise."""

    def __init__(
        self,
        settings: RelaySettings,
        listen: Endpoint,
        state_dir: Path,
        *,
        peer_port: int,
        has_controller: bool,
        summaries_per_s: int = SUMMARIES_PER_S,
    ) -> None:
        file_keys = read_secrets(settings.key_file) if settings.key_file else []
        self.directory = Directory(settings.peers, own_port=peer_port, file_keys=file_keys)
        self._cache = state_dir / "directory.json"
        if has_controller:
            self.directory.load_cache(self._cache)
        self._changed = asyncio.Event()
        self.channel = FeedbackChannel(listen, self.directory, summaries_per_s=2 * summaries_per_s)
        self.listen = listen._replace(port=self.channel.port)

    @property
    def counters(self) -> dict[str, int]:
        return {**self.channel.counters, **self.channel.codec.refused}

    def close(self) -> None:
        self.channel.close()

    def adopt_directory(self) -> None:
        """Call it when the controller has changed the directory."""
        self.channel.codec.set_keys(self.directory.keys)
        self._changed.set()

    async def run(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            try:
                await asyncio.to_thread(write_private, self._cache, self.directory.cache_text())
            except OSError as error:
                log.warning("cannot cache the directory in %s: %s", self._cache, error.strerror)
            await asyncio.sleep(1)
