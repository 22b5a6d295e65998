"""What is done to whom, and in what order."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from benchmarks.soak import network
from benchmarks.soak.members import Member, Site

KINDS = ("kill", "freeze", "cut")
# Either side of etcd's lease, the requests' timeouts and the keepalives of gRPC and MQTT.
LENGTHS_S = (1, 3, 8, 20)


class Fault(NamedTuple):
    kind: str
    victims: Sequence[Member]
    length_s: float

    def __str__(self) -> str:
        return f"{self.kind} {'+'.join(member.name for member in self.victims)} for {self.length_s:g} s"

    @contextmanager
    def in_force(self) -> Iterator[None]:
        if self.kind == "cut":
            network.cut((member.group, member.address) for member in self.victims)
        for member in self.victims:
            if self.kind == "kill":
                member.kill()
            elif self.kind == "freeze":
                member.send_signal(signal.SIGSTOP)
        yield
        if self.kind == "cut":
            network.cut([])
        for member in self.victims:
            if self.kind == "kill":
                member.start()
            elif self.kind == "freeze":
                member.send_signal(signal.SIGCONT)


def one_of_each(site: Site) -> list[Member]:
    return [site.controllers[-1], site.agents[-1], *site.etcd[-1:], site.influxdb, site.broker]


def dealt(site: Site, rng: Random) -> Iterator[Fault]:
    """In each shuffled round, every fault meets every member, etcd's quorum, and one of each at once."""
    groups = [*([member] for member in site.members), one_of_each(site)]
    groups += [site.etcd[:2], site.etcd] if site.etcd else []
    deck = [
        (kind, [member for member in group if kind != "kill" or member not in site.spared])
        for kind in KINDS
        for group in groups
    ]
    while True:
        for kind, victims in rng.sample(deck, len(deck)):
            if victims:
                yield Fault(kind, victims, rng.choice(LENGTHS_S))
