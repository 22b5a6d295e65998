"""Times placements on a large fabric, beside a static best fit on the same requests."""

import argparse
import gc
import math
import time
from collections.abc import Callable, Iterator
from random import Random

import numpy as np
import placement_rivals as rivals
from api import rail_fabric, serving
from steering_runs import print_table

from hopsteer_controller.diagnosis.link_load import LinkLoad
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.placement.layout import Layout
from hopsteer_controller.placement.outlook import Outlook
from hopsteer_controller.placement.placer import Placer
from hopsteer_controller.placement.troubles import TroubleFinder
from hopsteer_proto.nic_links import nic_link
from hopsteer_proto.placements import Hostlist, PlacementRequest
from hopsteer_proto.records import Cause, Finding
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import QpKey
from hopsteer_topology import Fabric
from hopsteer_topology.domains import Domains

REQUESTS, ISOLATED_NODES, ISOLATED_LINKS, SICK_SHARE = 500, 100, 200, 0.02

Request = tuple[list[int], int]


def _requests(host_count: int) -> Iterator[Request]:
    """A fifth of the hosts are free, or else all of them. Jobs take from two to an eighth of them."""
    rng = Random(1)
    for _ in range(REQUESTS):
        free = sorted(rng.sample(range(host_count), host_count // rng.choice((1, 5))))
        yield free, round(math.exp(rng.uniform(math.log(2), math.log(host_count / 8))))


def _times_ms(fabric: Fabric, place: Callable[[list[int], int], object], before=lambda: None) -> list[float]:
    times_ms = []
    for free, count in _requests(len(fabric.hosts)):
        before()
        began_s = time.perf_counter()
        place(free, count)
        times_ms.append(1000 * (time.perf_counter() - began_s))
    return times_ms


def _inner_links(fabric: Fabric, count: int) -> list[int]:
    is_inner = np.minimum(fabric.link_sources, fabric.link_targets) >= fabric.nic_count
    return Random(2).sample(np.flatnonzero(is_inner).tolist(), count)


def _over_rest(fabric: Fabric) -> list[float]:
    hosts = fabric.hosts
    jobs = [{"id": str(at), "nodes": hosts[at : at + 13]} for at in range(0, len(hosts), 16)]
    report = {"kind": "slurm", "interval_s": 3600, "jobs": jobs}
    subjects = [{"node": node} for node in Random(3).sample(hosts, ISOLATED_NODES)]
    subjects += [{"subject": " -> ".join(fabric.link_ends(k))} for k in _inner_links(fabric, ISOLATED_LINKS)]
    with serving(fabric, "operator") as client:
        client.put("/api/v1/schedulers/slurm", json=report).raise_for_status()
        for subject in subjects:
            client.post(
                "/api/v1/isolations", json=subject | {"reason": "-", "force": True}
            ).raise_for_status()

        def place(free: list[int], count: int) -> None:
            request = {"nodes": count, "free": ",".join(hosts[host] for host in free)}
            client.post("/api/v1/placements", json=request).raise_for_status()

        return _times_ms(fabric, place)


def _with_telemetry(fabric: Fabric) -> list[float]:
    """Each request is the first of a period, so it adds the traffic and the faults up afresh."""
    names, layout, placer = LinkNames(fabric), Layout(Domains(fabric)), Placer()
    addresses = [fabric.nic_addresses[nic][0] for nic in fabric.first_nics[:-1]]
    owners = dict(zip(addresses, fabric.hosts, strict=True))
    loads = {
        nic_link(src, None): LinkLoad(None, None, rates_bps={QpKey(src, dst, 1): 3e11})
        for src, dst in zip(addresses, Random(4).sample(addresses, len(addresses)), strict=True)
    }
    sick = _inner_links(fabric, round(SICK_SHARE * (fabric.link_count - 2 * fabric.nic_count)))
    findings = [_loss_on(names, link) for link in sick]
    finder, now_ns = TroubleFinder(layout, names.index_of), 0

    def next_period() -> None:
        nonlocal now_ns
        now_ns += SECOND_NS
        placer.traffic.observe(loads, owners.get, now_ns)

    def place(free: list[int], count: int) -> None:
        troubles = finder.find(list(findings), ())
        request = PlacementRequest(nodes=count, free=Hostlist(",".join(fabric.hosts[host] for host in free)))
        placer.place(request, Outlook(layout=layout, troubles=troubles), now_ns)

    gc.freeze()  # as the controller does
    return _times_ms(fabric, place, next_period)


def _loss_on(names: LinkNames, link: int) -> Finding:
    rest = {
        "queue_pairs": (),
        "queue_pair_count": 1,
        "lost": 1,
        "first_ns": 0,
        "last_ns": 0,
        "description": "",
    }
    links = (names.written_link_at(link),)
    return Finding(cause=Cause.SILENT_LOSS, links=links, loss_ratio=0.001, active=True, **rest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=64, help="Each has 128 hosts with 8 NICs.")
    fabric = rail_fabric(parser.parse_args().pods)
    runs = {
        "Static best fit, in process": _times_ms(
            fabric, lambda *request: rivals.best_fit(*request, (32, 128))
        ),
        "Hopsteer, over REST": _over_rest(fabric),
        "Hopsteer with traffic and faults, in process": _with_telemetry(fabric),
    }
    peer_ms = np.percentile(next(iter(runs.values())), 99)
    print_table(
        ("Placement", "Median, ms", "p99, ms", "Longest, ms", "p99 over best fit's"),
        (
            [
                name,
                *(f"{ms:.1f}" for ms in np.percentile(each, (50, 99, 100))),
                f"{np.percentile(each, 99) / peer_ms:.0f}",
            ]
            for name, each in runs.items()
        ),
    )


if __name__ == "__main__":
    main()
