"""`hopsteer collector`: a collector in a process of its own."""

import asyncio
import json
import logging
import socket
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from hopsteer_agent.collector.collector import Collector
from hopsteer_agent.defaults import STATUS_SOCKET_NAME
from hopsteer_agent.feedback.datagrams import Feedback
from hopsteer_agent.feedback.peering import Peering
from hopsteer_agent.settings import LoneCollectorSettings
from hopsteer_agent.unix_socket import listen_on
from hopsteer_proto.defaults import FEEDBACK_PORT
from hopsteer_runtime.addresses import Endpoint, parse_ip_endpoint
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.folders import own_folder

log = logging.getLogger(__name__)

_ANSWER_WITHIN_S = 30


async def serve(settings: LoneCollectorSettings) -> None:
    """Runs until cancelled."""
    with ExitStack() as resources:
        resources.enter_context(own_folder(settings.state_dir, mode=0o700, flag="--state-dir"))
        await _LoneCollector(settings, resources).run()


class _LoneCollector:
    def __init__(self, settings: LoneCollectorSettings, resources: ExitStack) -> None:
        self._settings = settings
        self._peering = Peering(
            settings.feedback,
            _relay_from(settings),
            settings.state_dir,
            peer_port=FEEDBACK_PORT,
            has_controller=bool(settings.controller.address),
        )
        resources.callback(self._peering.close)
        reporter = None
        if settings.controller.address:
            from hopsteer_agent.collector.reporter import Reporter

            reporter = Reporter.connect(settings.name, settings.controller, self._peering)
        elif not self._peering.directory.keys:
            log.warning("with no controller and no feedback.key_file, exports are only counted")
        collector = Collector(settings.collector, settings.telemetry, self._relay, reporter)
        self._collector = resources.enter_context(closing(collector))
        self._metrics = None
        if settings.metrics.listen:
            from hopsteer_agent.collector.metrics import scrape_collector
            from hopsteer_agent.metrics_server import MetricsServer

            server = MetricsServer(settings.metrics, lambda: scrape_collector(self._overview()["collector"]))
            self._metrics = resources.enter_context(closing(server))
        path = settings.state_dir / STATUS_SOCKET_NAME
        self._status = resources.enter_context(
            listen_on(path, socket.SOCK_STREAM, mode=0o600, flag="--state-dir")
        )
        resources.callback(path.unlink, missing_ok=True)

    async def run(self) -> None:
        log.info("collector %s relays from %s", self._settings.name, self._peering.listen)
        with closing(await asyncio.start_unix_server(self._answer, sock=self._status)):
            metrics = [self._metrics.run()] if self._metrics else []
            await run_together(self._collector.run(), self._peering.run(), *metrics)

    def _relay(self, items: Sequence[Feedback], now_ns: int) -> None:
        self._peering.channel.send(items)
        self._peering.channel.receive(now_ns)  # which answers the agents' challenges

    def _overview(self) -> dict[str, Any]:
        """As much of an agent's as `hopsteer collector status` reads."""
        return {"name": self._settings.name, "collector": self._collector.status(self._peering.counters)}

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Python 3.11 logs a traceback for a handler that ends cancelled.
        with closing(writer), suppress(OSError, ValueError, asyncio.CancelledError):
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                if (await reader.readline()).strip() == b"overview":
                    writer.write(json.dumps(self._overview()).encode() + b"\n")
                    await writer.drain()


def _relay_from(settings: LoneCollectorSettings) -> Endpoint:
    """Agents answer to wherever a datagram came from, so any port will do."""
    if settings.feedback.listen:
        return parse_ip_endpoint(settings.feedback.listen)
    if not (settings.feedback.key_file or settings.controller.address):
        return Endpoint("127.0.0.1", 0)
    return Endpoint("::" if socket.has_dualstack_ipv6() else "0.0.0.0", 0)
