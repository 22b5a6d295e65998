"""A summary as a flat row of integers: the form that both reports and feedback carry."""

from collections.abc import Sequence

from hopsteer_telemetry import HopSummary, QpKey, QpSummary

ROW_FIELDS = (
    *("dest_qp", "udp_sport", "flags", "span_ns", "packets", "requests", "request_bytes", "psn_advance"),
    *("lost", "gaps", "queued_gaps", "reordered", "retransmitted", "acks", "naks", "cnps", "ecn_marked"),
    *("samples", "path_id", "peer_qp"),
)
HOP_FIELDS = HopSummary._fields
NOT_SUPPLIED = -1
MAX_HOPS = 64

_CURRENT, _PATH_COMPLETE, _ECHOED, _LOSS_KNOWN = 1, 2, 4, 8
_FORMATS = (None, "ifa", "ioam", "hpcc")
_FORMAT_FLAGS = {name: code << 4 for code, name in enumerate(_FORMATS)}


def to_row(summary: QpSummary) -> list[int]:
    """The values of ROW_FIELDS, then those of HOP_FIELDS for each hop. Times become a span: clocks differ."""
    flags = _FORMAT_FLAGS[summary.hop_format] | _LOSS_KNOWN * (summary.lost is not None)
    flags |= _CURRENT * summary.current | _PATH_COMPLETE * summary.path_complete | _ECHOED * summary.echoed
    optional = [summary.path_id, summary.peer_qp]
    for hop in summary.hops:
        optional += hop
    return [
        summary.qp.dest_qp,
        summary.udp_sport,
        flags,
        max(0, summary.last_ns - summary.first_ns),
        summary.packets,
        summary.requests,
        summary.request_bytes,
        summary.psn_advance,
        summary.lost or 0,
        summary.gaps,
        summary.queued_gaps,
        summary.reordered,
        summary.retransmitted,
        summary.acks,
        summary.naks,
        summary.cnps,
        summary.ecn_marked,
        summary.samples,
        *[NOT_SUPPLIED if value is None else value for value in optional],
    ]


def from_row(src: str, dst: str, row: Sequence[int], *, end_ns: int) -> QpSummary:
    """Rebuilds a summary that ends at `end_ns` by the reader's clock."""
    dest_qp, udp_sport, flags, span_ns, packets, requests, request_bytes, psn_advance, lost = row[:9]
    gaps, queued_gaps, reordered, retransmitted, acks, naks, cnps, ecn_marked, samples = row[9:18]
    optional = [None if value < 0 else value for value in row[18:]]
    width = len(HOP_FIELDS)
    return QpSummary(
        QpKey(src, dst, dest_qp),
        udp_sport,
        end_ns - span_ns,
        end_ns,
        packets,
        requests,
        request_bytes,
        psn_advance,
        lost if flags & _LOSS_KNOWN else None,
        gaps,
        queued_gaps,
        reordered,
        retransmitted,
        acks,
        naks,
        cnps,
        ecn_marked,
        samples,
        optional[0],
        optional[1],
        bool(flags & _CURRENT),
        bool(flags & _PATH_COMPLETE),
        bool(flags & _ECHOED),
        _FORMATS[flags >> 4 & 3],
        tuple([HopSummary._make(optional[at : at + width]) for at in range(2, len(optional), width)]),
    )
