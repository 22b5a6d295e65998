"""Lines up the hops that different switches have sampled of one QP, for display."""

from hopsteer_telemetry import QpSummary, SampledHop, merge_summaries

_MAX_HOPS = 64


class SampledPath:
    """The hops on the QP's latest port. Switches that took no sample are missing, so it is never complete."""

    def __init__(self) -> None:
        self._latest: QpSummary | None = None
        self._hops: dict[tuple[str, int], SampledHop] = {}

    def add(self, sample: SampledHop) -> None:
        summary, latest = sample.summary, self._latest
        if latest and summary.udp_sport != latest.udp_sport:
            if not summary.current or summary.last_ns < latest.last_ns:
                return
            self._hops.clear()
        if not self._hops or (latest and summary.last_ns >= latest.last_ns):
            self._latest = summary
        known = self._hops.get(sample[:2])
        if known and known.link == sample.link:
            self._hops[sample[:2]] = sample._replace(summary=merge_summaries(known.summary, summary))
        elif summary.current if known else len(self._hops) < _MAX_HOPS:
            self._hops[sample[:2]] = sample

    def hops(self) -> list[SampledHop]:
        """First hop first."""
        return sorted(self._hops.values(), key=lambda sample: -sample.ttl)

    def summary(self) -> QpSummary | None:
        hops = tuple(sample.summary.hops[0] for sample in self.hops())
        return self._latest and self._latest._replace(hops=hops)
