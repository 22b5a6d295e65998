"""Makes the kernel a leaf-spine: ECMP routes, rate-limited links and IOAM stamping."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

from hopsteer_sim.lab import layout
from hopsteer_sim.lab.layout import CABLES, HOSTS, PORT_IDS, SWITCH_IDS
from hopsteer_sim.lab.namespaces import Namespaces, run_tool
from hopsteer_telemetry.wire.ioam import DEFAULT_NAMESPACE

DEVICES = (*SWITCH_IDS, *(host.name for host in HOSTS))

# Every cable has the same two link-local ends. Fixed neighbours mean that no packet waits for discovery.
_UPPER, _LOWER = ("fe80::1", "02:00:00:00:00:01"), ("fe80::2", "02:00:00:00:00:02")
_FIVE_TUPLE_FIELDS = 0x37


def build(namespaces: Namespaces, rng: Random) -> None:
    cables = [
        f"link add {lower} address {_UPPER[1]} netns {namespaces.names[upper]} type veth "
        f"peer name {upper} address {_LOWER[1]} netns {namespaces.names[lower]}"
        for upper, lower in CABLES
    ]
    run_tool("ip", "-batch", "-", script=cables)
    for device in DEVICES:
        with namespaces.inside(device):
            neighbours = {lower: (_UPPER, _LOWER) for upper, lower in CABLES if upper == device}
            neighbours |= {upper: (_LOWER, _UPPER) for upper, lower in CABLES if lower == device}
            if device in SWITCH_IDS:
                _make_switch(device, list(neighbours), rng)
            script = ["link set lo up"]
            for interface, (near, far) in neighbours.items():
                script += [
                    f"link set {interface} addrgenmode none",
                    f"link set {interface} up",
                    f"address add {near[0]}/64 dev {interface} nodad",
                    f"neighbour add {far[0]} lladdr {far[1]} dev {interface} nud permanent",
                ]
            run_tool("ip", "-6", "-batch", "-", script=script + _routes(device))


def _make_switch(device: str, interfaces: Sequence[str], rng: Random) -> None:
    settings = {
        "ipv6/conf/all/forwarding": 1,
        "ipv6/ioam6_id": SWITCH_IDS[device],
        # Policy 1 would reuse the sender's own packet hash over veth, and ignore the seed.
        "ipv6/fib_multipath_hash_policy": 3,
        "ipv6/fib_multipath_hash_fields": _FIVE_TUPLE_FIELDS,
    }
    # Linux before 6.11 has no seed. The lab still works there, but a seed's ports differ between boots.
    if Path("/proc/sys/net/ipv4/fib_multipath_hash_seed").exists():
        settings["ipv4/fib_multipath_hash_seed"] = rng.randrange(1, 1 << 31)
    for interface in interfaces:
        settings[f"ipv6/conf/{interface}/ioam6_enabled"] = 1
        settings[f"ipv6/conf/{interface}/ioam6_id"] = PORT_IDS[interface]
    for name, value in settings.items():
        Path("/proc/sys/net", name).write_text(str(value))
    run_tool("ip", "ioam", "namespace", "add", str(DEFAULT_NAMESPACE))
    rates_mbps = {
        name: layout.HOST_MBPS if name.startswith("host") else layout.FABRIC_MBPS for name in interfaces
    }
    queues = [
        f"qdisc add dev {interface} root tbf rate {mbps}mbit burst 20k limit {layout.BUFFER_BYTES}"
        for interface, mbps in rates_mbps.items()
    ]
    run_tool("tc", "-batch", "-", script=queues)


def _routes(device: str) -> list[str]:
    if device.startswith("spine"):
        return [f"route add fd00:{n + 1}::/32 via {_LOWER[0]} dev leaf{n}" for n in range(layout.LEAVES)]
    if device.startswith("leaf"):
        spines = " ".join(f"nexthop via {_UPPER[0]} dev spine{n}" for n in range(layout.SPINES))
        below = [host for host in HOSTS if f"leaf{host.leaf}" == device]
        return [
            f"route add fd00::/16 {spines}",
            *(f"route add {h.address} via {_LOWER[0]} dev {h.name}" for h in below),
        ]
    host = next(host for host in HOSTS if host.name == device)
    return [
        f"address add {host.address}/128 dev leaf{host.leaf} nodad",
        f"route add fd00::/16 via {_UPPER[0]} dev leaf{host.leaf}",
    ]


def drop_silently(namespaces: Namespaces, *, spine: int, percent: int) -> None:
    """Makes the link from the senders' leaf to this spine lose packets, with no queue and no report."""
    rule = f'iifname "leaf0" numgen random mod 100 < {percent} drop'
    with namespaces.inside(f"spine{spine}"):
        table = f"table ip6 lab {{ chain forward {{ type filter hook forward priority 0; {rule}; }}; }}"
        run_tool("nft", "-f", "-", script=[table])
