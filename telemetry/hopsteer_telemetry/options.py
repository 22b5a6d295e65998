"""Facts about a fabric's telemetry that no packet supplies."""

from dataclasses import dataclass
from typing import Literal, get_args

IoamClock = Literal["posix", "ptp", "ntp"]

# IPv6 extension headers, IP in IP, and UDP: the decoder gives these numbers their usual meaning.
_TAKEN_IP_PROTOCOLS = {0, 4, 17, 41, 43, 44, 51, 60}

_RANGES = {
    "ifa_protocol": (1, 255),
    "ifa_cell_bytes": (1, 65_536),
    "ioam_namespace": (0, 65_535),
    "ioam_queue_unit_bytes": (1, 65_536),
    "hpcc_multiplier": (1, 1024),
    "max_queue_pairs": (1, 1 << 24),
}


@dataclass(frozen=True, kw_only=True)
class DecoderOptions:
    """How to read telemetry. docs/telemetry.md explains each field."""

    sampled: bool = False
    ifa_protocol: int = 253
    ifa_cell_bytes: int = 256
    ifa_queue_words: bool = True
    ioam_namespace: int | None = None
    ioam_clock: IoamClock = "posix"
    ioam_queue_unit_bytes: int = 1
    hpcc: bool = False
    hpcc_multiplier: int = 1
    max_queue_pairs: int = 262_144

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not lowest <= value <= highest:
                raise ValueError(f"{name} is {value}; it must be from {lowest} to {highest}")
        if self.ifa_protocol in _TAKEN_IP_PROTOCOLS:
            raise ValueError(f"ifa_protocol is {self.ifa_protocol}, which IP already uses for something else")
        if self.ioam_clock not in get_args(IoamClock):
            raise ValueError(f"ioam_clock is {self.ioam_clock!r}; it must be posix, ptp or ntp")
