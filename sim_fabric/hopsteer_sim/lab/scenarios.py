"""The lab's troubles. Ports are redrawn until a seed starts with the named trouble and no other."""

from collections import Counter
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
    queue_pairs_per_sender: int
    qp_mbps: int
    loss_percent: int = 0

    @property
    def tools(self) -> tuple[str, ...]:
        return ("ip", "tc", "nft") if self.loss_percent else ("ip", "tc")


SCENARIOS = {
    # Four QPs for four uplinks, and no two fit on one: only a perfect spread delivers everything.
    "collision": Scenario(queue_pairs_per_sender=2, qp_mbps=16),
    # Eight QPs that fit on the three good uplinks only if they do not all flee the same way.
    "silent-loss": Scenario(queue_pairs_per_sender=4, qp_mbps=4, loss_percent=20),
}


class Flow(NamedTuple):
    src: Host
    dst: Host
    dest_qp: int
    udp_sport: int
    spine: int


class Trouble(NamedTuple):
    flows: list[Flow]
    spines: list[int]


def arrange(scenario: Scenario, namespaces: Namespaces, rng: Random) -> Trouble:
    pairs = [
        (src, layout.RECEIVERS[index % len(layout.RECEIVERS)])
        for src in layout.SENDERS
        for index in range(scenario.queue_pairs_per_sender)
    ]
    draws = []
    for src, dst in pairs:
        ports = rng.sample(range(49_152, 65_536), _PORTS_ASKED)
        draws.append(list(zip(ports, spines_taken(namespaces, src, dst, ports), strict=True)))
    lossy_spine = rng.randrange(layout.SPINES)
    while True:
        flows = [Flow(*pair, 0x100 + n, *rng.choice(draws[n])) for n, pair in enumerate(pairs)]
        sharers = Counter(flow.spine for flow in flows)
        overrun = sorted(
            spine for spine, count in sharers.items() if count * scenario.qp_mbps >= layout.FABRIC_MBPS
        )
        if overrun and not scenario.loss_percent:
            return Trouble(flows, overrun)
        if scenario.loss_percent and not overrun and sharers[lossy_spine] * layout.SPINES >= len(flows):
            fabric.drop_silently(namespaces, spine=lossy_spine, percent=scenario.loss_percent)
            return Trouble(flows, [lossy_spine])
