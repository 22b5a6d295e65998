"""Summaries as protobuf columns, which cost a tenth of what a message per row does."""

from collections.abc import Sequence

from hopsteer_proto.rows import HOP_COLUMNS, OLDEST_ROW_MS, RANGES, ROW_FIELDS, from_row, to_row
from hopsteer_proto.rows import MAX_REPORT_ROWS as MAX_REPORT_ROWS
from hopsteer_proto.rows import MalformedReportError as MalformedReportError
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.addresses import canonical_ip
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import QpSummary


def to_columns(summaries: Sequence[QpSummary], *, sealed_ns: int | None = None) -> pb.SummaryColumns:
    """`sealed_ns` is the time now, by the summaries' clock. Without it, all are taken to end now."""
    indexes: dict[str, int] = {}
    rows: list[int] = []
    hops: list[int] = []
    for summary in summaries:
        row = to_row(summary)
        rows += row[: len(ROW_FIELDS)]
        hops += row[len(ROW_FIELDS) :]
    columns = pb.SummaryColumns(
        src=[indexes.setdefault(summary.qp.src, len(indexes)) for summary in summaries],
        dst=[indexes.setdefault(summary.qp.dst, len(indexes)) for summary in summaries],
        hops=[len(summary.hops) for summary in summaries],
        addresses=indexes,
    )
    if sealed_ns is not None:
        # The capture's clock can be set at any time, so an age is held to what a summary can really have.
        ages_ms = [(sealed_ns - summary.last_ns) // MS_NS for summary in summaries]
        columns.ended_ms_ago.extend([age_ms if 0 <= age_ms <= OLDEST_ROW_MS else 0 for age_ms in ages_ms])
    for names, values in ((ROW_FIELDS, rows), (HOP_COLUMNS, hops)):
        for offset, name in enumerate(names):
            getattr(columns, name).extend(values[offset :: len(names)])
    return columns


def from_columns(columns: pb.SummaryColumns, *, end_ns: int) -> list[QpSummary]:
    count = len(columns.src)
    if count > MAX_REPORT_ROWS or len(columns.addresses) > 2 * MAX_REPORT_ROWS:
        raise MalformedReportError(
            f"{count} rows, {len(columns.addresses)} addresses: limit {MAX_REPORT_ROWS} rows"
        )
    try:
        addresses = [canonical_ip(address) for address in columns.addresses]
    except ValueError as error:
        raise MalformedReportError(f"addresses: {error}") from None
    ranges = RANGES | dict.fromkeys(("src", "dst"), (0, len(addresses) - 1))

    def read(name: str, length: int) -> list[int]:
        values, (lowest, highest) = getattr(columns, name)[:], ranges[name]
        if len(values) != length:
            raise MalformedReportError(f"{name} has {len(values)} values, not {length}")
        if values and not lowest <= min(values) <= max(values) <= highest:
            raise MalformedReportError(f"{name} has a value outside {lowest} to {highest}")
        return list(values)

    hop_counts = read("hops", count)
    rows = zip(*[read(name, count) for name in ROW_FIELDS], strict=True)
    hops = zip(*[read(name, sum(hop_counts)) for name in HOP_COLUMNS], strict=True)
    ages_ms = read("ended_ms_ago", count) if columns.ended_ms_ago else [0] * count
    summaries = []
    for src, dst, hop_count, age_ms, row in zip(
        read("src", count), read("dst", count), hop_counts, ages_ms, rows, strict=True
    ):
        for _ in range(hop_count):
            row += next(hops)
        summaries.append(from_row(addresses[src], addresses[dst], row, end_ns=end_ns - age_ms * MS_NS))
    return summaries
