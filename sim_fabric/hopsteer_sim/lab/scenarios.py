"""The lab's troubles. Ports are redrawn until a seed starts with the named trouble and no other."""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from hopsteer_sim.lab import fabric, layout
from hopsteer_sim.lab.layout import Host
from hopsteer_sim.lab.namespaces import Namespaces
from hopsteer_sim.lab.survey import spines_taken

_PORTS_ASKED = 48


@dataclass(frozen=True)
class Scenario:
    # Each sender has one QP at each of these rates. They go to the receivers in turn.
    rates_mbps: tuple[int, ...]
    loss_percent: int = 0
    # The rates that share each uplink at the start, in any order of uplinks.
    packing_mbps: tuple[tuple[int, ...], ...] | None = None

    @property
    def tools(self) -> tuple[str, ...]:
        return ("ip", "tc", "nft") if self.loss_percent else ("ip", "tc")


SCENARIOS = {
    # Four QPs for four uplinks, and no two fit on one: only a perfect spread delivers everything.
    "collision": Scenario(rates_mbps=(16, 16)),
    # Eight QPs that fit on the three good uplinks only if they do not all flee the same way.
    "silent-loss": Scenario(rates_mbps=(4, 4, 4, 4), loss_percent=20),
    # Each uplink must take a 12 and a 6. No one move lightens the busiest; swapping a 12 for a 6 does.
    "swap": Scenario(rates_mbps=(12, 12, 6, 6), packing_mbps=((12, 12), (12, 6), (12, 6), (6, 6))),
}


class Flow(NamedTuple):
    src: Host
    dst: Host
    dest_qp: int
    mbps: int
    udp_sport: int
    spine: int


class Trouble(NamedTuple):
    flows: list[Flow]
    spines: list[int]


def arrange(scenario: Scenario, namespaces: Namespaces, rng: Random) -> Trouble:
    queue_pairs = [
        (src, layout.RECEIVERS[index % len(layout.RECEIVERS)], mbps)
        for src in layout.SENDERS
        for index, mbps in enumerate(scenario.rates_mbps)
    ]
    draws = []
    for src, dst, _ in queue_pairs:
        ports = rng.sample(range(49_152, 65_536), _PORTS_ASKED)
        draws.append(list(zip(ports, spines_taken(namespaces, src, dst, ports), strict=True)))
    lossy_spine = rng.randrange(layout.SPINES)
    while True:
        flows = [
            Flow(src, dst, 0x100 + n, mbps, *rng.choice(draws[n]))
            for n, (src, dst, mbps) in enumerate(queue_pairs)
        ]
        packing = [[flow.mbps for flow in flows if flow.spine == spine] for spine in range(layout.SPINES)]
        if scenario.packing_mbps and sorted(map(sorted, packing)) != sorted(
            map(sorted, scenario.packing_mbps)
        ):
            continue
        overrun = [spine for spine, rates in enumerate(packing) if sum(rates) >= layout.FABRIC_MBPS]
        if overrun and not scenario.loss_percent:
            return Trouble(flows, overrun)
        if scenario.loss_percent and not overrun and len(packing[lossy_spine]) * layout.SPINES >= len(flows):
            fabric.drop_silently(namespaces, spine=lossy_spine, percent=scenario.loss_percent)
            return Trouble(flows, [lossy_spine])
