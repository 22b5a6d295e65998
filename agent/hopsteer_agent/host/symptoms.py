"""What a port's counters say is wrong. They name no link, and no QP."""

from collections.abc import Iterator

from hopsteer_agent.host.totals import Rises
from hopsteer_proto.census import Symptom
from hopsteer_runtime.units import count_of, format_share

KINDS = ("nic_loss", "nic_errors", "nic_pausing", "nic_paused", "nic_cnps")

# Moves and healthy fabrics cause a few of each.
_LEAST_EVENTS = 10
_LEAST_NAK_SHARE = 1e-6
# DCQCN slows a sender hard at one CNP in a few hundred packets.
_LEAST_CNPS, _LEAST_CNP_SHARE = 100, 1e-3
_LEAST_PAUSE_SHARE = 0.05
# For a NIC that counts pause frames but not their time.
_LEAST_PAUSES_PER_S = 1000
# As the controller's: at one sample in 512, so many all go unsampled once in 300 million times.
_PACKETS_TO_MISS = 10_000
_ACK_BYTES = 128


def symptoms_of(rises: Rises) -> tuple[Symptom, ...]:
    if not rises.span_ns:
        return ()
    within = f"in {max(1, round(rises.span_ns / 1e9))} s"
    return tuple(Symptom(kind, f"{', '.join(parts)} {within}") for kind, parts in _parts(rises) if parts)


def sends_data(rises: Rises) -> bool:
    """Whether it sent enough for telemetry to have shown some, and not just a receiver's ACKs."""
    packets = rises.counts.get("packets_sent", 0)
    return packets >= _PACKETS_TO_MISS and rises.counts.get("bytes_sent", 1 << 64) > packets * _ACK_BYTES


def _parts(rises: Rises) -> Iterator[tuple[str, list[str]]]:
    def counted(meaning: str, noun: str, least: float = 1) -> list[str]:
        count = rises.counts.get(meaning, 0)
        return [count_of(count, noun)] if count >= least else []

    def held(duration: str, frames: str, verb: str) -> list[str]:
        if duration not in rises.counts:
            return counted(frames, "pause frame", max(1, _LEAST_PAUSES_PER_S * rises.span_ns / 1e9))
        share = min(1.0, rises.counts[duration] * 1000 / rises.span_ns)
        return [f"{verb} {format_share(share)} of the time"] * (share >= _LEAST_PAUSE_SHARE)

    packets = rises.counts.get("packets_sent", 0)
    least_naks = max(_LEAST_EVENTS, _LEAST_NAK_SHARE * packets)
    yield (
        "nic_loss",
        counted("naks", "NAK", least_naks)
        + counted("timeouts", "timeout", _LEAST_EVENTS)
        + counted("retries_exceeded", "failed transfer")
        + counted("gaps_received", "incoming gap", least_naks),
    )
    yield (
        "nic_errors",
        counted("crc_errors", "CRC error", _LEAST_EVENTS)
        + counted("discards", "discard", _LEAST_EVENTS)
        + counted("link_downs", "link flap"),
    )
    yield "nic_pausing", held("pausing_us", "pauses_sent", "pausing") + counted("pause_storms", "pause storm")
    yield "nic_paused", held("paused_us", "pauses_received", "paused")
    yield "nic_cnps", counted("cnps_received", "CNP", max(_LEAST_CNPS, _LEAST_CNP_SHARE * packets))
