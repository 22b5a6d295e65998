"""The collector's loop, which is the same alone and in an agent."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from hopsteer_agent.collector.health import LATELY_NS, HealthWatch
from hopsteer_agent.collector.listener import Listener
from hopsteer_agent.feedback.datagrams import Feedback
from hopsteer_agent.receiver import FORGET_PATHS_NS, FORGET_QPS_NS, HOUSEKEEPING_S, LONGEST_HOLD_NS
from hopsteer_agent.settings import CollectorSettings
from hopsteer_agent.steering.drops import DropNotice
from hopsteer_proto.collectors import CollectorHealth
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.daemon import run_together
from hopsteer_runtime.units import MS_NS, SECOND_NS
from hopsteer_telemetry import DecoderOptions, DropReport, ExportDecoder

if TYPE_CHECKING:
    from hopsteer_agent.collector.reporter import Reporter

log = logging.getLogger(__name__)

_TICK_NS = 10 * MS_NS
# Waking for each datagram would cost more than decoding it.
_BUSY_PAUSE_S = 0.002
_DROP_REPORTS_PER_S = 4000
# By then the QP may be back on that port, and the fault mended.
_DROP_IS_STALE_NS = 3 * SECOND_NS
_SAMPLES_PER_S = 2000


class Collector:
    """`relay` takes what is for the sending agents. It is called every tick, with the time."""

    def __init__(
        self,
        settings: CollectorSettings,
        telemetry: DecoderOptions,
        relay: Callable[[Sequence[Feedback], int], None],
        reporter: "Reporter | None",
    ) -> None:
        self._decoder = ExportDecoder(
            telemetry,
            allow=settings.exporters,
            devices=settings.devices,
            urgent_queue_bytes=settings.queue_bytes,
        )
        self._listener = Listener(settings.listen, buffer_bytes=settings.buffer_mb << 20)
        self.close = self._listener.close
        self._relay = relay
        self._reporter = reporter
        self._summaries, self._drops, self._samples = (
            TokenBucket(per_s=per_s, burst=max(per_s / 25, 4))
            for per_s in (settings.summaries_per_s, _DROP_REPORTS_PER_S, _SAMPLES_PER_S)
        )
        self._watch = HealthWatch(settings.exporters, time.monotonic_ns())
        self._stale_drops = 0
        self._warned_ns: dict[str, int] = {}

    async def run(self) -> None:
        log.info("taking exports on %s", ", ".join(self._listener.endpoints))
        stream = [self._reporter.run()] if self._reporter else []
        await run_together(self._read_for_ever(), self._keep_house(), *stream)

    async def _read_for_ever(self) -> None:
        due_ns = 0
        while True:
            now_ns = time.monotonic_ns()
            count = self._listener.read_into(self._decoder, now_ns)
            if now_ns >= due_ns:
                due_ns = now_ns + _TICK_NS
                self._pass_on(now_ns)
            pause_s = _BUSY_PAUSE_S if count else (due_ns - now_ns) / SECOND_NS
            await asyncio.sleep(0 if self._listener.is_behind else pause_s)

    def _pass_on(self, now_ns: int) -> None:
        decoder = self._decoder
        summaries = decoder.drain(self._summaries.available(now_ns), hold_since_ns=now_ns - LONGEST_HOLD_NS)
        drops = decoder.drain_drops(self._drops.available(now_ns))
        samples = decoder.drain_samples(self._samples.available(now_ns))
        self._summaries.spend(len(summaries))
        self._drops.spend(len(drops))
        self._samples.spend(len(samples))
        fresh = [drop for drop in drops if now_ns - drop.last_ns < _DROP_IS_STALE_NS]
        self._stale_drops += len(drops) - len(fresh)
        self._relay([*summaries, *filter(None, map(_notice_of, fresh))], now_ns)
        if self._reporter:
            self._reporter.add(summaries, drops, samples, now_ns)

    async def _keep_house(self) -> None:
        forgot_ns = time.monotonic_ns()
        while True:
            now_ns = time.monotonic_ns()
            health = self._assess(now_ns)
            self._warn(health, now_ns)
            if self._reporter:
                self._reporter.health = health
            if now_ns - forgot_ns >= HOUSEKEEPING_S * SECOND_NS:
                forgot_ns = now_ns
                self._decoder.forget_idle(
                    paths_before_ns=now_ns - FORGET_PATHS_NS, qps_before_ns=now_ns - FORGET_QPS_NS
                )
            await asyncio.sleep(0.5)

    def _counts(self) -> dict[str, int]:
        counts = self._decoder.counts
        lost = max(0, counts["missed"] - counts["late"]) + counts["unsent"]
        return counts | {"lost": lost, "overflowed": self._listener.overflowed}

    def _assess(self, now_ns: int) -> CollectorHealth:
        return self._watch.assess(self._counts(), self._decoder.exporters(), self._decoder.unlisted(), now_ns)

    def _warn(self, health: CollectorHealth, now_ns: int) -> None:
        for text, detail in (
            ("exports lost in the last minute, which do not count as fabric loss: %s", health.lately_lost),
            ("ignoring senders that are not in collector.exporters: %s", ", ".join(health.unlisted)),
        ):
            if detail and now_ns - self._warned_ns.get(text, now_ns - LATELY_NS) >= LATELY_NS:
                self._warned_ns[text] = now_ns
                log.warning(text, detail)

    def status(self, feedback: Mapping[str, int]) -> dict[str, Any]:
        """`feedback` counts what became of all that was relayed."""
        decoder, reporter, now_ns = self._decoder, self._reporter, time.monotonic_ns()
        exporters, health = decoder.exporters(), asdict(self._assess(now_ns))
        return {
            "listen": self._listener.endpoints,
            "buffer_bytes": self._listener.buffer_bytes,
            "controller": reporter.state if reporter else None,
            "queue_pairs": decoder.queue_pair_count,
            "lately_lost": health["lately_lost"],
            "unlisted": health["unlisted"],
            "silent": self._watch.silent(exporters, now_ns),
            "exporters": [
                {name: value for name, value in exporter._asdict().items() if name != "last_ns"}
                | {"age_ms": max(0, now_ns - exporter.last_ns) // MS_NS}
                for exporter in exporters
            ],
            "counters": {
                "exports": self._counts(),
                "skipped": decoder.skipped,
                "telemetry": decoder.notes,
                "feedback": feedback,
                "uplink": reporter.counters if reporter else {},
                "shed": {"stale_drops": self._stale_drops, **(reporter.shed if reporter else {})},
            },
        }


def _notice_of(drop: DropReport) -> DropNotice | None:
    if drop.qp is None or drop.udp_sport is None:
        return None
    return DropNotice(drop.qp, drop.udp_sport, drop.packets, drop.kind, drop.switch_id, drop.egress_port)
