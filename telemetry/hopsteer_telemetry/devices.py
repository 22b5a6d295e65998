"""Facts about one switch that its telemetry does not supply."""

import ipaddress
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from hopsteer_telemetry.export_records import DropKind
from hopsteer_telemetry.wire.frame import unpack_address

CHIPS = ("tomahawk5", "tomahawk6")
_HIGHEST_NUMBER = (1 << 32) - 1


@dataclass(frozen=True, kw_only=True)
class Device:
    """docs/exports.md explains each field."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    switch_id: int | None = None
    addresses: tuple[str, ...] | str = ()
    cell_bytes: int | None = None
    queue_words: bool | None = None
    ports: dict[int, int] = field(default_factory=dict)
    interfaces: dict[int, int] = field(default_factory=dict)
    chip: str | None = None
    drop_kinds: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        addresses = [self.addresses] if isinstance(self.addresses, str) else self.addresses
        object.__setattr__(self, "addresses", tuple(dict.fromkeys(map(_spelt_one_way, addresses))))
        object.__setattr__(self, "chip", None if self.chip is None else _folded(self.chip).replace(" ", ""))
        object.__setattr__(self, "drop_kinds", {_folded(r): _folded(k) for r, k in self.drop_kinds.items()})
        if self.switch_id is None and not self.addresses:
            raise ValueError("a device needs a switch_id or addresses")
        if self.switch_id is None and (self.cell_bytes, self.queue_words) != (None, None):
            raise ValueError("cell_bytes and queue_words need a switch_id, which is how IFA names a switch")
        _check_range("switch_id", self.switch_id, 0, _HIGHEST_NUMBER)
        _check_range("cell_bytes", self.cell_bytes, 1, 65_536)
        for name, numbers in (("ports", self.ports), ("interfaces", self.interfaces)):
            for number in (*numbers, *numbers.values()):
                _check_range(f"a number in {name}", number, 0, _HIGHEST_NUMBER)
        if self.chip not in (None, *CHIPS):
            raise ValueError(f"chip is {self.chip!r:.60}; it must be {' or '.join(CHIPS)}")
        for kind in self.drop_kinds.values():
            if kind not in list(DropKind):
                raise ValueError(f"drop_kinds has {kind!r:.60}; a kind is one of {', '.join(DropKind)}")


def check_devices(devices: Iterable[Device]) -> None:
    """Raises ValueError if two claim one switch."""
    claims: Counter[str] = Counter()
    for device in devices:
        claims.update(f"the address {address}" for address in device.addresses)
        claims[f"the switch_id {device.switch_id}"] += device.switch_id is not None
    for claim, count in claims.items():
        if count > 1:
            raise ValueError(f"{count} devices have {claim}")


def _folded(word: str) -> str:
    return word.strip().lower()


def _spelt_one_way(text: str) -> str:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        raise ValueError(f"addresses has {text!r:.60}, which is not an IP address") from None
    return unpack_address((getattr(address, "ipv4_mapped", None) or address).packed)


def _check_range(name: str, value: int | None, lowest: int, highest: int) -> None:
    if value is not None and not lowest <= value <= highest:
        raise ValueError(f"{name} is {value}; it must be from {lowest} to {highest}")
