"""A summary as a flat row of integers: the form that both reports and feedback carry."""

from collections.abc import Sequence
from math import log2
from operator import attrgetter

from hopsteer_telemetry import HopSummary, QpKey, QpSummary

ROW_FIELDS = (
    *("dest_qp", "udp_sport", "flags", "span_ns", "packets", "requests", "request_bytes", "psn_advance"),
    *("lost", "gaps", "queued_gaps", "reordered", "retransmitted", "acks", "naks", "cnps", "ecn_marked"),
    *("samples", "path_id", "peer_qp"),
)
HOP_FIELDS = HopSummary._fields
NOT_SUPPLIED = -1
MAX_HOPS = 64
MAX_REPORT_ROWS = 2048
OLDEST_ROW_MS = 10_000
HOP_COLUMNS = tuple(f"hop_{name}" for name in HOP_FIELDS)

# Far above any real figure, and low enough that the controller's sums still fit the contract.
_LARGEST = 1 << 48
# What a report's columns may hold.
RANGES = {
    **dict.fromkeys(ROW_FIELDS, (0, _LARGEST)),
    **dict.fromkeys((*HOP_COLUMNS, "path_id"), (NOT_SUPPLIED, _LARGEST)),
    **dict.fromkeys(("lost", "reordered"), (-_LARGEST, _LARGEST)),
    **dict.fromkeys(("hop_ingress_port", "hop_egress_port", "peer_qp"), (NOT_SUPPLIED, (1 << 32) - 1)),
    **dict.fromkeys(("hop_max_delay_ns", "hop_mean_delay_ns"), (NOT_SUPPLIED, (1 << 63) - 1)),
    "hop_switch_id": (NOT_SUPPLIED, (1 << 56) - 1),
    "dest_qp": (0, (1 << 24) - 1),
    "udp_sport": (0, 65_535),
    "hops": (0, MAX_HOPS),
    "ended_ms_ago": (0, OLDEST_ROW_MS),
}
# Five times what 2,048 QPs send at 400 Gb/s between two reports. Far more would swamp the diagnosis's sums.
MAX_PACKETS_PER_MESSAGE = 1 << 36
PACKET_COLUMNS = ("packets", "requests", "psn_advance", "lost", "gaps", "samples")
# A receiver forgets a QP that is idle for half of this, so only a step of its clock gives a longer span.
LONGEST_SPAN_NS = 60_000_000_000

_CURRENT, _PATH_COMPLETE, _ECHOED, LOSS_KNOWN = 1, 2, 4, 8
_FORMATS = (None, "ifa", "ioam", "hpcc")
_FORMAT_FLAGS = {name: code << 4 for code, name in enumerate(_FORMATS)}
# The flags' upper half holds `sending_bps` as a logarithm, where a reader that predates it does not look.
_SENDING_SHIFT, _SENDING_STEPS = 16, 1024
_LOST_AT, _OPTIONAL_AT = ROW_FIELDS.index("lost"), ROW_FIELDS.index("path_id")
# The counts stand in the same order in a row and in a summary.
_read_counts = attrgetter(*ROW_FIELDS[4:_OPTIONAL_AT])
# A named tuple's own constructor is a Python function, and several times slower.
_make = tuple.__new__


class MalformedReportError(ValueError):
    """The agent's fault: its columns do not describe summaries."""


def to_row(summary: QpSummary) -> list[int]:
    """The values of ROW_FIELDS, then those of HOP_FIELDS for each hop. Times become a span: clocks differ."""
    flags = _FORMAT_FLAGS[summary.hop_format] | LOSS_KNOWN * (summary.lost is not None)
    flags |= _CURRENT * summary.current | _PATH_COMPLETE * summary.path_complete | _ECHOED * summary.echoed
    if summary.sending_bps and summary.sending_bps > 1:
        flags |= min(round(log2(summary.sending_bps) * _SENDING_STEPS), 0xFFFF) << _SENDING_SHIFT
    optional = [summary.path_id, summary.peer_qp]
    for hop in summary.hops:
        optional += hop
    row = [summary.qp.dest_qp, summary.udp_sport, flags, max(0, summary.last_ns - summary.first_ns)]
    row += _read_counts(summary)
    row[_LOST_AT] = summary.lost or 0
    row += [NOT_SUPPLIED if value is None else value for value in optional]
    return row


def from_row(src: str, dst: str, row: Sequence[int], *, end_ns: int) -> QpSummary:
    """Rebuilds a summary that ends at `end_ns` by the reader's clock."""
    dest_qp, udp_sport, flags, span_ns = row[:4]
    counts: list[int | None] = list(row[4:_OPTIONAL_AT])
    if not flags & LOSS_KNOWN:
        counts[_LOST_AT - 4] = None
    optional = [None if value < 0 else value for value in row[_OPTIONAL_AT:]]
    width = len(HOP_FIELDS)
    hops = tuple([_make(HopSummary, optional[at : at + width]) for at in range(2, len(optional), width)])
    marks = (
        bool(flags & _CURRENT),
        bool(flags & _PATH_COMPLETE),
        bool(flags & _ECHOED),
        _FORMATS[flags >> 4 & 3],
    )
    qp = _make(QpKey, (src, dst, dest_qp))
    sending = flags >> _SENDING_SHIFT & 0xFFFF
    rest = (*optional[:2], *marks, hops, 2 ** (sending / _SENDING_STEPS) if sending else None)
    return _make(QpSummary, (qp, udp_sport, end_ns - span_ns, end_ns, *counts, *rest))
