"""Joins two summaries of the same QP and path into one."""

from hopsteer_telemetry.records import HopSummary, QpSummary


def merge_summaries(earlier: QpSummary, later: QpSummary) -> QpSummary:
    """Counts add up, maxima are kept and means are weighted by samples. Identity comes from `later`."""
    samples = earlier.samples + later.samples
    later_share = later.samples / samples if samples else 1.0
    return later._replace(
        first_ns=min(earlier.first_ns, later.first_ns),
        last_ns=max(earlier.last_ns, later.last_ns),
        packets=earlier.packets + later.packets,
        requests=earlier.requests + later.requests,
        request_bytes=earlier.request_bytes + later.request_bytes,
        psn_advance=earlier.psn_advance + later.psn_advance,
        lost=_sum(earlier.lost, later.lost),
        gaps=earlier.gaps + later.gaps,
        queued_gaps=earlier.queued_gaps + later.queued_gaps,
        reordered=earlier.reordered + later.reordered,
        retransmitted=earlier.retransmitted + later.retransmitted,
        acks=earlier.acks + later.acks,
        naks=earlier.naks + later.naks,
        cnps=earlier.cnps + later.cnps,
        ecn_marked=earlier.ecn_marked + later.ecn_marked,
        samples=samples,
        hops=tuple([_merge_hops(a, b, later_share) for a, b in zip(earlier.hops, later.hops, strict=False)]),
    )


def _merge_hops(earlier: HopSummary, later: HopSummary, later_share: float) -> HopSummary:
    return HopSummary(
        later.switch_id,
        later.ingress_port,
        later.egress_port,
        _larger(earlier.max_queue_bytes, later.max_queue_bytes),
        _blend(earlier.mean_queue_bytes, later.mean_queue_bytes, later_share),
        _larger(earlier.max_delay_ns, later.max_delay_ns),
        _blend(earlier.mean_delay_ns, later.mean_delay_ns, later_share),
        later.speed_bps or earlier.speed_bps,
        _blend(earlier.throughput_bps, later.throughput_bps, later_share),
        _sum(earlier.queued_samples, later.queued_samples),
    )


def _sum(earlier: int | None, later: int | None) -> int | None:
    return later if earlier is None else earlier + (later or 0)


def _larger(earlier: int | None, later: int | None) -> int | None:
    return later if earlier is None or (later is not None and later > earlier) else earlier


def _blend(earlier: int | None, later: int | None, later_share: float) -> int | None:
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return round(earlier + (later - earlier) * later_share)
