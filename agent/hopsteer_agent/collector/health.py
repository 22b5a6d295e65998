"""Which exporters are silent or unlisted, and how many exports went missing lately."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from hopsteer_proto.collectors import MAX_NAMED_EXPORTERS, CollectorHealth
from hopsteer_runtime.addresses import canonical_ip
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import ExporterStatus

LATELY_NS = 60 * SECOND_NS

_TOLD_COUNTS = ("datagrams", "reports", "lost", "overflowed", "not_allowed", "dropped_packets")


class HealthWatch:
    def __init__(self, allowed: Iterable[str], now_ns: int) -> None:
        self._expected = {
            canonical_ip(address)
            for address, _, bits in (network.partition("/") for network in allowed)
            if bits == ("128" if ":" in address else "32")
        }
        self._started_ns = now_ns
        self._losses = deque([(now_ns, 0, 0)])

    def silent(self, exporters: Sequence[ExporterStatus], now_ns: int) -> list[str]:
        """A switch that only mirrors its drops is silent when all is well."""
        heard = {exporter.address for exporter in exporters}
        lively = {exporter.address for exporter in exporters if now_ns - exporter.last_ns <= LATELY_NS}
        steady = {exporter.address for exporter in exporters if exporter.format != "mirror_on_drop"}
        unheard = self._expected - heard if now_ns - self._started_ns > LATELY_NS else set()
        return sorted((steady - lively) | unheard)

    def assess(
        self,
        counts: Mapping[str, int],
        exporters: Sequence[ExporterStatus],
        unlisted: Mapping[str, int],
        now_ns: int,
    ) -> CollectorHealth:
        """`unlisted` gives when each refused address last sent."""
        self._losses.append((now_ns, counts["lost"], counts["overflowed"]))
        while now_ns - self._losses[1][0] >= LATELY_NS:
            self._losses.popleft()
        _, lost_before, overflowed_before = self._losses[0]
        silent = self.silent(exporters, now_ns)
        strangers = sorted(address for address, sent_ns in unlisted.items() if now_ns - sent_ns <= LATELY_NS)
        return CollectorHealth(
            exporters=len(self._expected.union(exporter.address for exporter in exporters)),
            silent_count=len(silent),
            silent=tuple(silent[:MAX_NAMED_EXPORTERS]),
            unlisted=tuple(strangers[:MAX_NAMED_EXPORTERS]),
            # What overflowed also leaves a gap in its exporter's sequence, so the two do not add up.
            lately_lost=max(counts["lost"] - lost_before, counts["overflowed"] - overflowed_before),
            counts={name: counts[name] for name in _TOLD_COUNTS},
        )
