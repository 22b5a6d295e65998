"""Checks what an agent sends, and keeps only what concerns its own NICs. It does no I/O."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hopsteer_proto.collectors import MAX_NAMED_EXPORTERS, CollectorHealth
from hopsteer_proto.columns import MalformedReportError
from hopsteer_proto.export_messages import read_drops, read_samples
from hopsteer_proto.inquiry import MAX_NEWS_ITEMS, MAX_SHARING_PATHS, HostNews, PathUse
from hopsteer_proto.mapping import from_message
from hopsteer_proto.messages import move_from_message
from hopsteer_proto.records import Move
from hopsteer_proto.rows import LONGEST_SPAN_NS, LOSS_KNOWN, MAX_HOPS, MAX_PACKETS_PER_MESSAGE, PACKET_COLUMNS
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.addresses import canonical_ip, is_canonical_ip
from hopsteer_telemetry import DropReport, SampledHop

IsOwn = Callable[[str], bool]

# A real move takes a fifth of this. It keeps the longest list of them within one gRPC message.
_MAX_MOVE_BYTES = 1500
_MAX_TEXT_LENGTH = 256
# Far above any real rate, and low enough that sums of them stay finite.
LARGEST_FIGURE = 1e18
_LONGEST_AGE_NS = 1 << 56
_MAX_SWITCH_ID = (1 << 56) - 1


class Exports(NamedTuple):
    health: CollectorHealth
    samples: list[SampledHop]
    drops: list[DropReport]


def checked_exports(report: pb.Report, *, sealed_ns: int) -> Exports:
    """What a collector adds to a report. The triage checks the rest."""
    health, sampled = checked_health(report.collector), report.sampled_hops.summaries
    check_packet_counts(sampled)
    forget_absurd_spans(sampled)
    return Exports(health, read_samples(report, sealed_ns=sealed_ns), read_drops(report, sealed_ns=sealed_ns))


def sampled_receivers(serialized_columns: bytes, speaks_for: IsOwn) -> list[str]:
    """Those of the rows whose loss is not known. The columns must have been checked."""
    columns = pb.SummaryColumns.FromString(serialized_columns)
    indexes = {dst for dst, flags in zip(columns.dst, columns.flags, strict=True) if not flags & LOSS_KNOWN}
    return list(filter(speaks_for, (canonical_ip(columns.addresses[index]) for index in indexes)))


def check_packet_counts(columns: pb.SummaryColumns) -> None:
    for name in PACKET_COLUMNS:
        if sum(map(abs, getattr(columns, name)[:])) > MAX_PACKETS_PER_MESSAGE:
            raise MalformedReportError(f"{name} adds up to more than {MAX_PACKETS_PER_MESSAGE:,}")


def forget_absurd_spans(columns: pb.SummaryColumns) -> int:
    """Returns how many. Those rows keep their counts, but give no rate and date nothing back."""
    spans_ns = columns.span_ns[:]
    if max(spans_ns, default=0) <= LONGEST_SPAN_NS:
        return 0
    columns.span_ns[:] = [0 if span_ns > LONGEST_SPAN_NS else span_ns for span_ns in spans_ns]
    return sum(span_ns > LONGEST_SPAN_NS for span_ns in spans_ns)


def checked_health(message: pb.CollectorHealth) -> CollectorHealth:
    texts = [*message.silent, *message.unlisted, *message.counts]
    if len(texts) > 4 * MAX_NAMED_EXPORTERS or not all(len(t) < 64 and t.isprintable() for t in texts):
        raise MalformedReportError("a collector's health has too many names, or one that is not a short text")
    return from_message(CollectorHealth, message)


def is_own_offer(offer: pb.Offer, speaks_for: IsOwn) -> bool:
    sources = {item.queue_pair.src for item in offer.queue_pairs} | {item.src for item in offer.path_maps}
    return all(map(speaks_for, sources))


def checked_move(message: pb.Move) -> Move:
    if message.ByteSize() > _MAX_MOVE_BYTES:
        raise MalformedReportError(f"a move is larger than {_MAX_MOVE_BYTES} bytes")
    move = move_from_message(message)
    figures = [
        value for evidence in (move.evidence, move.after) if evidence for value in vars(evidence).values()
    ]
    if not all(math.isfinite(figure) for figure in figures if isinstance(figure, float)):
        raise MalformedReportError("a move's evidence has a figure that is not finite")
    return move


def checked_news(message: pb.HostNews, speaks_for: IsOwn) -> tuple[HostNews, int]:
    """The news of its own NICs, and how many other items it had."""
    counts = [len(message.shared_losses), len(message.stalls), len(message.nics), len(message.silences)]
    paths = [use.path for loss in message.shared_losses for use in loss.uses] + [
        s.path for s in message.stalls
    ]
    if max(counts) > MAX_NEWS_ITEMS or not all(
        0 < len(s.uses) <= MAX_SHARING_PATHS for s in message.shared_losses
    ):
        raise MalformedReportError(
            f"news may have {MAX_NEWS_ITEMS} items of a kind, and 1 to {MAX_SHARING_PATHS} paths to a counter"
        )
    if not all(0 < len(path) <= MAX_HOPS for path in paths):
        raise MalformedReportError(f"news has a path that is empty or of more than {MAX_HOPS} links")
    news = from_message(HostNews, message)
    _check_news(news)
    own = HostNews(
        shared_losses=tuple(s for s in news.shared_losses if all(speaks_for(use.qp.src) for use in s.uses)),
        stalls=tuple(stall for stall in news.stalls if speaks_for(stall.qp.src)),
        nics=tuple(nic for nic in news.nics if speaks_for(nic.address)),
        silences=tuple(silence for silence in news.silences if speaks_for(silence.src)),
    )
    return own, sum(counts) - sum(map(len, vars(own).values()))


def _check_news(news: HostNews) -> None:
    losses = news.shared_losses
    uses = [*(use for loss in losses for use in loss.uses), *(PathUse(s.qp, s.path) for s in news.stalls)]
    addresses = [
        *(nic.address for nic in news.nics),
        *(end for silence in news.silences for end in silence[:2]),
    ]
    _check_places("news", uses, addresses)
    ages_ns = [*(s.ago_ns for s in news.stalls), *(loss.ago_ns + loss.span_ns for loss in losses)]
    check_range("news", "ago_ns", ages_ns, _LONGEST_AGE_NS)
    check_range("news", "count", [sum(max(s.packets, s.naks) for s in losses)], MAX_PACKETS_PER_MESSAGE)
    check_range("news", "speed_bps", [nic.speed_bps for nic in news.nics], LARGEST_FIGURE)
    check_range("news", "pausing_share", [nic.pausing_share for nic in news.nics], 1)


def _check_places(what: str, uses: list[PathUse], addresses: Iterable[str]) -> None:
    """Most values repeat from QP to QP, so each is checked once."""
    links = {link for use in uses for link in use.path}
    for text in {link.toward for link in links}:
        check_text(what, text or "")
    for address in {*addresses, *(address for use in uses for address in use.qp[:2])}:
        check_address(what, address)
    check_range(what, "dest_qp", [use.qp.dest_qp for use in uses], (1 << 24) - 1)
    check_range(what, "switch_id", [link.switch_id for link in links], _MAX_SWITCH_ID)


def check_text(what: str, text: str) -> None:
    if not (len(text) <= _MAX_TEXT_LENGTH and text.isprintable()):
        raise MalformedReportError(
            f"{what} has a text that is not {_MAX_TEXT_LENGTH} printable characters or fewer"
        )


def check_address(what: str, address: str) -> None:
    if not (len(address) < 64 and is_canonical_ip(address)):
        raise MalformedReportError(f"{what} has an address that is not an IP address in its usual form")


def check_range(what: str, name: str, values: Iterable[float | None], highest: float) -> None:
    # NaN fails every comparison, and so fails this one.
    if not all(0 <= value <= highest for value in values if value):
        raise MalformedReportError(f"{what} has a {name} outside 0 to {highest:g}")
