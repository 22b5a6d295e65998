"""Units, and quantities written for people. An unknown value is a dash, never a zero."""

from decimal import Decimal

MS_NS = 1_000_000
SECOND_NS = 1_000_000_000


def _scaled(value: float | None, units: tuple[str, ...]) -> str:
    if value is None:
        return "-"
    step = 0
    while abs(value) >= 999.5 and step + 1 < len(units):
        value, step = value / 1000, step + 1
    return f"{value:.3g} {units[step]}" if abs(value) < 999.5 else f"{value:,.0f} {units[step]}"


def format_bytes(count: float | None) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB"))


def format_duration(duration_ns: float | None) -> str:
    for unit, unit_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if duration_ns is not None and duration_ns >= max(2 * unit_s, 600) * SECOND_NS:
            return f"{duration_ns / SECOND_NS / unit_s:.3g} {unit}"
    return _scaled(duration_ns, ("ns", "us", "ms", "s"))


def format_rate(rate_bps: float | None) -> str:
    return _scaled(rate_bps, ("b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"))


def format_share(share: float | None) -> str:
    if share is None:
        return "-"
    if share <= 0 or share >= 0.001:
        return f"{share:.1%}"
    return f"{Decimal(f'{100 * share:.2g}'):f}%"  # two figures, and never an exponent


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
