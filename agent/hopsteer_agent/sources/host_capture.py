"""The frames that this host receives, as summaries."""

import asyncio
import logging
import time

from hopsteer_agent.receiver import HOUSEKEEPING_S, Receiver
from hopsteer_agent.settings import AgentSettings
from hopsteer_agent.sources.packet_ring import NotPermittedError, PacketRing
from hopsteer_telemetry import QpSummary

log = logging.getLogger(__name__)


class HostCapture:
    """With the capture turned off, it gives nothing."""

    def __init__(self, settings: AgentSettings) -> None:
        self._receiver = Receiver(
            settings.telemetry,
            queue_bytes=settings.policy.queue_bytes,
            summaries_per_s=settings.feedback.summaries_per_s,
            tick_ms=settings.tick_ms,
        )
        try:
            self._ring = _open_ring(settings) if settings.capture.enabled else None
        except NotPermittedError:
            if "enabled" in settings.capture.model_fields_set:
                raise
            log.warning("with no CAP_NET_RAW this agent captures nothing; counters and feedback still work")
            self._ring = None

    @property
    def counters(self) -> dict[str, dict[str, int]]:
        decoder = self._receiver.decoder
        return {
            "capture": {"frames": decoder.frames, "drops": self._ring.drops} if self._ring else {},
            "skipped": decoder.skipped,
            "telemetry": decoder.notes,
        }

    def close(self) -> None:
        if self._ring:
            self._ring.close()

    def summarise(self, now_ns: int) -> list[QpSummary]:
        if not self._ring:
            return []
        self._ring.read_into(self._receiver.decoder)
        return self._receiver.summarise(now_ns, capture_ns=time.time_ns())

    async def run(self) -> None:
        drops = 0
        while True:
            await asyncio.sleep(HOUSEKEEPING_S)
            self._receiver.forget_idle(capture_ns=time.time_ns())
            if self._ring and self._ring.drops > drops:
                log.warning(
                    "the capture dropped %d frames; they do not count as loss", self._ring.drops - drops
                )
                drops = self._ring.drops


def _open_ring(settings: AgentSettings) -> PacketRing:
    return PacketRing(
        interfaces=settings.capture.interfaces,
        ifa_protocol=settings.telemetry.ifa_protocol,
        snap_bytes=settings.capture.snap_bytes,
        ring_bytes=settings.capture.ring_mb * 1024 * 1024,
    )
