"""What a switch writes about one packet, in plain units, ready for any format's encoder."""

from typing import NamedTuple


class HopStamp(NamedTuple):
    """A field left as `None` is encoded as withheld, where the format has a way to say so."""

    switch_id: int | None = None
    ingress_port: int | None = None
    egress_port: int | None = None
    queue_bytes: int | None = None
    delay_ns: int | None = None
    speed_bps: int | None = None
    time_ns: int = 0
    tx_bytes: int | None = None


def or_all_ones(value: int | None, bits: int) -> int:
    """For an identifier, which must fit its field."""
    if value is not None and not 0 <= value < 1 << bits:
        raise ValueError(f"{value} does not fit a field of {bits} bits")
    return (1 << bits) - 1 if value is None else value


def saturated(value: int | None, bits: int, *, unit: int = 1) -> int:
    """For a measurement, which stops one short of all ones."""
    return (1 << bits) - 1 if value is None else min(value // unit, (1 << bits) - 2)
