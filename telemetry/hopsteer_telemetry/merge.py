"""Joins summaries of the same QP and path into one."""

from collections.abc import Sequence
from operator import mul
from typing import Any

from hopsteer_telemetry.records import HopSummary, QpSummary

_COUNTS = (
    *("packets", "requests", "request_bytes", "psn_advance", "gaps", "queued_gaps", "reordered"),
    *("retransmitted", "acks", "naks", "cnps", "ecn_marked", "samples"),
)

_Column = Sequence[Any]


def merge_summaries(earlier: QpSummary, later: QpSummary) -> QpSummary:
    """Counts add up, maxima are kept and means are weighted by samples. Identity comes from `later`."""
    return merge_all((earlier, later))


def merge_all(summaries: Sequence[QpSummary]) -> QpSummary:
    """As `merge_summaries`, for any number in order of time. It is far cheaper than merging them in turn."""
    if len(summaries) == 1:
        return summaries[0]
    columns = dict(zip(QpSummary._fields, zip(*summaries, strict=True), strict=True))
    weights = columns["samples"]
    counts: dict[str, Any] = {name: sum(columns[name]) for name in _COUNTS}
    return summaries[-1]._replace(
        first_ns=min(columns["first_ns"]),
        last_ns=max(columns["last_ns"]),
        lost=_sum(columns["lost"]),
        sending_bps=_mean(columns["sending_bps"], weights),
        hops=tuple([_merge_hops(hops, weights) for hops in zip(*columns["hops"], strict=False)]),
        **counts,
    )


def _merge_hops(hops: Sequence[HopSummary], weights: _Column) -> HopSummary:
    *_, max_queue, mean_queue, max_delay, mean_delay, speeds, throughputs, queued = zip(*hops, strict=True)
    return HopSummary(
        hops[-1].switch_id,
        hops[-1].ingress_port,
        hops[-1].egress_port,
        max(_known(max_queue), default=None),
        _mean(mean_queue, weights),
        max(_known(max_delay), default=None),
        _mean(mean_delay, weights),
        next(filter(None, reversed(speeds)), None),
        _mean(throughputs, weights),
        _sum(queued),
    )


def _known(values: _Column) -> _Column:
    return [value for value in values if value is not None] if None in values else values


def _sum(values: _Column) -> int | None:
    return sum(known) if (known := _known(values)) else None


def _mean(values: _Column, weights: _Column) -> int | None:
    if None in values:
        weights = [weight for value, weight in zip(values, weights, strict=True) if value is not None]
        values = _known(values)
    if not values:
        return None
    total = sum(weights)
    mean: float = sum(map(mul, values, weights)) / total if total else values[-1]
    return round(mean)
