"""Drop reports and sampled hops, to and from a `Report`. Times travel as ages, since clocks differ."""

from collections.abc import Sequence

from hopsteer_proto.columns import MalformedReportError, from_columns, to_columns
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.addresses import is_canonical_ip
from hopsteer_runtime.units import MS_NS
from hopsteer_telemetry import DropKind, DropReport, QpKey, SampledHop

MAX_DROP_REPORTS = 512
OLDEST_DROP_NS = 10_000 * MS_NS

_OLDEST_MS = OLDEST_DROP_NS // MS_NS
_MAX_TEXT_LENGTH = 256
_TEXTS = ("exporter", "format", "reason", "detail")
# The most that each optional number may be.
_NUMBERS = dict.fromkeys(("ingress_port", "egress_port", "queue", "code"), (1 << 32) - 1) | {
    "switch_id": (1 << 56) - 1,
    "udp_sport": 65_535,
}
_MAX_PACKETS = 1 << 32
_KINDS = {kind.value: kind for kind in DropKind}


def add_drops(report: pb.Report, drops: Sequence[DropReport], *, sealed_ns: int) -> None:
    for drop in drops:
        report.switch_drops.add(
            **{name: getattr(drop, name)[:_MAX_TEXT_LENGTH] for name in _TEXTS},
            **{name: getattr(drop, name) for name in _NUMBERS},
            kind=drop.kind.value,
            packets=min(drop.packets, _MAX_PACKETS),
            other_traffic=drop.other_traffic,
            ended_ms_ago=min(max(0, sealed_ns - drop.last_ns) // MS_NS, _OLDEST_MS),
            span_ms=min(max(0, drop.last_ns - drop.first_ns) // MS_NS, _OLDEST_MS),
            queue_pair=pb.QueuePair(**drop.qp._asdict()) if drop.qp else None,
        )


def read_drops(report: pb.Report, *, sealed_ns: int) -> list[DropReport]:
    if len(report.switch_drops) > MAX_DROP_REPORTS:
        raise MalformedReportError(f"a report may have {MAX_DROP_REPORTS} drop reports at most")
    return [_read_drop(message, sealed_ns) for message in report.switch_drops]


def _read_drop(message: pb.SwitchDrop, sealed_ns: int) -> DropReport:
    texts = {name: getattr(message, name) for name in _TEXTS}
    numbers = {name: getattr(message, name) for name in _NUMBERS if message.HasField(name)}  # type: ignore[arg-type]
    if not all(len(text) <= _MAX_TEXT_LENGTH and text.isprintable() for text in texts.values()):
        raise MalformedReportError(
            f"a drop report's text is not {_MAX_TEXT_LENGTH} printable characters or fewer"
        )
    if (
        any(value > _NUMBERS[name] for name, value in numbers.items())
        or not 0 < message.packets <= _MAX_PACKETS
        or max(message.ended_ms_ago, message.span_ms) > _OLDEST_MS
    ):
        raise MalformedReportError("a drop report has a number out of range")
    qp, ends = None, message.queue_pair
    if message.HasField("queue_pair"):
        if not (is_canonical_ip(ends.src) and is_canonical_ip(ends.dst) and ends.dest_qp < 1 << 24):
            raise MalformedReportError("a drop report's QP is not two IP addresses and a QP number")
        qp = QpKey(ends.src, ends.dst, ends.dest_qp)
    last_ns = sealed_ns - message.ended_ms_ago * MS_NS
    return DropReport(
        kind=_KINDS.get(message.kind, DropKind.OTHER),
        first_ns=last_ns - message.span_ms * MS_NS,
        last_ns=last_ns,
        packets=message.packets,
        qp=qp,
        other_traffic=message.other_traffic,
        **texts,
        **numbers,
    )


def add_samples(report: pb.Report, samples: Sequence[SampledHop], *, sealed_ns: int) -> None:
    if samples:
        columns = report.sampled_hops
        # A row has no code for this format, and here needs none.
        rows = [sample.summary._replace(hop_format=None) for sample in samples]
        columns.summaries.CopyFrom(to_columns(rows, sealed_ns=sealed_ns))
        columns.agents.extend(sample.agent for sample in samples)
        columns.ttls.extend(sample.ttl for sample in samples)


def read_samples(report: pb.Report, *, sealed_ns: int) -> list[SampledHop]:
    columns = report.sampled_hops
    summaries = from_columns(columns.summaries, end_ns=sealed_ns)
    if not (
        len(summaries) == len(columns.agents) == len(columns.ttls)
        and all(len(summary.hops) == 1 for summary in summaries)
        and all(len(agent) < 64 and agent.isprintable() for agent in set(columns.agents))
        and max(columns.ttls, default=0) <= 255
    ):
        raise MalformedReportError("each sampled hop needs one hop, an agent's address and a TTL")
    rows = [summary._replace(hop_format="sflow", lost=None) for summary in summaries]
    return list(map(SampledHop, columns.agents, columns.ttls, rows))
