"""The RDMA ports in sysfs, with their addresses and network interfaces. Every call here may block."""

import ipaddress
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hopsteer_agent.defaults import RDMA_SYSFS
from hopsteer_agent.host.files import names_in, text_of
from hopsteer_runtime.addresses import canonical_ip

# Names tell less than the driver's link, since udev renames devices, but a copied tree has no links.
_DRIVER_BY_NAME = {"mlx5": "mlx5", "mlx4": "mlx4", "bnxt": "bnxt_re", "rxe": "rxe", "irdma": "irdma"}
_DRIVER_BY_COUNTER = {
    "rcvd_seq_err": "rxe",
    "seq_err_naks_rcvd": "bnxt_re",
    "tx_roce_only_pkts": "bnxt_re",
    "rx_dct_connect": "mlx5",
}
_DEEPEST_STACK = 4


class Gid(NamedTuple):
    """`version` is 1 or 2, for RoCE, and `None` if sysfs does not say."""

    gid_index: int
    address: str
    version: int | None
    netdev: str | None


@dataclass(frozen=True, kw_only=True)
class Port:
    """`netdevs` are the physical interfaces: a bond's members, and a VLAN's parent."""

    device: str
    number: int
    folder: Path
    driver: str | None
    link_layer: str | None
    state: str | None
    rate_bps: float | None
    gids: tuple[Gid, ...]
    netdevs: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.device}/{self.number}"

    @property
    def is_roce(self) -> bool:
        return self.link_layer == "Ethernet"

    @property
    def addresses(self) -> tuple[str, ...]:
        """Those that RoCEv2 can route from, IPv4 first."""
        routable = {
            gid.address for gid in self.gids if gid.version != 1 and not gid.address.startswith("fe80:")
        }
        return tuple(sorted(routable, key=lambda address: (":" in address, address))) if self.is_roce else ()

    def gid_of(self, address: str) -> Gid | None:
        """The entry that sends RoCEv2 from that address."""
        return next((gid for gid in self.gids if gid.address == address and gid.version != 1), None)


def device_names(sysfs: Path = RDMA_SYSFS) -> list[str]:
    return [name for name in names_in(sysfs) if os.path.isdir(sysfs / name)]  # noqa: PTH112 (it never raises)


def read_ports(sysfs: Path = RDMA_SYSFS) -> list[Port]:
    return [port for device in device_names(sysfs) for port in read_device(device, sysfs)]


def read_device(device: str, sysfs: Path = RDMA_SYSFS) -> list[Port]:
    numbers = [name for name in names_in(sysfs / device / "ports") if re.fullmatch("[0-9]{1,9}", name)]
    return [_read_port(sysfs, device, number) for number in numbers]


def _read_port(sysfs: Path, device: str, number: str) -> Port:
    folder = sysfs / device / "ports" / number
    gids = tuple(_read_gids(folder))
    rate = re.match(r"([0-9]{1,6}(?:\.[0-9]+)?) Gb/sec", text_of(folder / "rate") or "")
    state = text_of(folder / "state")
    uppers = [gid.netdev for gid in gids if gid.netdev] or names_in(sysfs / device / "device/net")
    lowest = (name for upper in dict.fromkeys(uppers) for name in _lowest(sysfs.parent / "net", upper))
    return Port(
        device=device,
        number=int(number),
        folder=folder,
        driver=_driver_of(sysfs / device, folder),
        link_layer=text_of(folder / "link_layer"),
        state=state and state.rpartition(" ")[2],
        rate_bps=float(rate[1]) * 1e9 or None if rate else None,
        gids=gids,
        netdevs=tuple(dict.fromkeys(lowest)),
    )


def _read_gids(folder: Path) -> Iterator[Gid]:
    for index in names_in(folder / "gids"):
        try:
            number, gid = int(index), ipaddress.IPv6Address(text_of(folder / "gids" / index) or "")
        except ValueError:
            continue
        if int(gid) not in (0, 0xFE80 << 112):  # both stand for an empty slot
            kind = text_of(folder / "gid_attrs/types" / index)
            yield Gid(
                number,
                canonical_ip(str(gid.ipv4_mapped or gid).partition("%")[0]),
                None if kind is None else 2 if kind.endswith("v2") else 1,
                text_of(folder / "gid_attrs/ndevs" / index),
            )


def _lowest(net: Path, name: str, depth: int = _DEEPEST_STACK) -> list[str]:
    lower = [link.removeprefix("lower_") for link in names_in(net / name) if link.startswith("lower_")]
    return [leaf for below in lower * bool(depth) for leaf in _lowest(net, below, depth - 1)] or [name]


def _driver_of(device: Path, port: Path) -> str | None:
    linked = Path(os.path.realpath(device / "device/driver")).name
    for name in (linked, device.name):
        if driver := next(
            (known for start, known in _DRIVER_BY_NAME.items() if name.startswith(start)), None
        ):
            return driver
    if linked != "driver":
        return linked
    return next(filter(None, map(_DRIVER_BY_COUNTER.get, names_in(port / "hw_counters"))), None)
